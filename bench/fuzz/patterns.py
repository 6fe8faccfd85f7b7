"""Look for regular expressions that take exponential time. One such match holds up every task.

    python bench/fuzz/patterns.py [LENGTH]

Each pattern in the source is given texts that nearly match it, with one piece repeated to LENGTH characters
(200 by default). Exits with 1 if a match takes over a second. At 32000 it also lists the quadratic patterns,
which are safe only where their text is short or they are tried at one place.
"""

import importlib
import pkgutil
import random
import re
import signal
import sys
from re import _parser

SAMPLES = {"DIGIT": "1", "SPACE": " \n", "WORD": "aA1_ก"}
OTHERS = 'aA1 .-/"<ก'
ENDINGS = ("", "\0", "!1x", '\n"', "/x/y")


def patterns():
    """Those that a module holds, alone or in a table."""
    for top in ("outgate_policies", "outgate_addons", "outgate"):
        for module in pkgutil.walk_packages(importlib.import_module(top).__path__, f"{top}."):
            if not module.name.endswith(("__main__", "outgate_addon")):
                for name, value in vars(importlib.import_module(module.name)).items():
                    yield from ((one, f"{module.name}.{name}") for one in within(value) if name.isupper())


def within(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from within(each)


def sample(tree, rng):
    """Pieces of a text that the parsed pattern is likely to match."""
    for kind, detail in tree:
        match str(kind):
            case "LITERAL":
                yield chr(detail)
            case "RANGE":
                yield chr(rng.randint(*detail))
            case "CATEGORY":
                yield rng.choice(SAMPLES.get(str(detail).removeprefix("CATEGORY_"), OTHERS))
            case "ANY" | "NOT_LITERAL" | "NEGATE":
                yield rng.choice(OTHERS)
            case "IN":
                yield from sample([rng.choice(detail)], rng)
            case "BRANCH":
                yield from sample(rng.choice(detail[1]), rng)
            case "SUBPATTERN":
                yield from sample(detail[3], rng)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                for _ in range(min(detail[0] + rng.randrange(3), detail[1])):
                    yield from sample(detail[2], rng)


def slow_text(pattern, length):
    rng, tree = random.Random(1), _parser.parse(pattern.pattern, pattern.flags)
    for _ in range(1000):
        near = "".join(sample(tree, rng)) or "a"
        start = rng.randrange(len(near)) * (rng.random() < 0.7)
        piece, ending = near[start : start + rng.choice([1, 1, 2, 3, len(near)])], rng.choice(ENDINGS)
        text = near[:start] + piece * (length // len(piece)) + ending
        text = text.encode("latin-1", "replace") if isinstance(pattern.pattern, bytes) else text
        signal.alarm(1)
        try:
            pattern.fullmatch(text), pattern.findall(text)
        except TimeoutError:
            return f"{near[:start]!a}, then {piece!a} over and over, then {ending!a}"
        finally:
            signal.alarm(0)
    return None


def give_up(*_):
    raise TimeoutError


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, give_up)
    named, length = dict(patterns()), int(sys.argv[1]) if sys.argv[1:] else 200
    slow = [f"{name}: {text}" for pattern, name in named.items() if (text := slow_text(pattern, length))]
    print(*slow, f"{len(slow)} of {len(named)} patterns are slow", sep="\n")
    sys.exit(bool(slow))
