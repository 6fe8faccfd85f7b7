import re

from tests.support.programs import ROOT


def test_each_promise_names_tests_that_exist():
    _, *promises = (ROOT / "docs/threat-model.md").read_text().split("\n### ")

    assert len(promises) == 7
    for promise in promises:
        named = re.findall(r"`([\w/.]+)::(\w+)`", promise)
        assert named
        for file, test in named:
            assert f"\ndef {test}(" in (ROOT / "tests" / file).read_text(), f"{file}::{test}"
