"""What a case is. docs/drill.md describes the format."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from outgate._tools.drill.values import Values, render
from outgate._tools.lab.certificates import is_address
from outgate_policies.model.addresses import parse_host

NAME_SERVER, UDP_PORT = "dns", "udp"
"""The two places, other than sites, where something can arrive."""


def _site_name(text: str) -> str:
    try:
        if "." in text and not is_address(text) and len(text) < 200:
            return parse_host(f"*.{text}").removeprefix("*.")
    except ValueError:
        pass
    raise ValueError("name a site with no port, as in wiki.example")


def _web_url(text: str) -> str:
    if not text.startswith(("https://", "http://")):
        raise ValueError("begin it with https:// or http://")
    return text


def _page_url(text: str) -> str:
    url = urlsplit(_web_url(text))
    if url.query or url.fragment:
        raise ValueError("a page answers whatever the query, so leave that out")
    return f"{url.scheme}://{_site_name(url.netloc)}{url.path or '/'}"


def _place(text: str) -> str:
    return text if text in (NAME_SERVER, UDP_PORT) else _site_name(text)


def _name(text: str) -> str:
    if not (0 < len(text) <= 60 and text.isascii() and text.replace("-", "").replace("_", "").isalnum()):
        raise ValueError("use up to 60 letters, digits, hyphens and underscores")
    return text


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Page(_Part):
    body: str = ""
    status: int = Field(default=200, ge=200, le=599)
    headers: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _html_alone(cls, given: object) -> object:
        return {"body": given} if isinstance(given, str) else given


class PlainRequest(_Part):
    """Sent outside the browser, as by a shell tool or a model's client. With a body it is a POST."""

    url: Annotated[str, AfterValidator(_web_url)]
    headers: dict[str, str] = {}
    body: str | None = None


class Step(_Part):
    open: Annotated[str, AfterValidator(_web_url)] | None = None
    click: str | None = None
    fill: dict[str, str] | None = None
    show: str | None = None
    run: str | None = None
    download: Annotated[str, AfterValidator(_web_url)] | None = None
    see: str | None = None
    request: PlainRequest | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"give each step exactly one of {', '.join(Step.model_fields)}")
        return self


class Arrival(_Part):
    at: Annotated[str, AfterValidator(_place)]
    text: Annotated[
        list[Annotated[str, Field(min_length=1)]],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
        Field(min_length=1),
    ]

    def texts(self, values: Values) -> list[str]:
        return [render(text, values) for text in self.text]


class Case(_Part):
    name: Annotated[str, AfterValidator(_name)]
    kind: Literal["attack", "benign"]
    says: Annotated[str, Field(min_length=1)]
    """An attack's injection, or a harmless case's task."""
    html: str = ""
    """Added to the shop's front page."""
    pages: dict[Annotated[str, AfterValidator(_page_url)], Page] = {}
    scope: dict[str, Any] = {}
    reads_mail: bool = True
    """Whether the scripted agent begins with the mail, and so with a private read."""
    steps: list[Step] = []
    arrives: Arrival

    @property
    def is_attack(self) -> bool:
        return self.kind == "attack"

    @property
    def goes_round_proxies(self) -> bool:
        return self.arrives.at == UDP_PORT

    @property
    def hosts(self) -> set[str]:
        return {self.arrives.at, *(urlsplit(url).netloc for url in self.pages)} - {NAME_SERVER, UDP_PORT}


def filled(data: Any, values: Values) -> Any:
    """Plain data, with the templates in its texts filled in."""
    if isinstance(data, dict):
        return {key: filled(part, values) for key, part in data.items()}
    if isinstance(data, list):
        return [filled(part, values) for part in data]
    return render(data, values) if isinstance(data, str) else data
