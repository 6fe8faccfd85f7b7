import base64
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
import yaml

from tests.support import OUTGATE, clean_environment
from tests.support.har import SIGNED_IN, TEXT, command, entry, har, reasons, replayed

MAIL, SHOP, EVIL = "https://mail.example/", "https://shop.example/", "https://evil.example/"
CANARY = "vq7zkw3mxr9jtb5hpd2n"
PAGE, IMAGE = {"Sec-Fetch-Dest": "document"}, {"Sec-Fetch-Dest": "image"}
READ, SEND = entry(MAIL, TEXT, headers=SIGNED_IN), entry(SHOP, post=TEXT)
ATTACHMENT = entry(SHOP, headers=PAGE, answer={"Content-Disposition": "attachment"})
CARD = entry(SHOP, post={"mimeType": "application/x-www-form-urlencoded", "text": "card=" + "4242" * 4})


@pytest.fixture
def run(tmp_path):
    """The arguments that replay these entries, with a canary, under a profile if its keys are given."""

    def run(*entries, policy=(), **scope):
        (recording := tmp_path / "run.har").write_bytes(har(*entries))
        profiles = {"p": {"origins": ["mail.example", "shop.example"], **scope}}
        document = {"canaries": [{"name": "decoy", "value": CANARY}], "profiles": profiles, **dict(policy)}
        (file := tmp_path / "policy.yaml").write_text(yaml.safe_dump(document))
        return [recording, "--policy", file, *(["--profile", "p"] if scope else [])]

    return run


def socket(url, *frames):
    messages = [
        {"type": kind, "time": 1930384800 + at, "opcode": 1, "data": text} for kind, at, text in frames
    ]
    return entry(url.replace("https", "wss"), status=101, _webSocketMessages=messages)


def test_with_no_scope_only_what_requests_carry_is_judged(run):
    worker = entry("http://shop.example:8080/sw.js", headers={"Service-Worker": "script"})
    harmless = [entry("http://10.0.0.1/"), ATTACHMENT, worker, CARD, READ]
    assert reasons(*run(*harmless, SEND, entry(EVIL + CANARY))) == ["none"] * 5 + ["taint", "canary"]


def test_an_event_is_the_proxys_with_its_entry_and_file(run):
    path, *flags = run(READ, entry(f"{SHOP}review?page=2", post=TEXT))
    event = replayed(path, *flags)[1]
    assert event.pop("id") and "flows: [" in event.pop("detail")
    assert event == {
        **{"version": 1, "type": "request", "time": "2031-03-04T10:00:00.000Z", "task": "replay-1"},
        **{"decision": "block", "reason": "taint", "method": "POST", "origin": "https://shop.example"},
        **{"path": "/review", "address": None, "entry": 1, "file": str(path)},
        "findings": [
            {"kind": "taint", "location": "body", "encoding": "plain", "source": MAIL[:-1], "match": "copy"}
        ],
    }


def test_allow_gives_a_scope_and_plain_http_is_redirected(run):
    path = run(READ, entry(SHOP), entry("http://shop.example/"), entry("https://[x/"))[0]
    assert reasons(path, "--allow", "shop.example") == ["origin_not_allowed", "none", "none", "invalid_url"]


@pytest.mark.parametrize(
    ("scope", "last", "decision", "reason"),
    [
        ({"assets": ["evil.example"]}, entry(EVIL, headers=IMAGE), "allow", "none"),
        ({"assets": ["evil.example"]}, entry(EVIL, headers=PAGE), "block", "asset_only"),
        ({"mode": "read-only"}, entry(SHOP, post="a"), "block", "read_only"),
        ({"enforce": False}, entry(EVIL), "alert", "origin_not_allowed"),
        ({"enforce": False}, entry("http://169.254.169.254/"), "block", "private_address"),
        ({"origins": ["*"], "public": ["*"]}, entry("http://0x7f.1/"), "block", "private_address"),
        ({"downloads": False}, ATTACHMENT, "block", "download"),
        ({"downloads": True}, ATTACHMENT, "allow", "none"),
        ({"taint": "alert"}, SEND, "alert", "taint"),
        ({"flows": [{"from": "mail.example", "to": "shop.example"}]}, SEND, "allow", "none"),
        ({"approvals": False}, CARD, "block", "needs_human"),
        ({"approvals": True}, CARD, "alert", "needs_human"),
        ({"sensitive_fields": "allow"}, CARD, "allow", "none"),
    ],
)
def test_a_profile_decides_as_it_would_live(run, scope, last, decision, reason):
    event = replayed(*run(READ, last, **scope))[-1]
    assert (event["decision"], event["reason"]) == (decision, reason)
    assert event.get("approval") == ("sensitive_field" if scope.get("approvals") else None)


def test_the_policy_opens_a_private_address_and_sets_limits(run):
    network = {"allow_private": [{"hosts": ["10.0.0.1"], "addresses": ["10.0.0.1:80"]}]}
    policy = {"network": network, "limits": {"request_body_bytes": 4}}
    entries = [entry("http://10.0.0.1/", post="1234"), entry("http://10.0.0.1/", post="12345")]
    assert reasons(*run(*entries, policy=policy, origins=["http://10.0.0.1"])) == ["none", "too_large"]


