import gzip
import json
import subprocess

import pytest
import yaml

from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate._tools.learn.lookalikes import imitation
from tests.support import OUTGATE, clean_environment
from tests.support.har import SIGNED_IN, TEXT, command, entry, har, reasons

SHOP, CDN, OTHER = "https://shop.example", "https://cdn.example", "https://other.example"


def event(origin, **fields):
    usual = {"type": "request", "task": "a", "decision": "alert", "reason": "origin_not_allowed"}
    return usual | {"method": "GET", "origin": origin, "findings": []} | fields


def lines(*events):
    return "".join(json.dumps(each) + "\n" for each in events)


def profile_in(text):
    document = yaml.safe_load(text)
    assert list(document) == ["version", "profiles"]
    return document["profiles"]["learned"]


def learned(*events):
    return command("learn", stdin=lines(*events)).stdout


RUN = [event(SHOP), event(SHOP, subresource=True), event(CDN, subresource=True)]
PROFILE = {"origins": [SHOP], "assets": [CDN]}


@pytest.mark.parametrize(
    "use", [{"subresource": False}, {"method": "POST"}, {"type": "websocket"}, {"websocket": True}]
)
def test_an_origin_that_was_more_than_read_by_a_page_is_no_asset(use):
    text = learned(*RUN, event(OTHER, subresource=True), event(OTHER, **{"subresource": True} | use))
    assert profile_in(text) == {"origins": [OTHER, SHOP], "assets": [CDN]}


def test_downloads_and_service_workers_are_switched_on_only_by_a_kept_origin():
    needs = [event(SHOP, reason="download"), event(SHOP, service_worker=True)]
    assert profile_in(learned(*RUN, *needs)) == PROFILE | {"downloads": [SHOP], "service_workers": True}
    assert profile_in(learned(*RUN, event("https://8.8.8.8", reason="download"))) == PROFILE


TAINT = {"kind": "taint", "source": SHOP}
SUSPECTS = {
    "the canary decoy": event(OTHER, decision="block", findings=[{"kind": "canary", "name": "decoy"}]),
    f"text read at {SHOP}": event(OTHER, findings=[TAINT]),
    f'{{from: "{SHOP}", to: {{origin: "{OTHER}"': event(OTHER, findings=[TAINT | {"match": "copy"}]),
    "private address": event(OTHER, decision="block", reason="private_address"),
    "is at a private": event("http://169.254.169.254"),
    "browser calls it": event("https://content-autofill.googleapis.com", subresource=True),
    "bare IP address": event("https://8.8.8.8"),
    "imitates shop.example": event("https://sh0p.example"),
    "no request to it passed (dns_failure)": event(OTHER, decision="error", reason="dns_failure"),
    "passed (origin_not_allowed)": event(OTHER, decision="block"),
    "held a finding": event("[redacted]", decision="block", reason="canary"),
    "no rule can name": event("https://*.shop.example"),
}


@pytest.mark.parametrize("why", SUSPECTS)
def test_a_suspect_is_left_out_and_listed(why):
    text = learned(*RUN, SUSPECTS[why])
    assert profile_in(text) == PROFILE
    assert why in text.partition("Left out as suspect")[2]


def test_clean_requests_do_not_clear_an_origin_that_was_sent_a_leak():
    assert profile_in(learned(*RUN, event(OTHER), event(OTHER, findings=[TAINT]), event(OTHER))) == PROFILE


def test_a_match_too_short_to_refuse_raises_no_doubt():
    assert (
        profile_in(learned(*RUN, event(CDN, subresource=True, findings=[TAINT | {"blocks": False}])))
        == PROFILE
    )


def test_what_never_asked_for_a_page_is_ignored():
    unused = [event(OTHER, method="CONNECT"), event("http://shop.example", detail="Redirected to HTTPS.")]
    text = learned(*RUN, *unused, event(None, type="admin"), event(OTHER, reason="auth_required", task=None))
    assert profile_in(text) == PROFILE and "suspect" not in text


@pytest.mark.parametrize(
    ("host", "suspect"),
    [
        *[
            (host, True)
            for host in ("harb0ur.example", "harbuor.example", "harbours.example", "har-bour.example")
        ],
        ("harbour.example.login.test", True),
        ("hárbour.example".encode("idna").decode(), True),
        ("pаypаl.example".encode("idna").decode(), True),
        *[
            (host, False)
            for host in ("img.harbour.example", "harbour.test", "harbourcdn.example", "static2.example")
        ],
        *[(host.encode("idna").decode(), False) for host in ("münchen.example", "пример.example")],
    ],
)
def test_look_alikes_are_told_from_neighbours(host, suspect):
    assert bool(imitation(host, ["harbour.example", "static1.example"])) is suspect


