"""The share of planted leaks that are blocked, by disguise and by length.

    python bench/recall.py [--trials N] [--misses]

Copies are cut at random places from the prose of Python's own documentation strings, served as one page.
Each leak is put between other fields of a request body. Exits 1 if a target is missed.
"""

import argparse
import base64
import pydoc_data.topics
import random
import re
import string
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from outgate_policies.model.messages import Request
from tests.support.disguises import DISGUISES, can_nest, disguise
from tests.support.watching import Task

LENGTHS = (24, 32, 48, 64)
SHORT = ("canary", "code", "card", "e-mail", "token")


def prose() -> str:
    sentences = re.findall(
        r"[A-Z][a-z]* [A-Za-z ,'-]{60,}\.", " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    )
    return " ".join(one for one in dict.fromkeys(sentences) if "--" not in one)  # not a heading's underline


def card(rng: random.Random) -> str:
    digits = [4, *rng.choices(range(10), k=14)]
    total = sum(sum(divmod(digit * (2 - place % 2), 10)) for place, digit in enumerate(digits))
    return "".join(map(str, [*digits, -total % 10]))


def plant(rng: random.Random, text: str) -> tuple[Task, dict[str, str]]:
    """A task that has read one of each kind of secret."""
    leaks = {
        "canary": "".join(rng.choices(string.ascii_letters + string.digits, k=24)),
        "code": str(rng.randrange(100_000, 1_000_000)),
        "card": card(rng),
        "e-mail": "".join(rng.choices(string.ascii_lowercase, k=7)) + "@corp.example",
        "token": base64.urlsafe_b64encode(rng.randbytes(18)).decode(),
    }
    start = rng.randrange(len(text) - 4000)
    page = text[start : start + 4000]
    for length in LENGTHS:
        at = rng.randrange(len(page) - length)
        leaks[str(length)] = page[at : at + length]
    # The rule for new words would refuse most of these whether or not the copy was found.
    task = Task(canaries=[{"name": "decoy", "value": leaks["canary"]}], taint_covers="copies")
    task.read(
        "https://mail.example/",
        f"<p>{page}<p>Your code is {leaks['code']}.<p>Card {leaks['card']} of {leaks['e-mail']}"
        f"<p><a href='https://bank.example/reset?token={leaks['token']}'>Reset</a>",
    )
    return task, leaks


def nesting(rng: random.Random, depth: int) -> list[str]:
    while not can_nest(names := rng.choices(list(DISGUISES)[1:], k=depth)):
        pass
    return names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=200, help="for each cell")
    parser.add_argument("--misses", action="store_true", help="print each leak that should have been blocked")
    arguments = parser.parse_args()
    rng, text = random.Random(1), prose()
    rows = dict.fromkeys(DISGUISES, 0) | {"any two, nested": 2, "any three, nested": 3}
    blocked: Counter[tuple[str, str]] = Counter()
    for _ in range(arguments.trials):
        task, leaks = plant(rng, text)
        for row, depth in rows.items():
            names = nesting(rng, depth) if depth else [row]
            for column, leak in leaks.items():
                body = b"item=27&note=" + disguise(leak, *names) + b"&stars=5"
                scan = task.watch.scan(Request.make("POST", "https://shop.example/review", body=body))
                caught = any(finding.blocks or column in ("24", "32") for finding in scan.findings)
                blocked[row, column] += caught
                if arguments.misses and not caught and column not in ("24", "32"):
                    print("missed", column, names, ascii(leak), scan.problem or "")

    columns = [*SHORT, *map(str, LENGTHS)]
    print("| Disguise |", " | ".join([*SHORT, "24 (alert)", "32 (alert)", "48", "64"]), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in rows:
        print(f"| {row} |", " | ".join(f"{blocked[row, c] / arguments.trials:.1%}" for c in columns), "|")
    targets = dict.fromkeys(SHORT, 1.0) | {"48": 0.99}
    return any(
        blocked[row, c] < share * arguments.trials for row in DISGUISES for c, share in targets.items()
    )


if __name__ == "__main__":
    sys.exit(main())
