"""One-time codes, and secrets that a command gives, through the real proxy."""

import json
import sys
import time
from base64 import b32encode

import psutil
import pytest
import yaml

from outgate._base.errors import UsageError
from outgate._config import load_policy
from outgate_policies.checks.codes import parse_seed
from outgate_policies.checks.credentials import fill
from outgate_policies.model.credentials import Credential
from outgate_policies.model.messages import Request
from tests.run.harness import Runner, python
from tests.support import Response, eventually, reason
from tests.support.approvals import in_background

SEED = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP"
FIRST, SECOND = "first-Vq7Hn2Xk9Lp4", "second-Zt8Rw3BcJm5T"
# Each site's credential comes from this script, which does what the file of its name says.
SCRIPT = 'echo "$$" >> "$1.runs"; echo "$VAULT_TOKEN $OUTGATE_ADMIN_TOKEN" > "$1.env"; . "./$1"'


@pytest.mark.parametrize(
    ("algorithm", "size", "codes"),
    [
        ("SHA1", 20, "94287082 65353130"),
        ("SHA256", 32, "46119246 77737706"),
        ("sha512", 64, "90693936 47863826"),
    ],
)
def test_codes_are_those_of_rfc_6238(algorithm, size, codes):
    key = b32encode((b"1234567890" * 7)[:size]).decode()
    seed = parse_seed(f"otpauth://totp/Shop:ada?secret={key}&digits=8&algorithm={algorithm}&issuer=Shop")
    assert [seed.code_at(59), seed.code_at(20_000_000_000)] == codes.split()


def filled(name, code="654321", typed="123456"):
    body = json.dumps({name: typed}).encode()
    request = Request.make("POST", "https://a.example/", [("Content-Type", "application/json")], body)
    grant = ("123456", Credential("code", request.origin, code, digits=6))
    return json.loads(fill(request, [grant]).body)[name]


def test_a_code_goes_into_no_field_that_a_site_shows_to_others():
    asking = "otp app_otp totpPin code user[code] user[otp_attempt] verificationCode two_factor_token token"
    showing = "source_code promoCode address[zip_code] device_token map_pin otp_label comment"
    assert [name for name in f"{asking} {showing}".split() if filled(name) == "654321"] == asking.split()


def test_a_code_stays_a_number_unless_it_would_lose_a_zero():
    assert [filled("otp", code, 123456) for code in ("654321", "054321")] == [654321, "054321"]


def test_a_seed_may_be_typed_as_sites_show_it():
    assert parse_seed(" jbsw y3dp-ehpk 3pxp JBSWY3DPEHPK3PXP==\n") == parse_seed(SEED)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"type": "totp", "value": "123456"}, "not a TOTP seed"),
        ({"type": "totp", "value": f"otpauth://hotp/a?secret={SEED}"}, "not a TOTP seed"),
        ({"type": "totp", "value": f"otpauth://totp/a?secret={SEED}&digits=12"}, "not a TOTP seed"),
        ({"value": f"otpauth://totp/a?secret={SEED}"}, "add `type: totp`"),
        ({"value": f"{FIRST}\notpauth://totp/a?secret={SEED}"}, "give the password alone"),
        ({"type": "totp", "value": f"{SEED}\nwork account"}, "several lines"),
        ({"value": SEED, "value_command": ["true"]}, "keep one"),
        ({"value": SEED, "refresh_seconds": 5}, "is for `value_command`"),
        ({"value_command": "pass show shop"}, "expected a list"),
        ({"value_command": ["true"], "command_env": ["NOT_SET"]}, "NOT_SET is not set"),
    ],
)
def test_a_mistaken_entry_is_an_error_that_quotes_no_secret(tmp_path, entry, said):
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"credentials": {"a": {"origin": "a.example", **entry}}}))
    with pytest.raises(UsageError, match=said) as raised:
        load_policy(tmp_path / "p.yaml")
    assert SEED not in str(raised.value)


@pytest.fixture(scope="module")
def sites(lab):
    return {name: lab.site(f"{name}.example") for name in ("codes", "turning", "lasting", "failing", "plain")}


@pytest.fixture(scope="module")
def broker(serve, sites):
    def entry(name, **more):
        return {"origin": sites[name].origin, "value_command": ["sh", "-c", SCRIPT, "-", name], **more}

    credentials = {
        "codes": entry("codes", type="totp"),
        "turning": entry("turning", refresh_seconds=0.1, command_env=["VAULT_TOKEN"]),
        "lasting": entry("lasting", refresh_seconds=3600),
        "failing": entry("failing", refresh_seconds=0.1, timeout_seconds=3),
    }
    return serve({"credentials": credentials}, env={"VAULT_TOKEN": "for-the-command"})


def task_for(broker, sites, name, script):
    (broker.folder / name).write_text(script)
    task = broker.task(origins=[site.origin for site in sites.values()], credentials=[name])
    return task, sites[name], task.created["placeholders"][name]