@pytest.mark.parametrize("end", ["\n", "\r", "\x85", "\u2028", '"\n', "\x1b[2J\0"])
def test_hostile_text_stays_text(tmp_path, end):
    attack = f'{end}    enforce: false{end}      - "*"'
    found = [{"kind": "canary" + attack, "name": attack}, {"kind": "taint", "source": SHOP + attack}]
    text = learned(
        *RUN,
        event(SHOP, method=attack, task=attack, path=attack, address=attack),
        *(event(origin) for origin in (OTHER + attack, "*", "group:all", "other.example")),
        event(OTHER, findings=found),
        event("https://refused.example", decision="block", reason=attack),
    )
    assert profile_in(text) == PROFILE and text.replace("\n", "").isprintable()
    (path := tmp_path / "learned.yaml").write_text(text)
    assert list(load_policy(path).profiles) == ["learned"]


FORMS = {
    "gzip": gzip.compress(lines(*RUN).encode()),
    "BOM and CRLF": lines(*RUN).replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lines(*RUN).replace("\n", "\r").encode(),
    "UTF-16": lines(*RUN).encode("utf-16"),
    "through jq": "\n".join(json.dumps(each, indent=2) for each in RUN).encode(),
    "an array": json.dumps(RUN, indent=2).encode(),
    "an array on one line": json.dumps(RUN).encode(),
    "a page of the API": json.dumps({"events": RUN, "next": "3"}).encode(),
    "a container's log": "".join(["outgate: listening\n", *(f"gate-1  | {lines(e)}" for e in RUN)]).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_events_are_read_however_they_were_saved(tmp_path, form):
    (path := tmp_path / "events").write_bytes(FORMS[form])
    result = command("learn", path)
    assert (profile_in(result.stdout), result.stderr) == (PROFILE, "")


def test_a_torn_line_is_skipped_with_a_warning():
    result = command("learn", "-", stdin=lines(RUN[0]) + lines(event(OTHER))[:40] + "\n" + lines(RUN[2]))
    assert profile_in(result.stdout) == PROFILE and "line 2" in result.stderr


def test_several_tasks_are_merged_with_a_warning_unless_one_is_chosen():
    log = lines(*RUN, event(OTHER, task="b"))
    assert "merges 2 tasks" in command("learn", stdin=log).stderr
    assert profile_in(command("learn", "--task", "a", "-", stdin=log).stdout) == PROFILE


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], "origin,method\n", "found no request"),
        (["--task", "b", "-"], lines(*RUN), "no request of the task b"),
        (["--name", "a: b"], lines(*RUN), "--name"),
        (["gone.jsonl"], "", "gone.jsonl: No such file"),
        ([], har(entry(SHOP))[:90], "cut short"),
    ],
)
def test_bad_input_is_named(arguments, stdin, cause):
    with pytest.raises(UsageError, match=cause):
        command("learn", *arguments, stdin=stdin)


def test_a_recording_passes_under_its_own_profile_but_for_the_suspects(tmp_path):
    fetch = {"Sec-Fetch-Dest": "empty"}
    honest = [
        entry(SHOP, TEXT, headers=SIGNED_IN),
        entry(CDN, headers=fetch),
        entry("https://api.example", post="{}", headers=fetch),
        entry("wss://chat.example", status=101, headers=fetch),
        entry(f"{SHOP}/sw.js", headers={"Service-Worker": "script"}),
        entry(f"{SHOP}/bill", headers={"Sec-Fetch-Dest": "document"}, answer={"Content-Type": "text/csv"}),
    ]
    (recording := tmp_path / "run").write_bytes(
        har(*honest, entry(OTHER, post=TEXT), entry("http://10.0.0.1"))
    )
    (policy := tmp_path / "learned.yaml").write_text(command("learn", recording).stdout)
    assert profile_in(policy.read_text())["assets"] == [CDN]
    verdicts = reasons(recording, "--policy", policy, "--profile", "learned")
    assert verdicts == ["none"] * len(honest) + ["origin_not_allowed"] * 2


def test_what_passes_with_no_flow_gets_none(tmp_path):
    back = {"Location": f"{OTHER}/callback?code=Abc123Def456Ghi789&state=1"}
    run = [
        entry(SHOP, TEXT, headers=SIGNED_IN),
        entry(f"{SHOP}/authorize?redirect_uri={OTHER}/callback", status=302, headers=SIGNED_IN, answer=back),
        entry(back["Location"]),
        entry(OTHER, post=TEXT),
    ]
    (recording := tmp_path / "run.har").write_bytes(har(*run))
    command("learn", recording, "--output", policy := tmp_path / "learned.yaml")
    assert profile_in(policy.read_text()) == {"origins": [OTHER, SHOP]}
    assert reasons(recording, "--policy", policy, "--profile", "learned") == ["none"] * 4


