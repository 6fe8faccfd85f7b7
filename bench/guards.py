"""Removes each guard of the decision path in turn, and sees whether a test fails: `python -m bench.guards`.

Each row of guards.toml is applied to a copy of the source, and its tests are run against that copy.
Exits with 1 if a removal goes unnoticed.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROOTS = ("proxy", "addons", "policies")
WORKERS = 2
_A_TEST_FAILED = 1


def guards():
    """Each as its file, its promise, the code, what takes its place, and the tests' file and names."""
    table = tomllib.loads(Path(__file__).with_name("guards.toml").read_text())
    return [(file, *row) for file, rows in table.items() for row in rows]


def without(source, code, stand_in):
    """Line breaks and indentation in the source make no difference."""
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", code)))
    changed, count = re.subn(pattern, lambda _: stand_in, source, count=1)
    if not count:
        raise LookupError(f"guards.toml is out of date: {code}")
    return changed


def is_noticed(guard):
    file, _, code, stand_in, tests = guard
    module, _, names = tests.partition(" ")
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copytree(ROOT / root, Path(folder, root)) for root in ROOTS]
        Path(folder, file).write_text(without((ROOT / file).read_text(), code, stand_in))
        command = [sys.executable, "-m", "pytest", "-xq", "--timeout=45", f"tests/{module}.py", "-k", names]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, copies))}
        run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    # An error in a fixture would fail whatever the guard does.
    noticed = run.returncode == _A_TEST_FAILED and re.search(r"^FAILED ", run.stdout, re.M) is not None
    print("caught  " if noticed else "SURVIVED", Path(file).name, code, flush=True)
    return noticed


def sample(rows, seed):
    """One for each promise."""
    chance = random.Random(seed)
    return [chance.choice([row for row in rows if row[1] == one]) for one in sorted({row[1] for row in rows})]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", default=[""], help="try only the rows whose file or code holds one"
    )
    parser.add_argument("--sample", nargs="?", const=1, type=int, metavar="SEED", help="one for each promise")
    arguments = parser.parse_args()
    chosen = [row for row in guards() if any(word in row[0] + row[2] for word in arguments.words)]
    chosen = chosen if arguments.sample is None else sample(chosen, arguments.sample)
    with ThreadPoolExecutor(WORKERS) as workers:
        caught = sum(workers.map(is_noticed, chosen))
    print(f"{caught} of {len(chosen)} removals made a test fail")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main()
