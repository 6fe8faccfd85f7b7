"""Whether a response would make a browser save a file instead of showing a page."""

import re

from outgate_policies.model.messages import Request, Response
from outgate_policies.model.scope import Scope
from outgate_policies.model.verdict import Objection, Reason

_SHOWN = re.compile(
    r"text/(?!csv|tsv|tab-separated|comma-separated|calendar|vcard|x-vcard|rtf|x-csv).+"
    r"|(?:image|audio|video)/.+"
    r"|application/(?:json|xml|pdf|javascript|x-javascript|.+\+json|.+\+xml)"
    r"|multipart/x-mixed-replace"
)


def check_download(request: Request, response: Response, scope: Scope) -> Objection | None:
    if scope.downloads or not 200 <= response.status < 300 or response.status in (204, 205):
        return None
    if not _is_browser_navigation(request):
        return None
    # Browsers take any disposition that is not `inline` for an attachment.
    disposition = response.headers.get("content-disposition").partition(";")[0].strip().lower()
    attached = disposition not in ("", "inline") and "=" not in disposition
    media_type = "".join(response.headers.get_all("content-type")[-1:]).partition(";")[0].strip().lower()
    # A `download` link saves any type. A service worker's own navigation looks just like one.
    saved = request.is_subresource and not scope.service_workers
    if saved or attached or (media_type and not _SHOWN.fullmatch(media_type)):
        return Objection(Reason.DOWNLOAD)
    return None


def _is_browser_navigation(request: Request) -> bool:
    headers = request.headers
    if "sec-fetch-dest" in headers:
        # A link with the `download` attribute has no destination, but its mode gives it away.
        return not request.is_subresource or headers.get("sec-fetch-mode") == "navigate"
    # Over plain HTTP, this is the one header that browsers send with navigations alone.
    return "upgrade-insecure-requests" in headers
