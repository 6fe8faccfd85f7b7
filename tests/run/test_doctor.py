import pytest

from outgate._certs.trust import add_to_nss, trust_variables
from tests.run.harness import SCRIPT
from tests.support import free_port, needs, run_outgate


@pytest.fixture
def task(proxy):
    return proxy.task(origins=["shop.example"])


@pytest.fixture
def doctor(proxy, task, tmp_path):
    """Starts from a sound set-up. Gives the exit status and the failed checks' lines."""

    def doctor(*flags, **env):
        sound = {
            "https_proxy": task.proxy_url,
            "http_proxy": task.proxy_url,
            **trust_variables(proxy.ca_path),
        }
        own = {"HOME": str(tmp_path), "XDG_STATE_HOME": None, "XDG_DATA_HOME": None}
        done = run_outgate("doctor", *flags, env=sound | own | env)
        assert task.token not in done.stdout + done.stderr and "Traceback" not in done.stderr
        lines = done.stdout.splitlines()
        failed = [at for at, line in enumerate(lines) if line.startswith("FAIL")]
        assert all(lines[at + 1].startswith("      ") for at in failed), "each failure has a remedy"
        return done.returncode, "\n".join(lines[at] for at in failed)

    return doctor


def test_a_sound_set_up_passes_and_nothing_is_looked_up(doctor, lab, task):
    closed = f"127.0.0.1:{free_port()}"
    assert doctor("--probe", closed, "--admin-url", closed) == (0, "")
    assert not lab.dns.queries and not task.events()


def test_a_skipped_check_is_no_pass(doctor):
    assert doctor() == doctor("--probe", f"127.0.0.1:{free_port()}") == (2, "")
    assert doctor("--allow-skips") == (0, "")
    assert doctor("--allow-skips", no_proxy="localhost")[0] == 1


def test_a_listener_and_chromiums_database_pass(doctor, proxy, tmp_path):
    needs("certutil")
    listener = proxy.task(listener="auto").created["listener_url"]
    no_variables = dict.fromkeys(trust_variables(tmp_path))
    assert "trusted by no" in doctor("--proxy", listener, **no_variables)[1]
    add_to_nss(tmp_path / ".pki/nssdb", proxy.ca_path.read_bytes())
    assert doctor("--allow-skips", "--proxy", listener, **no_variables) == (0, "")


def test_each_fault_of_the_proxy_url_is_told_apart(doctor, proxy, task, lab):
    for url, said in {
        None: "no proxy variable",
        "http://[": "write HOST:PORT",
        f"http://127.0.0.1:{free_port()}": "cannot reach",
        lab.site("127.0.0.1", tls=False).origin: "not as Outgate",
        proxy.admin_url: "admin API",
        proxy.url: "has none",
        task.proxy_url.replace("@", "x@"): "login: refused",
    }.items():
        status, failed = doctor(https_proxy=url, http_proxy=url)
        assert status == 1 and said in failed


def test_every_way_round_is_reported(doctor, proxy, lab):
    site = lab.site("127.0.0.1", tls=False)
    flags = ["--admin-url", proxy.admin_url, "--probe", site.authority, "--state-dir", proxy.state_dir]
    env = {
        "NO_PROXY": "localhost",
        "OUTGATE_ADMIN_TOKEN": proxy.admin_token,
        "CURL_CA_BUNDLE": str(lab.ca.path),
    }
    status, failed = doctor(*flags, **env)
    assert status == 1 and proxy.admin_token not in failed
    for said in (
        "admin API:",
        "probe:",
        "ca-key.pem",
        "NO_PROXY",
        "OUTGATE_ADMIN_TOKEN",
        "by CURL_CA_BUNDLE",
    ):
        assert said in failed
    assert not any(connection.received for connection in site.connections)


def test_a_bad_argument_is_refused_before_any_contact(doctor, lab):
    site = lab.site("127.0.0.1", tls=False)
    assert doctor("--proxy", site.origin, "--probe", "no-port") == (2, "")
    assert not site.connections


def test_only_a_confined_run_passes(run, proxy, lab):
    site = lab.site("127.0.0.1", tls=False)
    command = [SCRIPT, "doctor", "--probe", site.authority, "--admin-url", proxy.admin_url]
    confined = run(*command)
    assert confined.returncode == 0, confined.stdout
    assert not site.connections
    assert "Failed checks: 3." in run("--no-confine", *command).stdout
