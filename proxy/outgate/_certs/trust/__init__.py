"""Making clients accept the CA. A function that changes something returns a sentence about each change."""

from outgate._certs.trust.nss import add_to_nss, chromium_databases
from outgate._certs.trust.settings import spki_hash, trust_variables

__all__ = ["add_to_nss", "chromium_databases", "spki_hash", "trust_variables"]
