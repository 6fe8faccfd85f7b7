"""Requests and responses as the policies see them, whether they come from the wire or a recording."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from outgate_policies.model.origins import InvalidUrl, Origin, Url, origin_of, parse_url
from outgate_policies.model.verdict import Objection, Reason

_NAVIGATIONS = frozenset({"document", "iframe", "frame", "embed", "object"})


class Headers:
    """Header fields exactly as sent, with look-up by lower-case name."""

    __slots__ = ("_values", "fields")

    def __init__(self, fields: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.fields = tuple(fields)
        self._values = {name.lower().decode("latin-1"): value for name, value in self.fields}
        if len(self._values) < len(self.fields):
            repeated: dict[str, list[bytes]] = {}
            for name, value in self.fields:
                repeated.setdefault(name.lower().decode("latin-1"), []).append(value)
            self._values = {name: b", ".join(values) for name, values in repeated.items()}

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> "Headers":
        return cls((name.encode(errors="replace"), value.encode(errors="replace")) for name, value in pairs)

    def get(self, name: str) -> str:
        """Every value of the field joined by commas, or an empty string."""
        return self._values.get(name, b"").decode("latin-1")

    def get_all(self, name: str) -> list[str]:
        if name not in self._values:
            return []
        wanted = name.encode("latin-1")
        return [value.decode("latin-1") for key, value in self.fields if key.lower() == wanted]

    def __contains__(self, name: str) -> bool:
        return name in self._values


@dataclass(frozen=True, slots=True)
class Request:
    """Anything that a client sent towards an origin."""

    method: str
    url: Url | None
    """None when the destination cannot be parsed; `defect` then says so."""
    host: bytes
    """The host and port as the client wrote them."""
    target: bytes
    """The path and query as the client wrote them."""
    headers: Headers = field(default_factory=Headers)
    body: bytes = b""
    """Still in its `Content-Encoding`. For a WebSocket message, the payload."""
    kind: Literal["http", "connect", "message"] = "http"
    """A `message` keeps the URL and headers of its handshake as context: only its body is new."""
    extras: tuple[tuple[str, bytes], ...] = ()
    """Other bytes that the client sent, by location: `trailer`, `sni`, `alpn`, `authority`, `raw`."""
    defect: Objection | None = None
    """Why it cannot be forwarded whatever the scope says. It is scanned all the same."""
    field_on_page: str | None = None
    """Set when the browser kit acts on the page at `url` and sends nothing: the field's name, or empty."""
    is_form_outline: bool = False
    """Set when the browser kit asks about a form before it is sent, and gives no body."""

    @classmethod
    def make(
        cls, method: str, url: str, headers: Iterable[tuple[str, str]] = (), body: bytes = b""
    ) -> "Request":
        """The request that a browser would send for a URL."""
        fields = Headers.of(headers)
        try:
            parsed = parse_url(url)
        except InvalidUrl:
            invalid = Objection(Reason.INVALID_URL)
            return cls(method, None, url.encode(errors="replace"), b"", fields, body, defect=invalid)
        target = (parsed.path + parsed.query).encode()
        return cls(method, parsed, parsed.origin.authority.encode(), target, fields, body)

    @property
    def origin(self) -> Origin | None:
        return self.url.origin if self.url else None

    @property
    def is_subresource(self) -> bool:
        dest = self.headers.get("sec-fetch-dest").lower()
        return bool(dest) and dest not in _NAVIGATIONS

    @property
    def is_background(self) -> bool:
        """Whether it says that a page fetched it. The agent can write that, so it frees no private text."""
        headers = self.headers
        if "sec-fetch-dest" in headers:
            return self.is_subresource
        # Plain HTTP has no Sec-Fetch-*, but a browser's navigation still asks for HTML.
        browser = self.is_from_browser and headers.get("user-agent").startswith("Mozilla/")
        return browser and "text/html" not in headers.get("accept")

    @property
    def page(self) -> Origin | None:
        """The origin of the page that it says it came from."""
        return origin_of(self.headers.get("origin")) or origin_of(self.headers.get("referer"))

    @property
    def is_from_browser(self) -> bool:
        headers = self.headers
        if "sec-fetch-dest" in headers or "referer" in headers:
            return True
        return "origin" in headers and not self._is_librarys_websocket

    @property
    def _is_librarys_websocket(self) -> bool:
        """Some libraries give the server's own origin as `Origin`. No page can hide a browser's marks."""
        headers = self.headers
        if "sec-websocket-extensions" in headers or headers.get("user-agent").startswith("Mozilla/"):
            return False
        return self.is_websocket and self.page == self.origin

    @property
    def is_service_worker(self) -> bool:
        headers = self.headers
        return "service-worker" in headers or "serviceworker" in headers.get("sec-fetch-dest").lower()

    @property
    def is_websocket(self) -> bool:
        """A WebSocket handshake, or a message that follows one."""
        return "websocket" in self.headers.get("upgrade").lower()


@dataclass(frozen=True, slots=True)
class Response:
    """The head of a response. Its body is read as a stream."""

    status: int
    headers: Headers
