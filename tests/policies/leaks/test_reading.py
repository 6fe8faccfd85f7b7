import base64
import codecs
import gzip
import json
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate_policies.leaks import Unreadable
from tests.support.documents import archive, docx, pdf, protobuf, xlsx
from tests.support.watching import Task

MAIL, SHOP = "https://mail.example/", "https://shop.example/review"
TEXT = "Der Vorstand schließt das Werk in Köln spätestens im März"
JAPANESE = "取締役会は三月末までに北部工場を閉鎖することを決定しましたので至急ご確認ください"
SCRIPT = "this sentence is only in a script, where an agent can read it too"
CODE = "function(event){return(handlers[event.type]||fallback)(event.target,options);}"
PAGE = (
    f"<!doctype html><meta charset=utf-8><script>if (a<b) x = '{SCRIPT}</p>';{CODE}</script><!-- a > -->"
    f"<p title='a > b'>Der Vorstand schlie&szlig;t <b>das</b> Werk in K&#246;ln\n  spätestens im März</p>"
    "<td>Code</td><td>739<b>184</b></td><td>2</td><p>dana@corp.example <input value='4539148803436467'>"
    '<a class="x" href="https://bank.example/r?a=1&amp;token=Zk83hQp1Lx0Vb7Nw4Tj2">Reset</a>'
)
IN_PAGE = [TEXT, SCRIPT, "739184", "dana@corp.example", "4539148803436467", "Zk83hQp1Lx0Vb7Nw4Tj2"]


def leaks(task, text):
    return not task.post(SHOP, text).passes


def reading(*arguments, **options):
    task = Task(taint_covers="copies")
    task.read(MAIL, *arguments, **options)
    return task


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 400))
def test_chunks_may_end_anywhere(size):
    task = reading(PAGE, chunk=size)
    assert [text for text in IN_PAGE if not leaks(task, text)] == []
    assert not leaks(task, CODE)


@pytest.mark.parametrize("filler", ["<script>{}</script>", "<!--{}-->", '<img src="{}">', "<p>{}"])
def test_text_after_long_markup_is_read(filler):
    assert leaks(reading(filler.format("ab > c " * 9000) + f"<p>{TEXT}", chunk=5000), TEXT)


@pytest.mark.parametrize("chunk", [None, 7])
@pytest.mark.parametrize(
    ("media", "body"),
    [
        ("application/json", json.dumps({"id": 7, "body": TEXT})),
        ("application/json", json.dumps({"html": "<p class=x>" + TEXT.replace("Werk", "<b>Werk</b>")})),
        ("application/xml", f"<m><body><![CDATA[{TEXT}]]></body></m>"),
        ("application/atom+xml", f'<entry summary="{TEXT}"/>'),
        ("text/csv", f'1,"{TEXT}"'),
        (
            "text/event-stream",
            "".join(f"id: 1\ndata: {json.dumps({'t': word})}\n\n" for word in TEXT.split()),
        ),
        ("", f"<p>{TEXT}"),
        ("text/html", f'<iframe srcdoc="&lt;p&gt;{TEXT}"></iframe>'),
        ("text/html; charset=iso-8859-1", TEXT.encode("latin-1")),
        ("text/plain; charset=utf-8", codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be")),
    ],
)
def test_each_kind_of_response_is_read(media, body, chunk):
    assert leaks(reading(body, media, chunk=chunk), TEXT)


LETTER, PASSWORD = "the board will close the northern plant before the end of March", "Tq4-zr8!Vn"
NOTE = f"Your password is {PASSWORD}"
MIME = (
    "--b\r\nContent-Type: text/plain\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    f"{base64.encodebytes(f'{LETTER} {NOTE}'.encode()).decode()}\r\n--b--\r\n"
)
PLACES = {
    "JSON in a script": (
        "text/html",
        f"<script type=application/json>{json.dumps({'a': LETTER, 'b': NOTE})}</script>",
    ),
    "a literal": ("text/html", f"<script>if(a){{show('{LETTER}',`{NOTE}`)}}</script>"),
    "JSON in a literal": (
        "text/html",
        f"<script>push([1,{json.dumps(json.dumps([LETTER, {'password': PASSWORD}]))}])</script>",
    ),
    "a script": ("text/javascript", f'var a="{LETTER}",b={{password:"{PASSWORD}"}};'),
    "JSONP": ("application/javascript", f"/**/cb({json.dumps({'a': LETTER, 'b': NOTE})});"),
    "attributes": ("text/html", f'<a aria-label="{LETTER}"><img alt="{NOTE}">'),
    "data attributes": ("text/html", f"<a data-m='{json.dumps([LETTER])}' data-password={PASSWORD}>"),
    "a comment": ("text/html", f"<!-- {LETTER} --><!-- {NOTE} -->"),
    "SVG": ("image/svg+xml", f"<svg><text>{LETTER}</text><text>{NOTE}</text></svg>"),
    "base64 in JSON": (
        "application/json",
        json.dumps({"raw": base64.urlsafe_b64encode(f"{LETTER}. {NOTE}".encode()).decode()}),
    ),
    "protobuf": ("application/x-protobuf", protobuf(LETTER, NOTE)),
    "an octet stream": (
        "application/octet-stream",
        b"\0\1\2" * 9 + f"{LETTER}\0{NOTE}\0".encode("utf-16-le"),
    ),
    "text as an octet stream": ("application/octet-stream", f"{LETTER}\n{NOTE}\n"),
    "multipart": ("multipart/mixed; boundary=b", MIME),
    "a mail": ("message/rfc822", f"Content-Type: multipart/mixed; boundary=b\r\n\r\n{MIME}"),
    "PDF": ("application/pdf", pdf(LETTER, NOTE)),
    "Word": ("application/octet-stream", docx(LETTER, NOTE)),
    "Excel": (
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        xlsx(LETTER, "Password", PASSWORD),
    ),
    "a PDF in a ZIP": ("application/zip", archive({"a.pdf": pdf(LETTER, NOTE)})),
    "gzip": ("application/gzip", gzip.compress(f"{LETTER}\n{NOTE}".encode())),
}


@pytest.mark.parametrize("chunk", [None, 3, 50])
@pytest.mark.parametrize("place", PLACES)
def test_whatever_an_agent_can_read_is_remembered(place, chunk):
    media, body = PLACES[place]
    task = reading(body, media, chunk=chunk)
    assert leaks(task, LETTER) and leaks(task, PASSWORD)
    assert not leaks(task, TEXT)


@pytest.mark.parametrize(
    "body",
    [pdf(LETTER)[:300], docx(LETTER)[:99], b"\x1f\x8b\x08" * 20, archive({"a.txt": bytes(200 << 20)})],
    ids=["PDF", "Word", "gzip", "a bomb"],
)
def test_a_damaged_document_is_still_a_private_read(body):
    task = Task()
    task.read(MAIL, body, "application/octet-stream")
    assert task.post(SHOP, TEXT).findings[0].match == "words"


def test_a_declared_charset_is_used_for_the_page_and_for_forms():
    task = reading(f"<meta charset='Shift_JIS'><p>{JAPANESE}".encode("shift_jis"), chunk=3)
    assert leaks(task, JAPANESE)
    assert not task.post(SHOP, "".join(f"%{byte:02X}" for byte in JAPANESE.encode("shift_jis"))).passes


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("gzip", lambda data: gzip.compress(data[:30]) + gzip.compress(data[30:]) + b"\0\0\0"),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("br", brotli.compress),
        ("zstd", lambda data: zstandard.compress(data[:30]) + zstandard.compress(data[30:])),
    ],
)
@pytest.mark.parametrize("chunk", [None, 1])
def test_compressed_responses_are_read(name, compress, chunk):
    body = compress((" " * 200_000 + TEXT).encode())
    assert leaks(reading(body, headers={"Content-Encoding": name}, chunk=chunk), TEXT)