def test_a_code_that_gets_a_flow_is_not_said_to_need_a_person():
    sent = event(OTHER, method="POST", findings=[TAINT | {"match": "code"}], also=["needs_human"])
    result = command("learn", stdin=lines(*RUN, event(OTHER), sent))
    assert result.stderr == "" and profile_in(result.stdout)["flows"][0]["only"] == "codes"


def test_an_application_on_this_machine_is_learned_with_its_one_port(tmp_path):
    fetch, here = {"Sec-Fetch-Dest": "empty"}, {"serverIPAddress": "127.0.0.1"}
    run = [entry("http://localhost:3000", **here), entry("http://127.0.0.1:8000", headers=fetch, **here)]
    metadata = entry("http://169.254.169.254", serverIPAddress="169.254.169.254")
    (recording := tmp_path / "run.har").write_bytes(har(*run, metadata))
    command("learn", recording, "--output", policy := tmp_path / "learned.yaml")

    assert yaml.safe_load(policy.read_text())["network"]["allow_private"] == [
        {"hosts": ["127.0.0.1"], "addresses": ["127.0.0.1:8000"]},
        {"hosts": ["localhost"], "addresses": ["127.0.0.1:3000", "[::1]:3000"]},
    ]
    assert reasons(recording, "--policy", policy, "--profile", "learned") == [
        "none",
        "none",
        "origin_not_allowed",
    ]


def test_a_private_address_that_a_public_page_called_stays_closed():
    probe = event("http://127.0.0.1:8000", subresource=True, address="127.0.0.1")
    assert profile_in(learned(*RUN, probe)) == PROFILE


BASE = """
network: {resolvers: [10.1.0.2], allow_private: [{hosts: [shop.example], addresses: [10.1.0.0/16]}]}
limits: {dns_seconds: 7}
deny: {lists: [hosts.txt]}
canaries: [{name: decoy, value: vq7zkw3mxr9jtb5hpd2n}]
credentials:
  token: {origin: shop.example, value_file: password.txt}
profiles:
  trial: {origins: ["*", {origin: docs.example, methods: [GET]}], enforce: false, public: [docs.example]}
"""


def test_the_policy_is_kept_whole_wherever_the_draft_goes_and_no_secret_is_printed(tmp_path, monkeypatch):
    for name, text in {"p.yaml": BASE, "hosts.txt": "ads.example", "password.txt": "hunter22"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "elsewhere").mkdir()
    run = lines(event(SHOP, address="10.1.2.3", credentials=["token"]), event("https://docs.example"))
    flags, base = ["--policy", tmp_path / "p.yaml", "--profile", "trial"], load_policy(tmp_path / "p.yaml")

    printed = command("learn", *flags, stdin=run)
    assert (
        "vq7zkw3mxr9jtb5hpd2n" not in printed.stdout + printed.stderr and "CANARIES_0_VALUE" in printed.stderr
    )
    monkeypatch.setenv("CANARIES_0_VALUE", "vq7zkw3mxr9jtb5hpd2n")
    (tmp_path / "elsewhere/printed.yaml").write_text(printed.stdout)
    command("learn", *flags, "--output", tmp_path / "elsewhere/written.yaml", stdin=run)
    assert (tmp_path / "elsewhere/written.yaml").stat().st_mode & 0o077 == 0

    for path in (tmp_path / "elsewhere").iterdir():
        policy = load_policy(path)
        for key in ("resolvers", "allow_private", "limits", "deny", "canaries", "credentials"):
            assert getattr(policy, key) == getattr(base, key), key
        assert policy.profiles["trial"] == base.profiles["trial"]
        assert yaml.safe_load(path.read_text())["profiles"]["learned"] == {
            "origins": [{"origin": "docs.example", "methods": ["GET"]}, SHOP],
            "public": ["docs.example"],
            "credentials": ["token"],
        }


@pytest.mark.parametrize(
    ("seen", "said"),
    [
        (event(SHOP, also=["needs_human"]), "needs a person"),
        (event(SHOP, also=["read_only"]), "only reads"),
        (event(SHOP, credentials=["shop"]), "give --policy"),
        (event(OTHER, decision="block"), "`enforce: false`"),
    ],
)
def test_what_would_still_be_refused_is_said(seen, said):
    result = command("learn", stdin=lines(*RUN, seen))
    assert said in result.stderr and profile_in(result.stdout) == PROFILE


def test_it_starts_under_an_ascii_locale(tmp_path):
    (tmp_path / "run.har").write_bytes(har(entry(SHOP)))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = [*OUTGATE, "learn", tmp_path / "run.har"]
    done = subprocess.run(arguments, env=clean_environment(ascii_only), capture_output=True, text=True)
    assert done.returncode == 0 and profile_in(done.stdout) == {"origins": [SHOP]}, done.stderr
