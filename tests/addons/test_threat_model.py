"""`make guards` removes guards and sees tests fail. This keeps its table true to the code and the manual."""

import re

from bench.guards import ROOT, guards, without


def test_every_promise_has_guards():
    promises = re.findall(r"(?m)^### (\d+)\.", (ROOT / "docs/threat-model.md").read_text())

    assert {promise for _, promise, *_ in guards()} == set(map(int, promises))


def test_every_guard_is_in_the_code_and_can_be_removed():
    stale = []
    for file, _, code, stand_in, tests in guards():
        try:
            compile(without((ROOT / file).read_text(), code, stand_in), file, "exec")
            (ROOT / f"tests/{tests.split()[0]}.py").stat()
        except (LookupError, SyntaxError, OSError):
            stale.append((file, code))

    assert stale == []
