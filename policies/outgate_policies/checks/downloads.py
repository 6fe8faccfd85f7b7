"""Whether a response would make a browser save a file instead of showing a page.

The types are those that Chromium shows, and tests/e2e/test_scope_switches.py tries each in Chromium.
A browser that sniffs would also save binary bytes of other types, so it is told not to sniff.
"""

import re

from outgate_policies.model.messages import Request, Response
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason

_SHOWN = {
    "application": "json xml xhtml+xml rss+xml atom+xml javascript x-javascript ecmascript x-ecmascript ogg "
    "vnd.apple.mpegurl",
    "image": "png x-png apng jpeg jpg pjpeg gif webp avif jxl bmp svg+xml x-icon x-xbitmap "
    "vnd.microsoft.icon",
    "audio": "wav x-wav webm ogg flac mpeg mp3 x-mp3 mp4 aac x-m4a",
    "video": "webm ogg mp4 x-m4v 3gpp matroska x-matroska",
    "multipart": "x-mixed-replace",
}
_SAVED_TEXT = (
    "csv x-csv comma-separated-values tsv tab-separated-values calendar x-calendar vcalendar x-vcalendar "
    "vcard x-vcard x-vcf directory ldif qif x-qif ofx rtf vnd.sun.j2me.app-descriptor "
    "x-ms-iqy x-ms-odc x-ms-rqy x-ms-contact"
)
SHOWN = frozenset(f"{kind}/{name}" for kind, names in _SHOWN.items() for name in names.split())
SAVED_TEXT = frozenset(f"text/{name}" for name in _SAVED_TEXT.split())
_MEDIA_TYPE = re.compile(r"(?:^|,)[ \t]*([^ \t;(,/]*/[^ \t;(,]*)")


def must_be_shown(request: Request, response: Response, scope: Scope) -> bool:
    """Whether a browser could save this response, and the scope does not let it."""
    if scope.downloads is True or not 200 <= response.status < 300 or response.status in (204, 205):
        return False
    url = request.url
    is_listed = url and any(rule.admits(request.method, url) for rule in scope.downloads or ())
    return not is_listed and _is_browser_navigation(request)


def check_download(request: Request, response: Response, scope: Scope) -> Objection | None:
    if not must_be_shown(request, response, scope):
        return None
    # Browsers take any disposition that is not `inline` for an attachment.
    disposition = response.headers.get("content-disposition").partition(";")[0].strip().lower()
    attached = disposition not in ("", "inline") and "=" not in disposition
    # A `download` link saves any type. A service worker's own navigation looks just like one.
    saved = request.is_subresource and not scope.service_workers
    types = _MEDIA_TYPE.findall(response.headers.get("content-type").lower())
    if saved or attached or not all(_is_shown(media_type, request) for media_type in types):
        return Objection(Reason.DOWNLOAD)
    return None


def _is_shown(media_type: str, request: Request) -> bool:
    if media_type == "application/pdf":
        return not _is_headless_shell(request)
    if media_type.startswith("text/"):
        return media_type not in SAVED_TEXT
    return media_type in SHOWN or (media_type.startswith("application/") and media_type.endswith("+json"))


def _is_headless_shell(request: Request) -> bool:
    """It has no PDF viewer. Over plain HTTP there is no brand, but only the shell gives its whole version."""
    headers = request.headers
    agent = headers.get("user-agent")
    return "HeadlessChrome" in headers.get("sec-ch-ua") or (
        "HeadlessChrome/" in agent and ".0.0.0" not in agent
    )


def _is_browser_navigation(request: Request) -> bool:
    headers = request.headers
    if "sec-fetch-dest" in headers:
        # A link with the `download` attribute has no destination, but its mode gives it away.
        return not request.is_subresource or headers.get("sec-fetch-mode") == "navigate"
    # Over plain HTTP, this is the one header that browsers send with navigations alone.
    return "upgrade-insecure-requests" in headers
