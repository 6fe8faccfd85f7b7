"""The lab, with the faults that only tests and benchmarks ask for."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import trustme

from outgate._tools.lab import Lab
from outgate._tools.lab.certificates import serving
from tests.support.names import ScriptedNameServer


class ScriptedLab(Lab):
    def __init__(self, folder):
        super().__init__(folder, ScriptedNameServer())

    def site(self, host, *, flaw=None, **options):
        """`flaw` is what is wrong with its certificate: "expired", "wrong_name" or "self_signed"."""
        if not flaw:
            return super().site(host, **options)
        with patch.object(self.ca, "server_context", lambda names: self._flawed(names, flaw)):
            return super().site(host, **options)

    def withdraw(self, port):
        self._grants.pop(port, None)

    def _flawed(self, names, flaw):
        authority = trustme.CA() if flaw == "self_signed" else self.ca.authority
        leaf = authority.issue_cert(
            *(["another.invalid"] if flaw == "wrong_name" else names),
            not_after=datetime.now(UTC) + timedelta(days=-1 if flaw == "expired" else 7),
        )
        # Chromium's SPKI flag would excuse any flaw in a chain that holds the lab's CA.
        root = authority.cert_pem.bytes() if flaw == "self_signed" else b""
        return serving(leaf.private_key_and_cert_chain_pem.bytes() + root)
