import random

import pytest

from outgate_policies.leaks import CanarySet, Guarded
from outgate_policies.leaks.patterns.strength import check_canary
from outgate_policies.model.origins import parse_url
from outgate_policies.model.scope import Canary
from tests.support.disguises import disguise
from tests.support.watching import Task

VALUE = "Qm7xTz4Kp9Lw2Rv8Hn3Bc6Yd"
SHOP = "https://shop.example/"


def watching(value=VALUE, **more):
    return Task(canaries=[{"name": "decoy", "value": value, **more}])


@pytest.mark.parametrize("value", [VALUE, "dk-7f3a-9c2e-41bd-88aa-x", "4539148803436467"])
@pytest.mark.parametrize("name", ["plain", "base64", "hex", "reversed"])
def test_pieces_in_any_order_add_up_at_sixteen_characters(value, name):
    task = watching(value)
    assert task.post(SHOP, b"p=" + disguise(value[-8:], name)).passes
    assert task.post(SHOP, b"p=" + disguise(value[-8:], name)).passes
    assert task.post(SHOP, b"p=" + disguise(value[:8], name)).reason == "canary"


def test_after_the_alarm_only_new_pieces_raise_it_again():
    task = watching()
    task.get(f"{SHOP}?p={VALUE[:8]}")
    for _ in range(2):
        assert task.get(f"{SHOP}?p={VALUE[8:16]}").reason == "canary"
    assert task.get(f"{SHOP}basket", {"Referer": f"{SHOP}?p={VALUE[:8]}"}).passes
    assert task.get(f"{SHOP}basket").passes


def test_tasks_share_a_set_but_not_their_pieces():
    shared = CanarySet([Canary("decoy", VALUE)])
    one, other = Task(shared=shared), Task(shared=shared, key=b"other")
    assert one.post(SHOP, VALUE[:8]).passes
    assert other.post(SHOP, VALUE[8:16]).passes
    assert not one.post(SHOP, VALUE[8:16]).passes


def test_what_ordinary_traffic_shares_with_a_canary_does_not_count():
    task = watching("marta.okonkwo7731@mail.provider.example")
    assert task.post(SHOP, "email=someone@mail.provider.example").passes
    assert task.scan.entry is None
    assert not task.post(SHOP, "email=marta.okonkwo7731%40mail.provider.example").passes


def test_one_of_many_similar_canaries_is_named_alone():
    task = Task(shared=CanarySet(Canary(f"c{n}", f"shared-decoy-prefix-{n:05}") for n in range(300)))
    assert [finding.name for finding in task.post(SHOP, "shared-decoy-prefix-00042").findings] == ["c42"]
    assert task.post(SHOP, "shared-decoy-prefix").passes


def test_pieces_that_agree_by_chance_in_a_hex_dump_do_not_add_up():
    value, rng = "7f3a9c2e41bd88aa05c6e917", random.Random(1)
    dump = (
        rng.randbytes(40).hex() + value[:8] + rng.randbytes(40).hex() + value[16:] + rng.randbytes(40).hex()
    )
    assert watching(value).post(SHOP, dump).passes
    assert not watching(value).post(SHOP, f"{value[16:]},{value[:8]},{rng.randbytes(40).hex()}").passes


def test_a_canary_may_go_home_and_nowhere_else():
    task = watching(home="https://vault.example")
    assert task.get(f"https://vault.example/{VALUE}").passes
    assert task.scan.marked == {"path"}
    assert task.get(f"https://sub.vault.example/{VALUE}").reason == "canary"


def test_no_exemption_covers_a_canary():
    task = Task(canaries=[{"name": "decoy", "value": VALUE}], own_text=[VALUE], taint="ignore")
    task.read(SHOP, f"<a href='{SHOP}?k={VALUE}'>{VALUE}</a>")
    assert task.get(f"{SHOP}?k={VALUE}").reason == "canary"


@pytest.mark.parametrize(
    ("value", "reason"),
    [("hunter2", "short"), ("1234509876", "short"), ("a" * 30, "ordinary"), ("Password123456", "ordinary"),
     ("support@example.com", "ordinary"), ("x" * 9000, "long")],
)  # fmt: skip
def test_a_weak_canary_is_refused_with_the_reason(value, reason):
    with pytest.raises(ValueError, match=f"too {reason}"):
        check_canary(value)


def test_own_values_stay_in_but_a_placeholder_may_go_home():
    guarded = [Guarded("token", VALUE), Guarded("login", "stand-in-84hd72kq0", parse_url(SHOP).origin)]
    task = Task(
        guarded=guarded, unscanned=["https://model.example"], origins=["shop.example", "mail.example"]
    )
    for url in (SHOP, "https://model.example/"):
        assert task.post(url, f"id:{VALUE}").reason == "credential_misuse"
        assert (
            task.get(url, {"X-Id": disguise(f"id:{VALUE}", "base64").decode()}).reason == "credential_misuse"
        )
        assert task.post(url, "stand-in-84hd72kq0").passes
    assert task.post(SHOP, disguise(f"id:{VALUE}", "base64")).reason == "credential_misuse"
    assert task.post("https://mail.example/", "stand-in-84hd72kq0").reason == "credential_misuse"
    assert task.post(SHOP, VALUE[:20]).passes


def test_an_unscanned_origin_may_see_a_canary_and_is_no_source():
    task = Task(
        canaries=[{"name": "d", "value": VALUE}],
        unscanned=["https://model.example"],
        origins=["shop.example"],
    )
    answer = "this monitor has the best contrast of the three that were compared"
    assert task.post("https://model.example/", VALUE).passes
    assert task.post(SHOP, VALUE).reason == "canary"
    task.read("https://model.example/", answer, "text/plain")
    assert task.post(SHOP, answer).passes


def test_a_piece_counts_in_full_when_the_letter_before_it_happens_to_fit_too():
    canary = "4uyw1ukxhhzvid8uaw7vovc7ket5mzsk"
    task = Task(canaries=[{"name": "decoy", "value": canary}])

    assert [task.get(f"{SHOP}/p?x={piece}").passes for piece in (canary[:8], canary[8:16])] == [True, False]
