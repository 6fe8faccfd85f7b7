"""Keeping canaries, secrets and private text from leaving. docs/leak-detection.md has the rules.

read/   a response → is it private? → its text, and what its server said → a journal entry → memory/
scan/   a request → its parts → their layers → what they hold → whether the destination may have it
"""

from outgate_policies.decode.budget import Heavy
from outgate_policies.decode.inflate import Unreadable
from outgate_policies.leaks.domain import clean_domain
from outgate_policies.leaks.patterns.canaries import CanarySet, Guarded
from outgate_policies.leaks.read.privacy import Visit
from outgate_policies.leaks.read.reader import Reader
from outgate_policies.leaks.scan.parts import plain_body
from outgate_policies.leaks.scan.report import Scan
from outgate_policies.leaks.watch import Watch

__all__ = [
    "CanarySet",
    "Guarded",
    "Heavy",
    "Reader",
    "Scan",
    "Unreadable",
    "Visit",
    "Watch",
    "clean_domain",
    "plain_body",
]
