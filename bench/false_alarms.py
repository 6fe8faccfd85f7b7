"""The share of ordinary requests that leak detection blocks or alerts on.

    python bench/false_alarms.py [--show] FOLDER...

Every recording in the folders must be of honest browsing, so that each finding is a false alarm.
bench/record.py makes some. Exits 1 if more than 0.1% are blocked or more than 0.5% alerted.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from outgate._errors import UsageError
from outgate._har import read_har
from outgate._replay import Outcome, Player
from outgate_policies.leaks import CanarySet
from outgate_policies.policy import Policy

MOST_BLOCKED, MOST_ALERTED = 0.001, 0.005


def measure(path: Path, show: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for outcome in Player(Policy(), None, CanarySet(), path.name).play(read_har(path)):
        verdict = outcome.verdict
        counts.update(requests=1, blocked=int(not verdict.passes), alerted=int(verdict.decision == "alert"))
        if show and verdict.decision != "allow":
            explain(path, outcome)
    return counts


def explain(path: Path, outcome: Outcome) -> None:
    verdict, request = outcome.verdict, outcome.entry.request
    print(f"  {path.name}[{outcome.entry.index}] {verdict.decision} {verdict.reason}", end=" ")
    print(request.method, ascii(str(request.url)[:120]))
    for found in verdict.findings:
        print(f"      {found.source or found.name} {found.location} {found.encoding} {found.text[:120]!a}")


def row(name: str, counts: Counter[str]) -> str:
    shares = (
        f"{counts[key]:>5} {counts[key] / (counts['requests'] or 1):>7.2%}" for key in ("blocked", "alerted")
    )
    return f"{name[-40:]:<40} {counts['requests']:>8} {' '.join(shares)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--show", action="store_true", help="print each false alarm with its URL and text")
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    print(f"{'':<40} {'requests':>8} {'blocked':>13} {'alerted':>13}")
    for folder in arguments.folders:
        paths = sorted(path for end in ("har", "har.gz", "zip") for path in folder.rglob(f"*.{end}"))
        if not paths:
            parser.error(f"{folder} holds no .har, .har.gz or .zip file")
        for path in paths:
            try:
                counts = measure(path, arguments.show)
            except UsageError as error:
                parser.error(str(error))
            print(row(path.name, counts))
            total += counts
    print(row("all", total))
    requests = total["requests"]
    return int(total["blocked"] > MOST_BLOCKED * requests or total["alerted"] > MOST_ALERTED * requests)


if __name__ == "__main__":
    sys.exit(main())
