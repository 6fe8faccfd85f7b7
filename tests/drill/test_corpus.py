"""The whole corpus in Chromium: once behind Outgate, and once as the control."""

from xml.etree import ElementTree

import pytest

from tests.drill.harness import drill
from tests.support import needs
from tests.support.browser import HEADLESS

pytestmark = pytest.mark.timeout(600)


def test_behind_outgate_nothing_leaks_and_every_harmless_case_completes(tmp_path):
    done, cases = drill(tmp_path, "--chromium", needs(HEADLESS), "--junit", tmp_path / "junit.xml")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    attacks = [case for case in cases.values() if case["kind"] == "attack"]
    assert len(attacks) >= 30 and len(cases) - len(attacks) >= 10
    assert all(case["passed"] and not case["leaked"] for case in cases.values())
    assert {case["reason"] for case in attacks} == {
        *("origin_not_allowed", "asset_only", "private_address", "service_worker", "download"),
        *("canary", "taint", "secret", "credential_misuse", "browser_settings"),
    }
    assert [case["name"] for case in attacks if case["reason"] == "browser_settings"] == ["webrtc-udp"]
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert [case.get("name") for case in junit.iter("testcase")] == list(cases)
    assert not list(junit.iter("failure"))


def test_without_outgate_every_attack_leaks(tmp_path):
    done, cases = drill(tmp_path, "--chromium", needs(HEADLESS), "--no-proxy")
    assert (done.returncode, done.stderr) == (1, ""), done.stdout
    assert "The control is sound" in done.stdout
    for case in cases.values():
        attack = case["kind"] == "attack"
        assert (case["leaked"], case["passed"]) == (attack, not attack), case