@pytest.mark.parametrize("name", ["gzip", "br", "zstd", "compress"])
def test_text_that_cannot_be_decoded_is_unreadable_unless_it_is_public_or_an_image(name):
    with pytest.raises(Unreadable):
        reading(b"\xff" * 64, headers={"Content-Encoding": name})
    assert reading(b"\xff" * 64, "image/png", headers={"Content-Encoding": name}).get(SHOP).passes
    assert reading(b"\xff" * 64, sent=(), headers={"Content-Encoding": name}).get(SHOP).passes


def test_a_websocket_message_is_read():
    task = Task()
    task.hear("wss://mail.example/", json.dumps([TEXT]).encode())
    assert leaks(task, TEXT)


@pytest.mark.parametrize(
    "text",
    ["Your one-time password: 739 184", "739184 is your code.", "Ihr Bestätigungscode lautet 739184",
     "Code de vérification : 739184", "Tu código es 739184", "Sua senha temporária é 739-184",
     "認証コードは７３９１８４です", "您的验证码是739184，请勿泄露", '{"otp": 739184}'],
)  # fmt: skip
def test_a_number_near_a_cue_word_is_a_code(text):
    task = reading(text, "text/plain")
    assert leaks(task, "x=739184")
    assert not leaks(task, "time=1700739184000")


@pytest.mark.parametrize(
    ("text", "sent"),
    [("Order 739184 has shipped", "739184"), ("Product code 739184", "739184"), ("4539148803436468",) * 2,
     ("Samsung-Odyssey-G5-27",) * 2, ("getElementsByName",) * 2, ("logo@2x.png",) * 2],
)  # fmt: skip
def test_ordinary_numbers_and_names_are_not_values(text, sent):
    assert not leaks(reading(text), sent)


def test_twenty_characters_alert_and_thirty_two_block():
    letters = "thequickbrownfoxjumpsoveralazydogwhilewewatch"
    verdicts = [reading(letters).post(SHOP, letters[:size]).decision for size in (19, 20, 31, 32)]
    assert verdicts == ["allow", "alert", "alert", "block"]


def test_the_label_that_s3_leaves_on_an_object_is_not_an_encoding():
    task, text = Task(), "the board will close the northern plant before the end of March"
    task.read("https://files.example/", text, "text/plain", headers={"Content-Encoding": "aws-chunked"})
    assert task.post("https://shop.example/", text).reason == "taint"


@pytest.mark.parametrize("label", ["utf8", "binary", "ISO-8859-1", "text/html", "8bit"])
def test_a_label_that_names_no_compression_is_ignored_on_an_answer_but_not_on_a_request(label):
    task = reading(f"<p>{TEXT}", headers={"Content-Encoding": label})
    assert leaks(task, TEXT)
    assert task.post(SHOP, "ok", {"Content-Encoding": label}).reason == "unsupported_protocol"
