"""Removes each guard of the decision path in turn, and sees whether a test fails: `python -m bench.guards`.

Each row of guards.toml is applied to a copy of the source, and its tests are run against that copy.
Give words to try only the rows whose file or code holds one. Exits with 1 if a removal goes unnoticed.
"""

import os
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
WORKERS = 3
_A_TEST_FAILED = 1


def guards():
    """Each as its file, the code, what takes its place, and the tests' file and names."""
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
    file, code, stand_in, tests = guard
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


def main():
    chosen = [row for row in guards() if any(word in row[0] + row[1] for word in sys.argv[1:] or [""])]
    for file, code, stand_in, _ in chosen:
        compile(without((ROOT / file).read_text(), code, stand_in), file, "exec")
    with ThreadPoolExecutor(WORKERS) as workers:
        caught = sum(workers.map(is_noticed, chosen))
    print(f"{caught} of {len(chosen)} removals made a test fail")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main()
