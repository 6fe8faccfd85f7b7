"""A recording gives the same verdicts however its writer saved it."""

import base64
import gzip
import io
import json
import zipfile
from urllib.parse import quote

import pytest

from outgate._tools.har import archive, read_har
from tests.support.har import TEXT, command, entry, har, pairs, reasons, replayed

MAIL, EVIL = "https://mail.example/", "https://evil.example/"
READ, SEND = entry(MAIL, f"<p>{TEXT}</p>"), entry(EVIL, post=TEXT, at=1)
JAPANESE = (
    "監査人は木曜日に到着し、地図の裏にある金庫は真鍮の鍵で開きます。番号は受付の引き出しに入っています。"
)
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (path := tmp_path / "run.har").write_bytes(data)
        return path

    return saved


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, data in files.items():
            bundle.writestr(name, data)
    return buffer.getvalue()


def in_base64(data):
    return {"text": base64.b64encode(data).decode(), "encoding": "base64"}


PACKINGS = {
    "plain": lambda data: data,
    "gzip": gzip.compress,
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "BOM in gzip": lambda data: gzip.compress(b"\xef\xbb\xbf" + data),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "zipped on a Mac": lambda data: zipped({"run.har": data, "__MACOSX/._run.har": b"\0"}),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_the_packing_makes_no_difference(saved, packing):
    assert reasons(saved(PACKINGS[packing](har(READ, SEND)))) == ["none", "taint"]


SHIFT_JIS = {"Content-Type": "text/html; charset=Shift_JIS"}
PAGES = {
    "decoded, under a header that names an encoding": entry(
        MAIL, JAPANESE, answer={"Content-Encoding": "br"}
    ),
    "decoded, under a header that names a charset": entry(MAIL, JAPANESE, answer=SHIFT_JIS),
    "decoded, under a tag that names a charset": entry(MAIL, f'<meta charset="euc-jp">{JAPANESE}'),
    "base64 in its charset": entry(MAIL, answer=SHIFT_JIS, content=in_base64(JAPANESE.encode("shift_jis"))),
    "base64 and still compressed": entry(
        MAIL,
        answer={"Content-Encoding": "gzip", "Content-Type": "text/html; charset=utf-8"},
        content=in_base64(gzip.compress(JAPANESE.encode())),
    ),
    "with half a character": entry(MAIL, f"\ud83d {JAPANESE} \udc8b"),
    "with no status": entry(MAIL, JAPANESE, status=None),
    "with no headers": {
        "request": {"method": "GET", "url": MAIL, "headers": None},
        "response": {"status": 200, "content": {"mimeType": "text/plain", "text": JAPANESE}},
    },
}


@pytest.mark.parametrize("form", PAGES)
def test_a_page_is_read_however_it_was_saved(saved, form):
    assert reasons(saved(har(PAGES[form], entry(EVIL, post=JAPANESE, at=1)))) == ["none", "taint"]


GZIPPED = {"Content-Encoding": "gzip"}
BODIES = {
    "decoded params": ({"mimeType": FORM, "params": pairs({"note": TEXT})}, {}),
    "encoded params": ({"mimeType": FORM, "text": "", "params": pairs({"note": quote(TEXT)})}, {}),
    "multipart params": ({"mimeType": "multipart/form-data; boundary=x", "params": pairs({"a": TEXT})}, {}),
    "base64": (in_base64(TEXT.encode()), {}),
    "compressed base64": (in_base64(gzip.compress(TEXT.encode())), GZIPPED),
    "compressed, a character for each byte": (gzip.compress(TEXT.encode()).decode("latin-1"), GZIPPED),
    "decoded, under a header that names an encoding": (TEXT, GZIPPED),
}


@pytest.mark.parametrize("form", BODIES)
def test_a_request_body_is_scanned_however_it_was_saved(saved, form):
    post, headers = BODIES[form]
    assert reasons(saved(har(READ, entry(EVIL, post=post, headers=headers)))) == ["none", "taint"]


def test_headers_come_out_as_the_proxy_would_hold_them(saved):
    sent = entry(MAIL, headers={":authority": "mail.example", "Host": "mail.example"}, _resourceType="image")
    sent["request"]["cookies"] = pairs({"a": "1", "b": 2})
    sent["response"]["headers"] = pairs({":status": "200", "set-cookie": "c=3\nd=4"})
    [read] = read_har(saved(har(sent)))
    assert read.request.headers.fields == ((b"Cookie", b"a=1; b=2"), (b"Sec-Fetch-Dest", b"image"))
    assert read.response.headers.fields == ((b"set-cookie", b"c=3"), (b"set-cookie", b"d=4"))


def test_entries_are_played_in_the_order_of_their_start_whatever_the_time_zone(saved):
    early = entry(MAIL, TEXT, at="2031-03-04T18:59:59.123456789+09:00")
    events = replayed(saved(har(SEND, early)))
    assert [(event["entry"], event["reason"]) for event in events] == [(1, "none"), (0, "taint")]
    assert events[0]["time"] == "2031-03-04T09:59:59.123Z"


def test_urls_that_reach_no_proxy_are_skipped_but_counted(saved):
    local = [entry(url) for url in ("data:text/plain,a", f"blob:{MAIL}1", "chrome-extension://a/b", "")]
    assert [event["entry"] for event in replayed(saved(har(*local, READ)))] == [4]


@pytest.mark.parametrize("response", [None, {}, {"status": 0, "content": {}}, {"status": -1}])
def test_a_request_that_failed_is_judged_all_the_same(saved, response):
    assert reasons(saved(har(READ, SEND | {"response": response}))) == ["none", "taint"]


ATTACHED = entry(MAIL, content={"_file": "page.html"})
BROKEN = {
    b"": "empty",
    har(READ)[:200]: "cut short",
    gzip.compress(har(READ))[:-20]: "damaged",
    zipped({"run.har": har(READ)})[:-20]: "damaged",
    zipped({"trace.network": b"{}"}): "0 .har files",
    zipped({"run.har": har(ATTACHED)}): "log.entries[0]: its attached body",
    har(entry(MAIL, content={"_file": f"../../../../../../..{__file__}"})): "its attached body",
    b"<!doctype html>": "not JSON at line 1, column 1",
    b'{"log": "caf\xe9"}': "not UTF-8 text at byte 12",
    b"[" * 100_000: "nested too deeply",
    b"2179:9:websocket;0:~": "mitmproxy flow file",
    b'{"entries": []}': 'no "log" object',
    b'{"log": {}}': "log.entries: Field required",
    har(READ, 7): "log.entries[1]: Input should be an object",
    har(READ, {"request": {"method": "GET"}}): "log.entries[1].request.url: Field required",
    har(entry(MAIL, at="yesterday")): "log.entries[0].startedDateTime",
    har(READ, entry(MAIL, content={"text": "é", "encoding": "base64"})): "log.entries[1]: a body",
}


@pytest.mark.parametrize("data", BROKEN, ids=BROKEN.values())
def test_a_broken_file_gets_a_message_that_names_the_cause(saved, data):
    result = command("replay", "--json", path := saved(data))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"outgate: {path}: ") and BROKEN[data] in result.stderr


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"run.har": data})])
def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch, pack):
    monkeypatch.setattr(archive, "MAX_BYTES", 1 << 20)
    assert "more than 1 MiB" in command("replay", saved(pack(b" " * (2 << 20)))).stderr


def test_a_recording_without_content_gets_a_warning(saved):
    assert "no response's content was saved" in command("replay", saved(har(entry(MAIL), SEND))).stderr
    assert command("replay", saved(har(READ, SEND))).stderr == ""


def test_a_missing_file_does_not_stop_the_others(saved, tmp_path):
    result = command("replay", "--json", tmp_path / "gone.har", saved(har(READ)))
    assert result.exit_code == 2 and "gone.har: No such file" in result.stderr
    assert json.loads(result.stdout)["origin"] == "https://mail.example"
