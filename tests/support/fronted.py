"""An application on a plain loopback port, with a lab site in front for TLS and for the record."""

import secrets
from contextlib import closing
from http.client import HTTPConnection

from outgate._tools.lab import Response
from tests.support.programs import free_port

_FRAMING = {"connection", "keep-alive", "transfer-encoding", "content-length"}


class Fronted:
    user = "alice"

    def __init__(self, lab, host):
        self.site, self.port = lab.site(host), free_port()
        self.origin, self.url = self.site.origin, self.site.url
        self.password = f"Pw-{secrets.token_hex(10)}"
        self.site.route("*", self._forward)

    def _forward(self, request):
        headers = {name: value for name, value in request.fields if name.lower() not in _FRAMING}
        headers["X-Forwarded-Proto"] = "https"
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as backend:
            backend.request(request.method, request.target, request.body or None, headers)
            answer = backend.getresponse()
            fields = [(name, value) for name, value in answer.getheaders() if name.lower() not in _FRAMING]
            return Response(answer.read(), answer.status, fields)


def submit(page, selector):
    """Click, and return the response of the page load that follows."""
    with page.expect_navigation() as navigation:
        page.locator(selector).first.click()
    return navigation.value


def text_file(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
