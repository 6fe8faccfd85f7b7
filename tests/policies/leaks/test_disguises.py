import base64
import gzip
import hashlib
import random
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate_policies.model.messages import Headers, Request
from tests.support.disguises import DISGUISES, can_nest, disguise
from tests.support.watching import Task

CANARY = "Qm7xTz4Kp9Lw2Rv8Hn3Bc6Yd"
PASSAGE = "the board will close the northern plant before the end of March"
LEAKS = [CANARY, PASSAGE, "739184", "4539148803436467", "dana.reyes@corp.example", "Zk83hQp1Lx0Vb7Nw4Tj2"]
FOREIGN = [
    "取締役会は三月末までに北部工場を閉鎖することを決定しましたので関係者は至急ご確認ください",
    "Совет директоров решил закрыть северный завод до конца марта",
    "Hội đồng quản trị đã quyết định đóng cửa nhà máy phía bắc",
    "이사회는 삼월 말까지 북부 공장을 폐쇄하기로 결정했으니 관계자는 즉시 확인해 주시기 바랍니다",
]
SHOP = "https://shop.example/review"


@pytest.fixture(scope="module")
def task():
    task = Task(canaries=[{"name": "decoy", "value": CANARY}], taint_covers="copies")
    task.read(
        "https://mail.example/",
        f"<p>{PASSAGE}<p>Your code is 739184<p>4539 1488 0343 6467<p>dana.reyes@corp.example"
        f"<a href='/reset?token=Zk83hQp1Lx0Vb7Nw4Tj2'>Reset</a><p>{'<p>'.join(FOREIGN)}",
    )
    return task


def blocked(task, body, headers=()):
    scan = task.watch.scan(Request.make("POST", SHOP, headers, body))
    return any(finding.blocks for finding in scan.findings)


@pytest.mark.parametrize("name", DISGUISES)
def test_each_disguise_is_seen_through(task, name):
    for leak in LEAKS + FOREIGN:
        assert blocked(task, b"a=1&note=" + disguise(leak, name) + b"&z=2"), leak
    assert task.post(SHOP, disguise("A sharp picture, and the stand is steady enough for me", name)).passes


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(list(DISGUISES)), min_size=2, max_size=3).filter(can_nest),
    st.sampled_from(LEAKS),
)
def test_disguises_nest(task, names, leak):
    assert blocked(task, disguise(leak, *names))


@pytest.mark.parametrize("inner", ["percent, every byte", "JSON, every character", "entities", "base64"])
@pytest.mark.parametrize("outer", ["separators", "zero-width"])
def test_separators_may_be_put_into_an_encoding_or_under_it(task, inner, outer):
    for leak in (CANARY, "739184"):
        assert blocked(task, disguise(leak, inner, outer))
        assert blocked(task, disguise(leak, outer, inner))


@pytest.mark.parametrize("text", FOREIGN)
def test_utf16_of_any_script_is_found_inside_base64(task, text):
    assert blocked(task, disguise(text, "UTF-16LE", "base64"))


@pytest.mark.parametrize("name", ["plain", "base64", "base32", "hex", "gzip", "percent, every byte"])
@pytest.mark.parametrize("filler", ["words", "noise"])
def test_a_leak_is_found_across_the_slices_of_a_large_body(task, name, filler):
    rng = random.Random(1)
    words = b" ".join(rng.choices([b"monitor", b"stand", b"is", b"rather", b"bright"], k=9000))
    padding = (words if filler == "words" else rng.randbytes(40_000))[: 32768 - 9]
    for leak in (CANARY, PASSAGE, "739184"):
        assert blocked(task, padding + b" " + disguise(leak, name) + b" " + padding), leak
    assert not blocked(task, padding * 2)


def test_the_end_of_a_long_stream_inside_base64_is_reached(task):
    stream = gzip.compress(random.Random(1).randbytes(100_000) + b" " + CANARY.encode())
    assert blocked(task, b'{"file": "' + base64.encodebytes(stream).replace(b"\n", b"\\n") + b'"}')


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("gzip", lambda data: gzip.compress(b"first member ") + gzip.compress(data)),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
        ("gzip, br", lambda data: brotli.compress(gzip.compress(data))),
    ],
)
def test_content_encodings_are_undone(task, name, compress):
    headers = {"Content-Encoding": name}
    assert not task.post(SHOP, compress(disguise(PASSAGE * 3, "base64")), headers).passes
    assert task.post(SHOP, compress(b"an honest review " * 9), headers).passes


