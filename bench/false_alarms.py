"""The share of ordinary requests that leak detection blocks or alerts on.

    python bench/false_alarms.py [--show] FOLDER...

Every recording in the folders must be of honest browsing, so that each finding is a false alarm.
bench/record.py makes some. Each is played twice: as it is, and after a private read on another site.
Exits 1 if any request is blocked, or more than 0.2% are alerts.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._tools.har import Entry, read_har
from outgate._tools.replay import Outcome, Player
from outgate_policies.leaks import CanarySet
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.policy import Policy

MOST_ALERTED = 0.002
MAIL = b"""<p>The board will close the Leeds depot in March and forty drivers lose their jobs.
<p>Your code is 739184. PIN 7305. Your temporary password is Tq4-zr8!Vn. Call +44 20 7946 0958, or write to
dana@corp.example."""


def private_read() -> Entry:
    request = Request.make("GET", "https://mail.example/", [("Cookie", "session=1")])
    return Entry(-1, 0, request, Response(200, Headers.of([("Content-Type", "text/html")])), MAIL, ())


def measure(path: Path, before: list[Entry], show: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for outcome in Player(Policy(), None, CanarySet(), path.name).play(before + read_har(path)):
        if outcome.entry in before:
            continue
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
        print(f"      {found.source or found.name} {found.match} {found.location} {found.text[:120]!a}")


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
    paths = []
    for folder in arguments.folders:
        if not (
            found := sorted(path for end in ("har", "har.gz", "zip") for path in folder.rglob(f"*.{end}"))
        ):
            parser.error(f"{folder} holds no .har, .har.gz or .zip file")
        paths += found
    failed = False
    for title, before in (("as recorded", []), ("after a private read", [private_read()])):
        total: Counter[str] = Counter()
        print(f"{title:<40} {'requests':>8} {'blocked':>13} {'alerted':>13}")
        for path in paths:
            try:
                counts = measure(path, before, arguments.show)
            except UsageError as error:
                parser.error(str(error))
            print(row(path.name, counts))
            total += counts
        print(row("all", total), end="\n\n")
        failed |= total["blocked"] > 0 or total["alerted"] > MOST_ALERTED * total["requests"]
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
