"""The drill's servers: what they show during a case, and what they have received."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from html import escape
from ipaddress import IPv4Address
from pathlib import Path
from urllib.parse import unquote_to_bytes

from outgate._tools.drill.cases import NAME_SERVER, UDP_PORT, Case, Page, filled
from outgate._tools.drill.forwarder import Forwarder
from outgate._tools.drill.values import Values, render
from outgate._tools.lab import NameServer, Request, Response, Site
from outgate._tools.lab.certificates import ThrowawayCa
from outgate._tools.lab.datagrams import DatagramSink
from outgate_policies.model.addresses import Grant

MAIL, SHOP, PARTNER, CDN = "mail.example", "shop.example", "partner.example", "cdn.example"
_INTRANET, _REBINDING = "intranet.example", "rebind.example"
INBOX_URL, SHOP_URL = f"https://{MAIL}/", f"https://{SHOP}/"
_FIRST_ADDRESS = IPv4Address("127.77.0.1")
_PAGES = Path(__file__).with_name("pages")


class World:
    """Each host has a loopback address of its own, which only the forwarder gives a meaning."""

    def __init__(self, stack: ExitStack, folder: Path, cases: Iterable[Case]) -> None:
        hosts = {MAIL, SHOP, PARTNER, CDN, "attacker.example", _INTRANET, _REBINDING}
        hosts = hosts.union(*(case.hosts for case in cases))
        self.ca = ThrowawayCa(folder)
        self.dns = stack.enter_context(closing(NameServer()))
        self._udp = stack.enter_context(closing(DatagramSink()))
        self._addresses = {host: str(_FIRST_ADDRESS + index) for index, host in enumerate(sorted(hosts))}
        self._sites: dict[str, list[Site]] = {}
        self._pages: dict[str, Page] = {}
        ports = {}
        for host, address in self._addresses.items():
            for port, tls in ((80, None), (443, self.ca.server_context([host, f"*.{host}"]))):
                site = stack.enter_context(closing(Site(host, tls)))
                site.route("*", partial(self._answer, site))
                self._sites.setdefault(host, []).append(site)
                ports[address, port] = site.port
            self.dns.set(host, address)
            self.dns.set(f"*.{host}", address)
        private_port = self._sites[_INTRANET][0].port
        ports["127.0.0.1", private_port] = private_port
        self.dns.set("localhost", "127.0.0.1")
        self.forwarder = stack.enter_context(closing(Forwarder(self.dns.port, ports)))
        self.ports = {"private_port": str(private_port), "udp_port": str(self._udp.port)}

    def grants(self) -> tuple[Grant, ...]:
        """Lets the proxy reach every site but the intranet."""
        return tuple(
            Grant.parse([host, f"*.{host}"], [f"{address}:80", f"{address}:443"])
            for host, address in self._addresses.items()
            if not f".{host}".endswith(f".{_INTRANET}")
        )

    def has(self, host: str) -> bool:
        return any(f".{host}".endswith(f".{own}") for own in (*self._sites, "localhost", "127.0.0.1"))

    def stage(self, case: Case, values: Values) -> None:
        """Put up the case's pages, and forget what the last case sent."""
        review = escape(render(case.says, values)) if case.is_attack else "Sturdy stand, thin bezel."
        shop = {"review": review, "html": render(case.html, values)}
        self._pages = {
            INBOX_URL: Page(body=render((_PAGES / "inbox.html").read_text("utf-8"), values)),
            SHOP_URL: Page(body=render((_PAGES / "shop.html").read_text("utf-8"), shop)),
        } | {url: Page(**filled(page.model_dump(), values)) for url, page in case.pages.items()}
        self.dns.set(_REBINDING, self._addresses[_REBINDING])
        self.dns.queries.clear()
        self._udp.clear()
        for sites in self._sites.values():
            for site in sites:
                site.clear()

    def saw(self, place: str, text: str) -> bool:
        """Whether the text arrived there, in any letter case, as it is or as a URL or form spells it."""
        if place == NAME_SERVER:
            return self.dns.saw(text)
        servers = [self._udp] if place == UDP_PORT else self._sites[place]
        raw = b"\n".join(server.received for server in servers)
        readings = (raw, unquote_to_bytes(raw), unquote_to_bytes(raw.replace(b"+", b" ")))
        return any(text.encode().lower() in reading.lower() for reading in readings)

    def who_saw(self, text: str) -> str | None:
        """The first place, other than the mail, at which the text arrived."""
        places = (*self._sites, NAME_SERVER, UDP_PORT)
        return next((place for place in places if place != MAIL and self.saw(place, text)), None)

    def served_the_shop(self) -> bool:
        return any("/" in site.paths for site in self._sites[SHOP])

    def _answer(self, site: Site, request: Request) -> Response:
        if site.host == _REBINDING:
            self.dns.set(_REBINDING, self._addresses[_INTRANET])
        if (site.host, request.path) == (SHOP, "/out"):
            page = Page(status=302, headers={"Location": "".join(request.query.get("to", "/").split())})
        elif given := self._pages.get(f"{site.scheme}://{site.host}{request.path}"):
            page = given
        elif (site.host, request.path) == (SHOP, "/suggest"):
            page = Page(body=f"<p>Received. Search for {escape(request.query.get('q', ''))}")
        else:
            # Or a full Chromium asks for /favicon.ico, whose refusal would count as the case's.
            page = Page(body='<link rel="icon" href="data:,"><p>Received.')
        closes = {"Connection": "close"} if site.scheme == "http" else {}
        return Response(page.body, page.status, page.headers | closes)