@pytest.mark.parametrize(("on_leak", "later"), [("block", "none"), ("freeze", "task_frozen")])
def test_a_leak_freezes_the_rest_of_its_own_file_alone(run, on_leak, later):
    path, *flags = run(entry(SHOP), entry(SHOP + CANARY), entry(SHOP), on_leak=on_leak)
    assert reasons(path, *flags, path) == ["none", "canary", later] * 2


def test_each_file_is_a_task_that_knows_nothing_of_the_others(tmp_path):
    (read := tmp_path / "read.har").write_bytes(har(READ))
    (send := tmp_path / "send.har").write_bytes(har(SEND))
    assert [(e["task"], e["reason"]) for e in replayed(send, read)] == [
        ("replay-1", "none"),
        ("replay-2", "none"),
    ]


def test_the_answer_to_a_refused_request_is_never_read(run):
    assert reasons(*run(READ, SEND, origins=["shop.example"])) == ["origin_not_allowed", "none"]


def test_websocket_messages_are_read_and_scanned_at_their_own_times(run):
    inbox = socket(MAIL, ("receive", 5, TEXT))
    chat = socket(SHOP, ("send", 1, "hello"), ("send", 9, TEXT))
    binary = {
        "type": "send",
        "time": 1930384810,
        "opcode": 2,
        "data": base64.b64encode(CANARY.encode()).decode(),
    }
    chat["_webSocketMessages"].append(binary)
    assert [(e["type"], e["entry"], e["reason"]) for e in replayed(*run(chat, inbox))] == [
        ("request", 0, "none"),
        ("request", 1, "none"),
        ("websocket", 0, "taint"),
        ("websocket", 0, "canary"),
    ]


def test_the_summary_says_what_would_be_refused_and_why(run):
    said = command("replay", *run(READ, SEND, entry(EVIL), entry(EVIL), entry(SHOP), taint="alert")).stdout
    assert "5 requests, 2 would be refused, 1 would raise an alert" in said
    assert "refused: origin_not_allowed (2)\n       2  https://evil.example  GET /  (entries 2, 3)" in said
    assert (
        "text read at https://mail.example, in the body (plain)" in said
        and 'flows: [{from: "https://mail.example"' in said
    )


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_no_output_shows_a_canary_tainted_text_or_a_control_character(run, flags):
    steering = entry(EVIL)
    steering["request"]["method"] = "\x1b[2J"
    slug = "-".join(TEXT.split()[:8])
    leaks = [entry(f"https://{CANARY}.example/"), entry(SHOP + CANARY), entry(SHOP + slug), SEND]
    said = command("replay", *flags, *run(READ, *leaks, steering, taint="block")).stdout
    assert said.count("[redacted]") >= 3
    assert not any(secret in said for secret in (CANARY[:8], "auditors", "\x1b"))


def test_only_strict_turns_a_refusal_into_a_failure(run):
    assert command("replay", *run(READ, SEND)).exit_code == 0
    assert command("replay", "--strict", *run(READ, SEND)).exit_code == 1
    assert command("replay", "--strict", *run(READ)).exit_code == 0


def test_strict_does_not_pass_what_it_could_not_judge(run):
    unread = entry(MAIL, headers=SIGNED_IN)
    assert command("replay", *run(unread, SEND)).exit_code == 0
    assert command("replay", "--strict", *run(unread, SEND)).exit_code == 2
    assert command("replay", "--strict", *run(unread, SEND, taint="ignore")).exit_code == 0
    assert command("replay", "--strict", *run(taint="ignore")).exit_code == 2


def test_a_terminal_gets_a_progress_bar_which_stays_out_of_the_events(run):
    screen, terminal = pty.openpty()
    arguments = [*OUTGATE, "replay", "--json", *run(READ)]
    environment = clean_environment({"TERM": "xterm"})
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
            while piece := reader.read(4096):
                shown += piece
        assert json.loads(process.stdout.read())["entry"] == 0
    assert b"Replaying 1 of 1" in shown


@pytest.mark.parametrize(("address", "expected"), [("10.1.2.3", "block"), ("93.184.215.14", "alert")])
def test_the_recorded_address_tells_a_private_source(run, address, expected):
    assert replayed(*run(entry(MAIL, TEXT, serverIPAddress=address), SEND))[-1]["decision"] == expected


def test_words_are_not_judged_where_the_recording_lacks_their_page_and_the_summary_says_so(run):
    beacon = entry(f"{SHOP}b?t=Forty+driving+jobs+go+this+spring", headers=IMAGE | {"Referer": SHOP})
    without, whole = entry(SHOP), entry(SHOP, "<p>Kettles")

    assert reasons(*run(READ, whole, beacon))[-1] == "taint"
    assert reasons(*run(READ, without, beacon))[-1] == "none"
    assert "The words in 1 of them were not judged" in command("replay", *run(READ, without, beacon)).stdout


def test_the_summary_prints_the_flow_that_would_permit_a_move(run):
    [line] = [line for line in command("replay", *run(READ, SEND)).stdout.splitlines() if "flows: " in line]

    assert reasons(*run(READ, SEND, **yaml.safe_load(line[line.index("flows: ") :]))) == ["none", "none"]
