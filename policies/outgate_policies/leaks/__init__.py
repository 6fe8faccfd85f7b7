"""Finding canaries, secrets and tainted text in requests.

Reading a response:  reader → extract → notes (values, links) → a journal entry → memory
Scanning a request:  scanner → parts → layers (escapes, radix, inflate) → search → exemptions → report
"""

from outgate_policies.decode.budget import Heavy
from outgate_policies.decode.inflate import Unreadable
from outgate_policies.leaks.parts import plain_body
from outgate_policies.leaks.patterns.canaries import CanarySet, Guarded
from outgate_policies.leaks.reader import Reader
from outgate_policies.leaks.report import Scan
from outgate_policies.leaks.watch import Watch

__all__ = ["CanarySet", "Guarded", "Heavy", "Reader", "Scan", "Unreadable", "Watch", "plain_body"]
