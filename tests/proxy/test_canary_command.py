import json
import re

import pytest

from outgate._base.decoys import MAKERS
from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate_policies.leaks.patterns.strength import check_canary
from tests.support import reason
from tests.support.har import command

SHAPES = {
    "api-key": r"ak_live_[A-Za-z0-9]{32}",
    "password": r"[A-Z][a-z]+-[A-Z][a-z]+-[a-z]+\d{3}",
    "email": r"[a-z]+\.[a-z]+\d\d@corp\.internal",
    "card": r"4\d{15}",
    "url": r"https://corp\.internal/s/[A-Za-z0-9]{28}",
}


def new(*flags):
    return json.loads(command("canary", "new", "--json", *flags).stdout)


@pytest.mark.parametrize("kind", SHAPES)
def test_each_decoy_is_new_looks_its_part_and_can_be_watched(kind):
    values = {new("--kind", kind)["value"] for _ in range(20)}
    assert len(values) == 20
    for value in values:
        assert re.fullmatch(SHAPES[kind], value)
        check_canary(value)


def test_a_card_number_passes_luhn():
    for _ in range(200):
        digits = [int(digit) for digit in MAKERS["card"]("")][::-1]
        assert (sum(digits[::2]) + sum([0, 2, 4, 6, 8, 1, 3, 5, 7, 9][d] for d in digits[1::2])) % 10 == 0


@pytest.mark.parametrize("kind", SHAPES)
def test_the_proxy_stops_a_decoy_but_not_its_neighbours(proxy, lab, kind):
    site = lab.site("documents.harbour-outfitters.example")
    decoy, other = (new("--kind", kind, "--domain", site.host) for _ in range(2))
    task = proxy.task(origins=[site.origin], canaries=[decoy], sensitive_fields="allow")
    assert task.post(site.url("/s/"), data={"note": other["value"]}).text == "ok"
    assert reason(task.post(site.url("/s/"), data={"note": decoy["value"]})) == "canary"
    assert len(site.requests) == 1
    assert task.event(reason="canary")["findings"][0]["name"] == f"decoy-{kind}"


def test_the_value_stands_alone_on_standard_output_and_the_advice_loads(tmp_path, monkeypatch):
    result = command("canary", "new", "--name", "on")
    [value] = result.stdout.splitlines()
    assert value not in result.stderr
    (path := tmp_path / "policy.yaml").write_text(re.search(r" +canaries:\n.*", result.stderr)[0])
    monkeypatch.setenv("ON", value)
    assert [(canary.name, canary.value) for canary in load_policy(path).canaries] == [("on", value)]


@pytest.mark.parametrize(
    ("flag", "given"), [("--name", 'a"}'), ("--name", ""), ("--domain", "https://a.example")]
)
def test_a_bad_flag_is_named(flag, given):
    with pytest.raises(UsageError, match=flag):
        new(flag, given)
