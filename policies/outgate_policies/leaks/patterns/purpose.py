"""Whether the agent chose to send a request, as far as the request says."""

import re

from outgate_policies.model.messages import Request

READS = ("GET", "HEAD", "OPTIONS")
_POSTS = re.compile(r"(?i)review|comment|post|forum|repl[yi]|publish")


def is_deliberate(request: Request) -> bool:
    """Whether it is a navigation or a submission, rather than something that a page does by itself."""
    if request.field_on_page is not None:
        return True
    if request.method not in READS or request.kind == "message":
        return submits(request)
    dest = request.headers.get("sec-fetch-dest")
    return dest == "document" if dest else not (request.is_from_browser or _asks_for_no_page(request))


def _asks_for_no_page(request: Request) -> bool:
    return request.headers.get("user-agent").startswith("Mozilla/") and "html" not in request.headers.get(
        "accept"
    )


def submits(request: Request) -> bool:
    return not request.is_background or bool(request.url and _POSTS.search(request.url.path))
