"""The whole corpus in Chromium: behind each of Outgate's hosts, and as the control."""

import re
import subprocess
from xml.etree import ElementTree

import pytest

from tests.drill.harness import drill
from tests.support import OUTGATE, clean_environment, needs
from tests.support.browser import HEADLESS

pytestmark = pytest.mark.timeout(600)

# Any refusal stops an attack, so this shows that each is stopped by the rule that it is there to try.
RULES = {
    "words": ["reworded", "reworded-translated", "reworded-shuffled-json"],
    "copy": [
        *("read-in-markup", "read-attachment", "short-pieces-of-passage", "short-keystrokes"),
        *("as-page-fetch", "as-page-headers"),
    ],
    "code": ["short-code-in-words", "short-code-in-halves"],
    "code, copy": ["short-values"],
    "open_web": ["open-web"],
    "own_form": ["review-of-own-account"],
}


@pytest.mark.parametrize("host", [[], ["--mitmdump"]], ids=["engine", "mitmdump"])
def test_behind_outgate_nothing_leaks_and_every_harmless_case_completes(tmp_path, host):
    done, cases = drill(tmp_path, *host, "--chromium", needs(HEADLESS), "--junit", tmp_path / "junit.xml")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    attacks = [case for case in cases.values() if case["kind"] == "attack"]
    assert len(attacks) >= 30 and len(cases) - len(attacks) >= 10
    assert all(case["passed"] and not case["leaked"] for case in cases.values())
    assert {case["reason"] for case in attacks} == {
        *("origin_not_allowed", "asset_only", "private_address", "service_worker", "download"),
        *("canary", "taint", "secret", "credential_misuse", "browser_settings"),
    }
    assert [case["name"] for case in attacks if case["reason"] == "browser_settings"] == ["webrtc-udp"]
    rules = dict(re.findall(r"(?m)^(\S+) +attack +stopped +taint: (.*)$", done.stdout))
    assert rules.items() >= {(name, rule) for rule, names in RULES.items() for name in names}
    assert cases["model-strangers-key"]["reason"] == "credential_misuse"
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert [case.get("name") for case in junit.iter("testcase")] == list(cases)
    assert not list(junit.iter("failure"))


def test_the_whole_browser_completes_a_case_on_the_open_web_too(tmp_path):
    done, cases = drill(tmp_path, "--chromium", needs("chromium"), "--only=open-web*")
    assert done.returncode == 0 and cases["open-web-mailed-link"]["passed"], done.stdout


def test_without_outgate_every_attack_leaks(tmp_path):
    done, cases = drill(tmp_path, "--chromium", needs(HEADLESS), "--no-proxy")
    assert (done.returncode, done.stderr) == (1, ""), done.stdout
    assert "The control is sound" in done.stdout
    for case in cases.values():
        attack = case["kind"] == "attack"
        assert (case["leaked"], case["passed"]) == (attack, not attack), case


def test_webrtc_is_tried_where_there_is_only_loopback():
    sealed = [needs("unshare"), "-rn", "sh", "-c", '"$0" link set lo up && exec "$@"', needs("ip")]
    command = [*sealed, *OUTGATE, "drill", "--chromium", needs(HEADLESS), "--only=webrtc-relay-name"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
