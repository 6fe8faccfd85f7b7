import gzip
import os
import random
import subprocess
import sys

import numpy as np
import pytest

from outgate_policies.leaks import CanarySet, Heavy, plain_body
from outgate_policies.leaks.patterns.grams import GrowingSieve
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.scope import Canary
from tests.support.disguises import disguise
from tests.support.watching import SIGNED_IN, Task

MAIL, SHOP = "https://mail.example/", "https://shop.example/"
TEXT = "the board will close the northern plant before the end of March"
PAGE = f"<p>{TEXT}<p>Code 739184 <a href='https://bank.example/reset?token=Zk83hQp1Lx0Vb7Nw4Tj2'>x</a>"


def letters(size, seed=1):
    return "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz    ", k=size))


def reader(**options):
    task = Task(**options)
    task.read(MAIL, PAGE)
    return task


def test_the_journal_holds_no_text_and_rebuilds_the_memory_elsewhere():
    journal = reader().journal
    assert {entry[0] for entry in journal} == {2}
    assert not any(text in entry for entry in journal for text in (b"northern", b"739184", b"Zk83", b"bank"))
    assert reader(key=b"another").journal != journal
    entry = b"\2" + b"".join(entry[1:] for entry in journal)
    script = (
        "import sys; from tests.support.watching import Task; task = Task();"
        f"task.store([sys.stdin.buffer.read()] * 2); print(task.post({SHOP!r}, {TEXT!r}).reason)"
    )
    root = {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], input=entry, capture_output=True, env=root, check=True
    )
    assert done.stdout == b"taint\n"


def test_a_damaged_entry_is_an_error():
    entry = reader().journal[-1]
    for damaged in (b"\3" + entry[1:], entry[:-1], entry + b"\1"):
        with pytest.raises(ValueError, match="journal"):
            Task().watch.apply(damaged)


def test_repeats_write_nothing():
    task = reader()
    for _ in range(3):
        written = len(task.journal)
        task.read(MAIL, PAGE)
        task.get(f"{SHOP}search?q=curved+ultrawide+monitor", {"User-Agent": "Mozilla/5.0"})
    assert len(task.journal) == written


def test_a_page_that_starts_like_one_seen_before_is_read_on():
    task = reader(taint_covers="copies")
    task.read(MAIL, PAGE + letters(80), chunk=len(PAGE))
    assert not task.post(SHOP, letters(80)).passes


def test_a_header_found_clean_is_scanned_again_after_more_is_read_or_watched():
    task, headers = Task(), {"X-Note": TEXT, "User-Agent": "Qm7xTz4Kp9Lw2Rv8"}
    for _ in range(3):
        assert task.get(SHOP, headers).passes
    task.read(MAIL, PAGE)
    assert task.get(SHOP, headers).reason == "taint"
    task.watch.configure(task.scope, CanarySet([Canary("late", headers["User-Agent"])]), Limits())
    assert task.get(SHOP, headers).reason == "canary"


def test_nothing_is_lost_as_the_index_grows():
    task = Task(taint_covers="copies")
    for page in range(12):
        task.read(MAIL, letters(60_000, page), "text/plain")
        assert not any(task.post(SHOP, letters(60_000, old)[-60:]).passes for old in (0, page))


def test_past_the_limit_only_requests_with_no_room_for_a_leak_pass_until_a_reset():
    task = Task(limits={"remembered_bytes": 5000}, taint_covers="copies")
    task.browse("https://news.example/", letters(20_000, 2), "text/plain")
    assert task.get(f"{SHOP}?q=739184").passes
    task.read(MAIL, letters(20_000) + TEXT, "text/plain")
    for url in (f"{SHOP}?q=739184", "https://739184.shop.example/"):
        assert task.get(url).reason == "taint_limit"
    assert task.get(SHOP, {"X-Note": TEXT}).reason == "taint_limit"
    assert task.post(MAIL, TEXT).passes
    assert task.get(SHOP).passes
    task.watch.forget()
    assert task.post(SHOP, TEXT).passes


