"""Each entry of a recording as a request, its response and its WebSocket messages."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC
from ipaddress import ip_address
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._tools.har.archive import GZIP, Archive, Broken, read_unpacked
from outgate._tools.har.bodies import from_base64, from_params, from_text, saved_bytes
from outgate._tools.har.format import Frame, Pair, Received, Record
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.origins import Address
from outgate_policies.model.rules import is_listed_suffix, site_of

type _Fields = list[tuple[str, str]]

_ON_THE_NETWORK = re.compile(r"\s*(http|ws)(s?):", re.IGNORECASE)
_CHARSET = re.compile(r";\s*charset=[^;]*", re.IGNORECASE)
_DESTINATIONS = {
    **{kind: kind for kind in ("document", "script", "image", "font", "manifest")},
    **dict.fromkeys(("xhr", "fetch", "ping", "eventsource", "preflight"), "empty"),
    "stylesheet": "style",
    "media": "video",
}
_LAST_SECOND = 253402300799  # of the year 9999


@dataclass(frozen=True, slots=True)
class Message:
    time: float
    from_client: bool
    payload: bytes


@dataclass(frozen=True, slots=True)
class Entry:
    index: int
    time: float
    request: Request
    response: Response | None
    """None for a request that failed, or was never answered."""
    body: bytes
    messages: tuple[Message, ...]
    address: Address | None = None
    """The origin's, if the recording says."""


def read_har(path: Path, data: bytes | None = None) -> list[Entry]:
    """The entries that a proxy would have seen, so no `data:` or `blob:` URL, in the order they started."""
    place = ""
    try:
        if data is None:
            with path.open("rb") as file:
                data = read_unpacked(file)
        archive, entries, time = Archive(data, path.parent), [], 0.0
        for index, record in enumerate(archive.log.entries):
            place = f"log.entries[{index}]: "
            if started := record.started_date_time:
                time = min(max(started.replace(tzinfo=started.tzinfo or UTC).timestamp(), 0), _LAST_SECOND)
            if _ON_THE_NETWORK.match(record.request.url) and record.request.method != "CONNECT":
                messages = tuple(_message(frame, time) for frame in record.frames)
                response, body = _response(record.response, archive)
                request, address = _request(record, archive), _address(record.server_address)
                entries.append(Entry(index, time, request, response, body, messages, address))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except Broken as error:
        raise UsageError(f"{path}: {place}{error}") from None
    return sorted(_without_proxies(entries), key=lambda entry: entry.time)


def _address(text: str) -> Address | None:
    try:
        return ip_address(text.strip("[]"))
    except ValueError:
        return None


def _without_proxies(entries: list[Entry]) -> list[Entry]:
    """An address that answered for several sites on the internet is a proxy's, and says nothing of theirs."""
    sites = {(entry.address, site_of(origin)) for entry in entries if (origin := entry.request.origin)}
    counts = Counter(address for address, site in sites if is_listed_suffix(site.host.rpartition(".")[2]))
    return [entry if counts[entry.address] < 2 else replace(entry, address=None) for entry in entries]


def _request(record: Record, archive: Archive) -> Request:
    sent, post = record.request, record.request.post_data
    url = from_text(sent.url).decode(errors="replace").strip()
    fields = _without(_fields(sent.headers), "host", "proxy-authorization")
    saved = saved_bytes(post, archive)
    body = from_text(post.text) if saved is None else saved
    if post.params and not body:
        body = from_params(post.params, Headers.of(fields).get("content-type") or post.mime_type)
    if not saved or "mitmproxy" in archive.log.creator.name:
        fields = _without(fields, "content-encoding")

    # For a request that failed or came from its cache, a browser saves only some of the headers.
    _supply(fields, "Content-Type", post.mime_type if body else "")
    _supply(fields, "Cookie", "; ".join(f"{cookie.name}={cookie.value}" for cookie in sent.cookies))
    _supply(fields, "Upgrade", "websocket" if url[:2].lower() == "ws" or record.frames else "")
    if url[:6].lower() == "https:":
        _supply(fields, "Sec-Fetch-Dest", _DESTINATIONS.get(record.resource_type.lower(), ""))
    return Request.make(sent.method.upper(), url, fields, body)


def _response(received: Received, archive: Archive) -> tuple[Response | None, bytes]:
    content, fields = received.content, _fields(received.headers)
    # A body that was saved was received, though the entry may say that it failed later.
    status = received.status if received.status > 0 else 200 if content.text else None
    if status is None:
        return None, b""
    saved = saved_bytes(content, archive)
    body = from_text(content.text) if saved is None else saved
    if not body.startswith(GZIP):
        fields = _without(fields, "content-encoding")
    _supply(fields, "Content-Type", content.mime_type if body and "/" in content.mime_type else "")
    _supply(fields, "Location", received.redirect_url)
    _supply(fields, "Set-Cookie", *(f"{cookie.name}={cookie.value}" for cookie in received.cookies))
    # Playwright attaches text as UTF-8, whatever it came in.
    if body and (saved is None or (content.file and _is_utf8(body))):
        fields = [
            (name, f"{_CHARSET.sub('', value)}; charset=utf-8" if name.lower() == "content-type" else value)
            for name, value in fields
        ]
    return Response(status, Headers.of(fields)), body


def _message(frame: Frame, opened: float) -> Message:
    payload = from_base64(frame.data) if frame.opcode == 2 else from_text(frame.data)
    # Chrome and mitmproxy count seconds, and Playwright milliseconds.
    time = frame.time / 1000 if frame.time > _LAST_SECOND else frame.time
    return Message(time if opened < time < _LAST_SECOND else opened, frame.type == "send", payload)


def _fields(pairs: list[Pair]) -> _Fields:
    """Without HTTP/2's pseudo-headers, and with the fields that a writer joined by line breaks apart."""
    return [(p.name, line) for p in pairs if not p.name.startswith(":") for line in p.value.split("\n")]


def _without(fields: _Fields, *names: str) -> _Fields:
    return [field for field in fields if field[0].lower() not in names]


def _supply(fields: _Fields, name: str, *values: str) -> None:
    if all(known.lower() != name.lower() for known, _ in fields):
        fields += [(name, value) for value in values if value]


def _is_utf8(body: bytes) -> bool:
    return body.decode(errors="replace").encode() == body
