"""What a request's headers say of who made it. Missing evidence earns no exemption."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.fold import fold
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import InvalidUrl, Origin, Url, parse_url

_FORM_TYPES = re.compile(r"(?i)\s*(?:application/x-www-form-urlencoded|multipart/form-data)")


def header_url(value: str) -> Url | None:
    return _short_url(value) if len(value) <= 256 else _short_url.__wrapped__(value)


@lru_cache(maxsize=512)
def _short_url(value: str) -> Url | None:
    try:
        return parse_url(value)
    except InvalidUrl:
        return None


def says_only(written: bytes, parsed: str) -> bool:
    """Parsing a URL drops its login, its fragment and what `..` steps over, but they are still sent."""
    return written == parsed.encode() or fold(unquote_to_bytes(written)) == fold(unquote_to_bytes(parsed))


def page_of(request: Request) -> Origin | None:
    """The origin of the page that the request came from."""
    for name in ("origin", "referer"):
        if (value := request.headers.get(name)) and (url := header_url(value)):
            return url.origin
    return None


def is_made_by_page(request: Request) -> bool:
    """Whether a page fetched it, as opposed to a navigation, which the agent may have asked for."""
    headers = request.headers
    if "sec-fetch-dest" in headers:
        return request.is_subresource
    if request.is_websocket and "origin" in headers:
        return True  # a handshake is never a navigation, and may come without Sec-Fetch-*
    # Over plain HTTP a browser sends no Sec-Fetch-*, but it still asks for HTML in every navigation.
    if not headers.get("user-agent").startswith("Mozilla/"):
        return False
    return "accept" in headers and "html" not in headers.get("accept")


def is_form(request: Request) -> bool:
    """Whether the body is what a person filled in, rather than what a script reports."""
    if request.kind == "message" or not request.body:
        return False
    return not is_made_by_page(request) or _FORM_TYPES.match(request.headers.get("content-type")) is not None