def test_a_lost_journal_is_not_taken_for_an_empty_one():
    task = Task()
    task.watch.mark_lost()
    assert task.post(MAIL, TEXT).reason == "taint_limit"


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_a_bomb_is_refused(headers):
    task = Task(limits={"decoded_bytes": 100_000})
    assert task.post(SHOP, gzip.compress(bytes(200_000)), headers).reason == "too_large"
    assert task.scan.marked == {"body"}
    assert task.post(SHOP, gzip.compress(bytes(90_000)), headers).passes


@pytest.mark.parametrize("name", ["gzip", "base64", "hex"])
def test_nesting_past_the_depth_is_refused(name):
    assert Task().post(SHOP, disguise(TEXT, *[name] * 3)).passes
    for depth in (4, 6):
        assert Task().post(SHOP, disguise(TEXT, *[name] * depth)).reason == "too_large"


def test_in_much_data_escapes_are_undone_as_deep_as_the_work_allows():
    task = Task(canaries=[{"name": "deep", "value": "Qm7xTz4Kp9Lw2Rv8"}], on_leak="block")

    def nested(text, depth):
        return "".join(f"%{'25' * (depth - 1)}{byte:02x}" for byte in text.encode())

    assert task.post(SHOP, nested("Hello", 12)).reason == "too_large"
    assert task.post(SHOP, letters(50_000) + nested("Hello", 12)).passes
    assert task.post(SHOP, letters(50_000) + nested("Qm7xTz4Kp9Lw2Rv8", 12)).reason == "canary"
    assert task.post(SHOP, letters(50_000) + nested("Qm7xTz4Kp9Lw2Rv8", 60)).reason == "too_large"


def test_long_honest_escapes_and_numbers_are_not_taken_for_deep_nesting():
    body = disguise(TEXT, "JSON, every character", "entities, hex", "percent, every byte")
    assert Task().post(SHOP, b"item=27&note=" + body).passes
    assert Task().post(SHOP, str(list(range(3300, 7000)))).passes


@pytest.mark.parametrize("name", ["compress", "gzip"])
def test_a_body_that_cannot_be_decoded_is_refused(name):
    assert Task().post(SHOP, "not compressed", {"Content-Encoding": name}).reason == "unsupported_protocol"


