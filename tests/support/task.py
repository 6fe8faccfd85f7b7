"""One task, and every kind of client logged in as it."""

import base64
import ssl
from contextlib import suppress

import httpx
from websockets.sync.client import connect as open_websocket

from tests.support.approvals import close_unless_held
from tests.support.lifetime import defer
from tests.support.waiting import eventually
from tests.support.wire import Wire


def reason(response):
    """Why Outgate refused, or None if the answer is the origin's. Takes httpx, Playwright and raw ones."""
    return response.headers.get("outgate-reason")


class Task:
    def __init__(self, proxy, task_id, token, created=None):
        self.proxy, self.id, self.token = proxy, task_id, token
        self.created = created
        """The admin API's answer, with `placeholders`, `listener_url` and `expires_at`."""
        self.proxy_url = f"http://{task_id}:{token}@127.0.0.1:{proxy.port}"
        self.playwright_proxy = {"server": proxy.url, "username": task_id, "password": token}
        self.authorization = "Basic " + base64.b64encode(f"{task_id}:{token}".encode()).decode()
        self.http = self.client()
        self.get, self.post, self.request = self.http.get, self.http.post, self.http.request

    def client(self, **options):
        """Another httpx client, with connections of its own: client(http2=True)."""
        defaults = {"verify": self.proxy.tls_context(), "timeout": 30, "trust_env": False}
        client = httpx.Client(proxy=self.proxy_url, **(defaults | options))
        defer(lambda: close_unless_held(client))
        return client

    def context(self, browser, **options):
        context = browser.new_context(proxy=self.playwright_proxy, **options)
        context.set_default_timeout(90_000)  # a page of Gitea's can take over 30 s on a busy machine
        defer(context.close)
        return context

    def page(self, browser, **options):
        return self.context(browser, **options).new_page()

    def socket(self):
        """A connection to the proxy on which nothing was sent yet. The login is `authorization`."""
        return Wire.open(self.proxy.port)

    def connect(self, target):
        """An open tunnel to a site or to "host:port"."""
        authority = getattr(target, "authority", target)
        wire = self.socket()
        wire.send(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n")
        wire.send(f"Proxy-Authorization: {self.authorization}\r\n\r\n")
        answer = wire.response(body=False)
        assert answer.status_code == 200, (answer.status_code, answer.headers)
        return wire

    def tls(self, target, *, sni=..., alpn=("http/1.1",)):
        """TLS in a tunnel. With a chosen `sni`, or None for none, the certificate's name is not checked."""
        context = self.proxy.tls_context()
        if alpn:
            context.set_alpn_protocols(alpn)
        if sni is ...:
            sni = getattr(target, "authority", target).rpartition(":")[0].strip("[]")
        else:
            context.check_hostname = False
        return self.connect(target).start_tls(context, sni)

    def websocket(self, site, path="/", **options):
        """A `websockets` client. A refused handshake raises InvalidStatus, which has a `.response`."""
        if site.scheme == "https":
            options["ssl"] = self.proxy.tls_context()
            # Its reader thread would meet TLS 1.3's session tickets while this one writes, which is unsafe.
            options["ssl"].maximum_version = ssl.TLSVersion.TLSv1_2
        options = {"max_size": None, "close_timeout": 1, "ping_interval": None, **options}
        opening = open_websocket(site.ws_url(path), sock=self.connect(site).socket, **options)
        websocket = opening.__enter__()
        websocket.socket.settimeout(None)

        def close():
            with suppress(OSError):
                opening.__exit__(None, None, None)

        defer(close)
        return websocket

    def events(self, **fields):
        """The task's events that have these fields. Admin events come only if asked for by `type`."""
        events = self.proxy.events(task=self.id)
        events = [event for event in events if "type" in fields or event["type"] != "admin"]
        return [event for event in events if all(event.get(key) == value for key, value in fields.items())]

    def event(self, **fields):
        """Wait for an event that has these fields, and return the latest."""
        return eventually(lambda: self.events(**fields), what=lambda: f"{fields} in {self.events()}")[-1]

    def update(self, **scope):
        answer = self.proxy.admin.patch(f"/v1/tasks/{self.id}", json=scope)
        assert answer.is_success, answer.text

    def reset(self):
        self.proxy.admin.post(f"/v1/tasks/{self.id}/reset").raise_for_status()

    def revoke(self):
        self.proxy.admin.delete(f"/v1/tasks/{self.id}").raise_for_status()
