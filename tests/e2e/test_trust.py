"""Real clients, each under a HOME of its own. The machine's own stores are changed only inside bubblewrap."""

import json
import shlex
import subprocess
import sys
import tempfile

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from outgate._certs.ca import CertificateAuthority
from outgate._certs.trust.settings import VARIABLES, fingerprint
from tests.support import OUTGATE, clean_environment, free_port, needs, run_outgate

PAGE = "<h1>In stock</h1>"


@pytest.fixture(scope="module")
def shop(lab):
    site = lab.site("shop.example")
    site.route("/", PAGE)
    return site


@pytest.fixture
def task(proxy, shop):
    return proxy.task(origins=[shop.origin])


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "Ada's home").mkdir()
    return folder


@pytest.fixture
def env(home):
    return {"HOME": str(home), "XDG_DATA_HOME": None, "XDG_STATE_HOME": None, **dict.fromkeys(VARIABLES)}


@pytest.fixture
def trust(env, proxy):
    def trust(*arguments, status=0, **variables):
        done = run_outgate(
            "trust", *arguments, env=env | {"OUTGATE_STATE_DIR": str(proxy.state_dir)} | variables
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return trust


@pytest.fixture
def loads(playwright, env, task, shop):
    """Whether a new Chromium accepts the proxy's certificate."""

    def loads(*flags, program=None):
        browser = playwright.chromium.launch(
            executable_path=program or needs("chromium"),
            env=clean_environment(env),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", *flags],
        )
        try:
            return browser.new_page(proxy=task.playwright_proxy).goto(shop.url("/")).text() == PAGE
        except Exception as error:
            assert "ERR_CERT_AUTHORITY_INVALID" in str(error)
            return False
        finally:
            browser.close()

    return loads


def certutil(database, *arguments):
    command = [needs("certutil"), "-d", f"sql:{database}", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def new_database(path):
    path.mkdir(parents=True)
    certutil(path, "-N", "--empty-password")
    return path


def sandbox(writable, *mounts):
    """A command prefix under which everything but `writable` and the mounts is read-only."""
    prefix = [needs("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow bubblewrap")
    return list(map(str, [*prefix, "--bind", writable, writable, *mounts]))


def test_chromium_accepts_the_ca_until_it_is_undone(trust, loads, home):
    needs("certutil")
    assert f"to {home}/.pki/nssdb" in trust("chromium").stderr
    assert loads()
    assert "Already trusted" in trust("chromium").stderr
    assert "Removed outgate-" in trust("chromium", "--undo", OUTGATE_STATE_DIR=str(home / "gone")).stderr
    assert not loads()


def test_the_database_that_chromium_made_for_itself_is_the_one_changed(trust, loads, home):
    needs("certutil")
    assert not loads()
    before = set(home.rglob("cert9.db"))
    trust("chromium")
    assert loads()
    assert before and set(home.rglob("cert9.db")) == before


def test_the_spki_flag_works_and_changes_no_file(trust, loads, home):
    flag = trust("spki").stdout.strip()
    assert not list(home.iterdir())
    assert loads(flag)


def test_chromium_accepts_the_ca_from_the_policy_file(trust, loads, home, tmp_path):
    managed = home / "etc/policies/managed"
    trust("chromium-policy", "--folder", managed)
    assert (managed / "outgate.json").stat().st_mode & 0o777 == 0o644
    prefix = sandbox(tempfile.gettempdir(), "--bind", home / "etc", "/etc/chromium")
    wrapper = tmp_path / "chromium"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*prefix, needs("chromium")])} "$@"\n')
    wrapper.chmod(0o755)
    assert loads(program=wrapper)
    trust("chromium-policy", "--folder", managed, "--undo")
    assert not list(managed.iterdir())


def test_the_policy_file_takes_a_second_ca_and_displaces_no_one_elses(trust, home, tmp_path):
    trust("chromium-policy", "--folder", home)
    trust("chromium-policy", "--folder", home, "--ca", CertificateAuthority.load(tmp_path).path)
    assert len(json.loads((home / "outgate.json").read_text())["CACertificates"]) == 2
    (home / "outgate.json").rename(home / "company.json")
    assert "company.json sets" in trust("chromium-policy", "--folder", home, status=2).stderr


def test_curl_python_and_node_accept_the_ca_of_a_running_proxy(trust, env, task, shop):
    done = trust("env", "--proxy", task.proxy_url)
    assert task.token not in done.stdout + done.stderr
    node = """const [, port, path, login] = process.argv, headers = {"Proxy-Authorization": login};
        require("http").request({host: "127.0.0.1", port, method: "CONNECT", path, headers})
          .on("connect", (_, socket) =>
            require("tls").connect({socket, servername: "shop.example"}, () => process.exit(0))).end()"""
    fetch = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
    for client in (
        [needs("curl"), "-sSf", shop.url("/")],
        [sys.executable, "-c", fetch, shop.url("/")],
        [needs("node"), "-e", node, str(task.proxy.port), shop.authority, task.authorization],
    ):
        for settings in (done.stdout, ""):
            ran = subprocess.run(
                ["sh", "-c", f'{settings}\nexec "$@"', "sh", *client],
                env=clean_environment(env | {"https_proxy": task.proxy_url}),
                capture_output=True,
                text=True,
            )
            assert ran.returncode == 0 if settings else "certificate" in ran.stderr, ran.stderr
    undone = trust("env", "--undo")
    assert undone.stdout.split() == ["unset", *VARIABLES] and "Removed" in undone.stderr