@pytest.mark.parametrize(
    "unit", [b"A", b"x", b"\0", b"3", b"lorem ipsum ", b"0123456789", b"QUFB", b"\\", b"%20"]
)
def test_a_repetitive_body_passes(unit):
    assert reader(taint_covers="copies").post(SHOP, unit * (150_000 // len(unit))).decision == "allow"


def test_a_short_run_of_one_digit_does_not_multiply_in_every_lane():
    task = Task(canaries=[{"name": "in another script", "value": "приманка-7f3a-9c2e"}])
    assert task.post(SHOP, b"%E7" * 20 + b"2" * 117 + b"%E7" * 17).passes


def test_a_quick_scan_gives_up_on_much_data_however_small_it_was_sent():
    watch = Task().watch
    for body in (bytes(70_000), gzip.compress(bytes(70_000))):
        with pytest.raises(Heavy):
            watch.scan(Request.make("POST", SHOP, body=body), quick=True)
    assert watch.scan(Request.make("POST", SHOP, body=TEXT.encode()), quick=True).findings == ()


def test_the_plain_body_is_bounded():
    request = Request.make("POST", SHOP, [("Content-Encoding", "gzip")], gzip.compress(TEXT.encode()))
    assert plain_body(request, 9) == b"the board"


def test_a_sieve_holds_every_hash_while_it_moves_to_a_larger_table():
    sieve, added = GrowingSieve(per_word=1), []
    for hashes in np.random.default_rng(1).integers(0, 2**32, (40, 5000), np.uint32):
        added.append(hashes)
        sieve.add(hashes, lambda: added)
        assert sieve.current.may_hold(np.concatenate(added).astype(np.uint64)).all()
    assert sieve.current.size >= 100_000


def test_a_scan_that_is_past_its_time_stops_and_names_the_limit():
    canaries, body = [{"name": "far", "value": "Qm7xTz4Kp9Lw2Rv8"}], letters(200_000) + "Qm7xTz4Kp9Lw2Rv8"
    verdict = Task(canaries=canaries, limits={"decision_seconds": 1e-9}).post(SHOP, body)
    assert verdict.reason == "too_large" and "limits.decision_seconds" in verdict.detail
    assert Task(canaries=canaries).post(SHOP, body).reason == "canary"


def test_a_reset_takes_back_what_made_a_header_routine():
    task, headers = Task(), {"User-Agent": TEXT, "Accept": "text/html"}
    for page in range(3):
        assert task.get(SHOP, headers).passes
        task.read(MAIL, letters(99, page))
    task.watch.forget()
    task.read(MAIL, PAGE)
    assert task.get(SHOP, headers).reason == "taint"


def test_the_same_page_at_a_new_path_writes_nothing_unless_its_links_lead_elsewhere():
    task = Task(taint_covers="everything")
    task.read(f"{SHOP}0", "<p>Hello")
    for page in (f"<p>{TEXT}", "<a href='next'>Next</a>"):
        task.read(f"{MAIL}1/", page)
        task.read(f"{MAIL}2/", page)
        written = len(task.journal)
        task.read(f"{MAIL}3/", page)
        assert (len(task.journal) > written) == ("href" in page)
    assert task.get(f"{MAIL}3/next").passes and not task.get(f"{MAIL}4/next").passes


def test_a_large_public_table_is_read_only_at_its_start_and_never_fills_the_task():
    task = Task(limits={"remembered_bytes": 5_000_000})
    task.browse("https://news.example/a.csv", letters(100_000) * 22 + letters(100_000, 2), "text/csv")
    assert task.watch.size < 100_000
    task.read(MAIL, PAGE)
    assert task.post(SHOP, letters(100_000)[:80]).passes and task.post(SHOP, TEXT).reason == "taint"


def test_a_private_answer_past_the_limit_is_read_again_after_a_reset():
    task = Task(limits={"remembered_bytes": 5000}, taint_covers="copies")
    visit = task.watch.visit(Request.make("GET", MAIL, SIGNED_IN.items()))
    stream = task.watch.reader(visit, Response(200, Headers()))
    task.store(stream.feed(letters(20_000).encode()))
    assert not any(stream.feed(letters(100, 2).encode()))
    assert "limits.remembered_bytes" in task.post(SHOP, TEXT).detail
    task.watch.forget()
    task.store(stream.feed(TEXT.encode()))
    assert task.post(SHOP, TEXT).reason == "taint"


@pytest.mark.parametrize("secret", [TEXT.replace(" ", "-"), "739184"])
@pytest.mark.parametrize("in_query", [True, False])
def test_a_part_that_was_clean_is_refused_once_another_site_has_shown_it(secret, in_query):
    task = Task(taint_covers="copies")
    request = (f"{SHOP}?x={secret}",) if in_query else (SHOP, {"X-Note": secret, "X-Other": "nothing"})
    task.read(SHOP, letters(100))
    assert task.get(*request).passes

    task.read(SHOP, letters(100, seed=2))
    assert task.get(*request).passes
    task.read(MAIL, PAGE)

    assert task.get(*request).reason == "taint"


def test_a_form_that_was_clean_is_refused_once_its_own_site_has_shown_its_text():
    task = Task(public_forms=[MAIL])
    task.read(MAIL, letters(100))
    assert task.post(MAIL, TEXT).passes

    task.read(MAIL, PAGE)

    assert task.post(MAIL, TEXT).reason == "taint"


def test_a_url_that_holds_nothing_private_adds_nothing_to_the_journal():
    task = Task()
    task.read(MAIL, letters(100_000), "text/plain")
    stored = len(task.journal)

    assert all(task.get(f"{SHOP}item/{n:09}/{n * 7919:012}").passes for n in range(200))
    assert len(task.journal) == stored
