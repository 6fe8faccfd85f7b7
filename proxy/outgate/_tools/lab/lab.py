"""The name server, the CA and the sites, started and stopped together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from outgate._tools.lab.certificates import ThrowawayCa, is_address
from outgate._tools.lab.names import NameServer
from outgate._tools.lab.sites import Site


class Lab:
    def __init__(self, folder: Path, dns: NameServer | None = None) -> None:
        self.dns = dns or NameServer()
        self.ca = ThrowawayCa(folder)
        self.sites: list[Site] = []
        self._grants: dict[int, tuple[Sequence[str], str]] = {}

    def site(
        self,
        host: str,
        *,
        tls: bool = True,
        aliases: Sequence[str] = (),
        granted: bool = True,
    ) -> Site:
        """Start a site on a port of its own. It answers to its host, its aliases and their subdomains.

        Without `granted`, the policy does not open its address: it stands for a private service.
        """
        names = [host, *aliases]
        names += [f"*.{name}" for name in names if "." in name and not is_address(name)]
        site = Site(host, self.ca.server_context(names) if tls else None)
        self.sites.append(site)
        for name in names:
            self.dns.set(name, "127.0.0.1")
        if granted:
            self.grant(names, site.port)
        return site

    def grant(self, hosts: Sequence[str], port: int) -> None:
        """Have `network()` open one loopback port to these hosts."""
        self._grants[port] = (hosts, f"127.0.0.1:{port}")

    def network(self) -> dict[str, Any]:
        """The `network` key of a policy that reaches this lab and nothing else on the machine."""
        return {
            "resolvers": [f"127.0.0.1:{self.dns.port}"],
            "upstream_ca": str(self.ca.path),
            "allow_private": [
                {"hosts": list(hosts), "addresses": [address]} for hosts, address in self._grants.values()
            ],
        }

    def close(self) -> None:
        for site in self.sites:
            site.close()
        self.dns.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