def test_every_firefox_profile_gets_the_ca_and_an_entry_of_the_users_own_is_left_alone(trust, home, proxy):
    assert "no Firefox profile" in trust("firefox", status=2).stderr
    fresh = new_database(home / ".config/mozilla/firefox/a.default")
    company = new_database(home / ".mozilla/firefox/b.work")
    certutil(company, "-A", "-t", "CT,C,C", "-n", "Company root", "-i", proxy.ca_path)
    before = certutil(company, "-L")
    trust("firefox")
    assert "outgate-" in certutil(fresh, "-L")
    trust("firefox", "--undo")
    assert "outgate-" not in certutil(fresh, "-L") and certutil(company, "-L") == before


def test_a_database_with_a_password_is_reported_without_a_prompt(trust, home):
    (home / "password").write_text("primary password")
    certutil(home, "-N", "-f", home / "password")
    assert "password" in trust("firefox", "--folder", home, status=2).stderr


def test_the_systems_store_takes_the_ca_and_gives_it_back(env, task, shop, lab, tmp_path):
    needs("update-ca-certificates")
    (tmp_path / "ca.pem").write_bytes(task.proxy.ca_path.read_bytes())
    (tmp_path / "few.conf").write_text("\n")
    private = ["/etc/ssl/certs", "/usr/local/share/ca-certificates", "/etc/ca-certificates"]
    mounts = [word for path in private for word in ("--tmpfs", path)]
    prefix = sandbox(tmp_path, *mounts, "--ro-bind", tmp_path / "few.conf", "/etc/ca-certificates.conf")
    # The bundle is rebuilt only while some CA is left.
    prefix += ["--ro-bind", lab.ca.path, "/usr/local/share/ca-certificates/other.crt"]
    command = shlex.join([*OUTGATE, "trust", "system", "--ca", str(tmp_path / "ca.pem")])
    curl = shlex.join([needs("curl"), "-sf", "--proxy", task.proxy_url, shop.url("/")])
    done = subprocess.run(
        [*prefix, "sh", "-c", f"{command} && {curl} && {command} --undo && ! {curl}"],
        env=clean_environment(env | {"TMPDIR": str(tmp_path)}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, PAGE), done.stderr


def test_with_no_client_or_a_wrong_ca_nothing_changes(trust, home, proxy, lab, tmp_path):
    expected = fingerprint(proxy.ca_path.read_bytes())
    assert (
        expected
        in trust("--fingerprint", f"sha256 Fingerprint={bytes.fromhex(expected).hex(':').upper()}").stderr
    )
    (tmp_path / "leaf.pem").write_bytes(
        CertificateAuthority.load(tmp_path).leaf("a.example").public_bytes(Encoding.PEM)
    )
    for arguments, message in [
        (["--fingerprint", "00" * 32], "Nothing was changed"),
        (["--state-dir", home / "absent"], "Start `outgate serve` once"),
        (["--ca", tmp_path / "leaf.pem"], "is not a CA"),
        (["--proxy", f"127.0.0.1:{free_port()}"], "Is Outgate running there?"),
        (["--proxy", lab.site("127.0.0.1", tls=False, granted=False).origin], "no PEM certificate"),
    ]:
        assert message in trust("chromium", *arguments, status=2).stderr
    assert "libnss3-tools" in trust("chromium", status=2, PATH=str(home)).stderr
    assert not list(home.iterdir())


def test_an_untrusted_entry_under_another_name_is_not_raised_for_good(trust, home, proxy):
    database = new_database(home / ".pki/nssdb")
    certutil(database, "-A", "-t", ",,", "-n", "Company root", "-i", proxy.ca_path)
    before = certutil(database, "-L")
    assert "'Company root', not trusted" in trust("chromium", status=2).stderr
    assert certutil(database, "-L") == before


def test_every_user_can_read_the_policy_file_whatever_the_umask(proxy, home):
    managed = home / "policies/managed"
    command = [*OUTGATE, "trust", "chromium-policy", "--ca", proxy.ca_path, "--folder", managed]
    subprocess.run(command, env=clean_environment(), umask=0o077, check=True, capture_output=True)
    made = (managed.parent, managed, managed / "outgate.json")
    assert [path.stat().st_mode & 0o777 for path in made] == [0o755, 0o755, 0o644]