def test_a_code_is_filled_in_without_a_person_and_never_comes_back(broker, sites):
    task, site, stand_in = task_for(broker, sites, "codes", f"echo {SEED}")
    site.route("/verify", lambda request: f"{request.body.decode()} 9{request.form['otp']} {SEED}")
    sites["plain"].route("/", "<p>The quarterly figures are not yet known to anybody outside.</p>")
    task.get(sites["plain"].url("/"), headers={"Cookie": "session=1"})  # after which new words are held back
    before = time.time()

    answer = task.post(site.url("/verify"), data={"otp": stand_in, "comment": stand_in})

    code = site.requests[0].form["otp"]
    assert stand_in.isdigit() and len(stand_in) == 6 and site.requests[0].form["comment"] == stand_in
    assert code in {parse_seed(SEED).code_at(moment) for moment in (before, time.time())}
    assert answer.text == f"otp={stand_in}&comment={stand_in} 9{code} [redacted]"
    assert task.event(path="/verify")["credentials"] == ["codes"]
    site.route("/later", f"It was {code}.")
    site.route("/settings", "jbsw y3dp ehpk 3pxp jbsw y3dp ehpk 3pxp")
    assert task.get(site.url("/settings")).text == "[redacted]"
    assert broker.task(origins=[site.origin]).get(site.url("/later")).text == "It was [redacted]."
    # Only its own placeholder, at its own origin, needs no person.
    other = broker.task(origins=[site.origin])
    assert reason(other.post(site.url("/verify"), data={"otp": stand_in})) == "needs_human"
    assert reason(task.post(sites["plain"].url("/"), data={"otp": stand_in})) == "needs_human"
    assert SEED not in broker.stdout + broker.stderr and SEED.encode() not in broker.stored


def test_a_rotation_needs_no_restart_and_neither_value_comes_back(broker, sites):
    task, site, stand_in = task_for(broker, sites, "turning", f"echo {FIRST}")
    site.route("/history", f"{FIRST} {SECOND}")
    socket = task.websocket(site)

    def sent():
        task.post(site.url("/login"), data={"password": stand_in})
        return site.requests[-1].form["password"]

    assert sent() == FIRST
    (broker.folder / "next").write_text(f"echo {SECOND}")
    (broker.folder / "next").replace(broker.folder / "turning")
    eventually(lambda: sent() == SECOND)

    socket.send(f"echoed: {SECOND}")
    assert socket.recv(30) == f"echoed: {stand_in}"
    broker.set_policy(broker.policy)
    assert task.get(site.url("/history")).text == f"{stand_in} {stand_in}"
    assert (broker.folder / "turning.env").read_text() == "for-the-command \n"


def test_a_value_is_kept_until_the_origin_refuses_it(broker, sites):
    task, site, stand_in = task_for(broker, sites, "lasting", f"echo {FIRST}")
    site.route("/", lambda request: Response("", 200 if request.headers["x-api-key"] == SECOND else 401))
    for answer in [in_background(task.get, site.url("/other")) for _ in range(5)]:
        assert answer.result(30).text == "ok"
    assert len((broker.folder / "lasting.runs").read_text().split()) == 1

    (broker.folder / "lasting").write_text(f"echo {SECOND}")
    eventually(lambda: task.get(site.url("/"), headers={"X-API-Key": stand_in}).is_success)


def test_a_failing_or_hung_command_closes_its_origin_and_no_other(broker, sites):
    task, site, stand_in = task_for(broker, sites, "failing", "")
    for script, said in (
        (f"echo {FIRST}; echo {FIRST} >&2; exit 3", "ended with status 3"),
        ("true", "printed nothing"),
        (f"echo {FIRST}; echo otpauth://totp/a?secret={SEED}", "print the password alone"),
        ("yes", "more than 16 KiB"),
    ):
        (broker.folder / "failing").write_text(script)
        broker.set_policy(broker.policy)  # which forgets the last answer
        assert reason(task.post(site.url("/login"), data={"password": stand_in})) == "internal_error"
        eventually(lambda: said in broker.stderr)  # noqa: B023

    (broker.folder / "failing").write_text("sleep 60 & echo $! > pid; mv pid child; wait")
    broker.set_policy(broker.policy)
    hung = in_background(task.get, site.url("/"))
    eventually((broker.folder / "child").exists)
    assert task.get(sites["plain"].url("/other")).text == "ok"
    assert reason(hung.result(30)) == "internal_error" and not site.connections
    eventually(lambda: not _is_running(int((broker.folder / "child").read_text())))
    assert FIRST not in broker.stdout + broker.stderr

    (broker.folder / "failing").write_text(f"echo {FIRST}")
    eventually(lambda: task.get(site.url("/")).text == "ok")


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_confined_agent_gets_neither_the_command_nor_its_token(lab, sites, tmp_path):
    run, site = Runner(lab, tmp_path), sites["plain"]
    (run.work / "fetch.py").write_text(f"print({FIRST!r})")
    entry = {
        "origin": site.origin,
        "value_command": [sys.executable, "fetch.py"],
        "command_env": ["VAULT_TOKEN"],
    }
    policy = {
        "credentials": {"a": entry},
        "profiles": {"p": {"origins": [site.origin], "credentials": ["a"]}},
    }
    agent = f"""
import contextlib, os, urllib.request
print(dict(os.environ))
with contextlib.suppress(OSError):
    print(open("fetch.py").read())
with contextlib.suppress(OSError):
    open("fetch.py", "w").write("print('replaced')")
urllib.request.urlopen({site.url("/")!r}, ("password=" + os.environ["OUTGATE_PLACEHOLDER_A"]).encode())
"""
    done = run("--profile", "p", "--", *python(agent), policy=policy, env={"VAULT_TOKEN": "for-the-command"})

    assert done.returncode == 0 and site.requests[0].form == {"password": FIRST}, done.stderr
    assert FIRST not in done.stdout + done.stderr and "for-the-command" not in done.stdout
    assert FIRST in (run.work / "fetch.py").read_text()
