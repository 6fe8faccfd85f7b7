"""The parts of HAR 1.2, and of its writers' extensions, that bear on a decision."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given


class Pair(_Part):
    name: str = ""
    value: str = ""
    file_name: str | None = None


class Content(_Part):
    mime_type: str = ""
    text: str = ""
    encoding: str = ""
    params: list[Pair] = []
    file: str = Field(default="", alias="_file")
    """Playwright's name for a body that it saved beside the HAR, or in the same zip."""


class Sent(_Part):
    method: str
    url: str
    headers: list[Pair] = []
    cookies: list[Pair] = []
    post_data: Content = Content()


class Received(_Part):
    status: int = 0
    headers: list[Pair] = []
    cookies: list[Pair] = []
    content: Content = Content()
    redirect_url: str = Field(default="", alias="redirectURL")


class Frame(_Part):
    type: str
    time: float = 0
    opcode: int = 1
    data: str = ""


class Record(_Part):
    started_date_time: datetime | None = None
    request: Sent
    response: Received = Received()
    server_address: str = Field(default="", alias="serverIPAddress")
    resource_type: str = Field(default="", alias="_resourceType")
    frames: list[Frame] = Field(default=[], alias="_webSocketMessages")


class Creator(_Part):
    name: str = ""


class Log(_Part):
    creator: Creator = Creator()
    entries: list[Record]