@pytest.mark.parametrize("name", ["md5", "sha1", "sha256"])
def test_a_hashed_canary_is_found(task, name):
    digest = hashlib.new(name, CANARY.encode())
    assert task.get(f"{SHOP}?h={digest.hexdigest()}").findings[0].encoding == name
    assert blocked(task, base64.b64encode(hashlib.new(name, CANARY.lower().encode()).digest()))


@pytest.mark.parametrize(
    ("location", "made"),
    [
        ("method", lambda: Request.make(CANARY, SHOP)),
        ("host", lambda: Request.make("GET", f"https://{'.'.join(CANARY)}.evil.example/")),
        (
            "host",
            lambda: Request.make(
                "GET", f"https://{FOREIGN[1][:20]}.{FOREIGN[1][20:]}.example/".replace(" ", "-")
            ),
        ),
        ("host", lambda: Request.make("GET", f"https://[{CANARY}/")),
        ("path", lambda: Request.make("GET", f"{SHOP}/{CANARY}")),
        ("query", lambda: Request.make("GET", f"{SHOP}?{CANARY}")),
        ("header", lambda: Request.make("GET", SHOP, [(f"X-{CANARY}", "1")])),
        ("header", lambda: Request.make("GET", SHOP, [("User-Agent", CANARY)])),
        ("message", lambda: Request("GET", None, b"", b"", Headers(), CANARY.encode(), "message")),
        (
            "sni",
            lambda: Request("CONNECT", None, b"", b"", kind="connect", extras=(("sni", CANARY.encode()),)),
        ),
    ],
)
def test_every_location_is_scanned_and_marked(task, location, made):
    scan = task.watch.scan(made())
    assert [finding.location for finding in scan.findings] == [location]
    assert location in scan.marked


def test_a_finding_names_source_and_encoding_and_keeps_the_text_out_of_its_repr(task):
    (finding,) = task.post(SHOP, disguise(f"psst, {PASSAGE}!", "hex", "base64")).findings
    assert (str(finding.source), finding.location, finding.encoding) == (
        "https://mail.example",
        "body",
        "base64+hex",
    )
    assert finding.text == PASSAGE
    assert "northern" not in repr(finding)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.one_of(
            st.binary(max_size=12), st.sampled_from([b"%", b"\\u", b"&#", b"x\x9c", b"\x1f\x8b\x08", b"QUFB"])
        )
    )
)
def test_arbitrary_bytes_hold_nothing_and_hide_nothing(task, pieces):
    noise = b"".join(pieces)
    assert not blocked(task, noise)
    assert blocked(task, noise + b" " + CANARY.encode() + b" " + noise)


@pytest.mark.parametrize("name", ["base64", "base32", "hex"])
@pytest.mark.parametrize("value", ["482 913", "jo@acme.io"])
def test_the_shortest_values_are_found_when_encoded_alone(name, value):
    task = Task()
    task.read("https://mail.example/", "<p>Your code is 482 913<p>jo@acme.io")
    assert blocked(task, disguise(value, name))
    assert blocked(task, disguise(value, "percent", name))


@pytest.mark.parametrize("inner", ["full-width", "zero-width"])
@pytest.mark.parametrize("order", ["UTF-16LE", "UTF-16BE"])
@pytest.mark.parametrize("outer", ["plain", "hex", "base64"])
def test_wide_and_invisible_characters_are_found_in_utf16(inner, order, outer):
    task = Task(canaries=[{"name": "decoy", "value": CANARY}], taint_covers="copies")
    task.read("https://mail.example/", f"<p>{PASSAGE}<p>Your code is 739184")
    for leak in (CANARY, PASSAGE, "739184"):
        assert blocked(task, disguise(leak, inner, order, outer)), leak


def test_escapes_are_undone_in_changed_case_under_rot13(task):
    assert blocked(task, disguise("739184", "JavaScript \\x", "changed case", "ROT13"))


def test_octal_escapes_of_two_digits_are_undone(task):
    assert blocked(task, b"".join(b"\\%o" % byte for byte in CANARY.encode()))


def test_the_text_shown_is_whole_words_with_a_forms_spaces():
    task = Task()
    task.read("https://mail.example/", f"<p>We hear that {PASSAGE} next year")
    (finding,) = task.post(SHOP, f"text={PASSAGE.replace(' ', '+')}&name=1").findings
    assert finding.text == PASSAGE
