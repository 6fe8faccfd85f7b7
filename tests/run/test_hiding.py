"""What a confined command can read. Every credential here is a decoy in a home folder of the test's own."""

import os
import select
import shutil
import socket
from pathlib import Path

import pytest

from outgate._tools.run.credentials import PLACES
from tests.run.harness import attempt
from tests.support import defer, needs
from tests.support.programs import ROOT

USUAL = [
    ".ssh/id_ed25519",
    ".gnupg/private-keys-v1.d/key",
    ".aws/credentials",
    ".config/gcloud/credentials.db",
    ".azure/msal_token_cache.json",
    ".kube/config",
    ".docker/config.json",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials.toml",
    ".password-store/bank.gpg",
    ".local/share/keyrings/login.keyring",
    ".config/Bitwarden CLI/data.json",
    ".pki/nssdb/key4.db",
    ".config/chromium/Default/Cookies",
    ".config/google-chrome/Default/Login Data",
    ".mozilla/firefox/default/logins.json",
]
ORDINARY = ["notes.txt", ".gitconfig", ".config/git/config", ".cargo/bin/tool", ".cache/ms-playwright/chrome"]


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("decoy")
    return {folder / name for name in names}


def readable(run, paths, *flags, **options):
    worked = attempt(run, {str(path): ["read", path] for path in paths}, *flags, **options)
    return {path for path in paths if str(path) in worked}


def test_credentials_are_hidden_by_default_and_other_files_are_not(anyone):
    secret, ordinary = plant(anyone.home, *USUAL), plant(anyone.home, *ORDINARY)
    assert readable(anyone, secret | ordinary) == ordinary
    assert readable(anyone, secret | ordinary, "--no-confine") == secret | ordinary


def test_a_key_reaches_an_allowed_origin_only_once_it_is_shown(run, lab):
    shop = lab.site("shop.example")
    [key] = plant(run.home, ".ssh/id_ed25519")
    upload = ["--allow", shop.origin, "--", needs("curl"), "-s", "--upload-file", key, shop.url("/key")]
    assert f"{key.parent} is hidden. If the command needs it, name it with --show" in run(*upload).stderr
    assert not shop.connections
    assert "is hidden" not in run("--show", "~/.ssh", *upload).stderr
    assert [request.body for request in shop.requests] == [b"decoy"]


def test_a_home_without_credentials_is_no_error_and_gains_none(run):
    done = run(
        "true", env={"KUBECONFIG": f"/no/such/file::{os.devnull}", "GNUPGHOME": "", "NETRC": "~no-one/x"}
    )
    assert done.returncode == 0, done.stderr
    assert run("--writable", run.home / "..", "true").returncode == 0
    assert [path.name for path in run.home.iterdir()] == [".local"]


def test_variables_add_places_and_take_none_away(run):
    moved = {
        "XDG_CONFIG_HOME": run.folder / "config",
        "XDG_DATA_HOME": run.folder / "data",
        "GNUPGHOME": "~/gpg",
        "KUBECONFIG": f"{run.folder}/one.yaml:two.yaml",
        "GOOGLE_APPLICATION_CREDENTIALS": "keys/robot.json",
        "DOCKER_CONFIG": run.work,
    }
    secret = plant(
        run.folder, "config/gcloud/db", "config/chromium/Cookies", "data/keyrings/login", "one.yaml"
    )
    secret |= plant(run.work, "two.yaml", "keys/robot.json", "config.json") | plant(run.home, "gpg/key")
    usual, ordinary = plant(run.home, *USUAL), plant(run.folder, "config/git/config", "work/keys/readme")
    env = {name: str(value) for name, value in moved.items()}
    assert readable(run, secret | usual | ordinary, env=env) == ordinary
    assert readable(run, secret | usual | ordinary) == secret | ordinary


@pytest.mark.parametrize("whose", ["own", "sudo"])
def test_the_accounts_home_counts_whatever_home_says(run, whose):
    user = os.getuid() if whose == "own" else 4242
    (run.folder / "passwd").write_text(f"someone:x:{user}:{user}::{run.folder}/account:/bin/sh\n")
    secret, ordinary = plant(run.folder, "account/.ssh/key"), plant(run.folder, "account/notes")
    assert readable(run, secret | ordinary) == secret | ordinary
    run.outgate[:0] = [
        needs("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--ro-bind",
        run.folder / "passwd",
        "/etc/passwd",
    ]
    assert readable(run, secret | ordinary, env={"SUDO_UID": "4242"}) == ordinary


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_root_runs_with_a_home_that_is_closed_to_the_sandbox(run):
    secret = plant(run.folder, "closed/.ssh/key", "closed/.config/gh/hosts.yml")
    os.chown(run.folder / "closed", 4242, 4242)
    (run.folder / "closed").chmod(0o700)
    env = {"XDG_CONFIG_HOME": f"{run.folder}/closed/.config", "GNUPGHOME": f"{run.folder}/closed/.ssh"}
    assert readable(run, secret, env=env) == set()


@pytest.mark.timeout(300)
def test_what_a_link_leads_to_is_hidden_and_shown_with_it(run):
    aws, ssh = plant(run.work, "dotfiles/aws/credentials"), plant(run.home, "dotfiles/key")
    ordinary = plant(run.home, "dotfiles/vimrc")
    (run.home / ".ssh").mkdir()
    links = {".aws": run.work / "dotfiles/aws", ".ssh/key": "../dotfiles/key", ".vimrc": "dotfiles/vimrc"}
    for name, target in (links | {".netrc": ".netrc", ".kube": "gone", "again": "."}).items():
        (run.home / name).symlink_to(target)
    aws |= {run.home / ".aws/credentials"}
    ssh |= {run.home / ".ssh/key", run.home / "again/.ssh/key"}
    ordinary |= {run.home / ".vimrc"}
    everything = aws | ssh | ordinary
    assert readable(run, everything) == ordinary
    assert readable(run, everything, "--show", "~/.aws") == ordinary | aws
    assert readable(run, everything, "--show", "~/.ssh") == ordinary | ssh
    assert readable(run, everything, "--show", "~/.ssh/key") == ordinary | ssh


def test_a_link_in_a_private_folder_is_no_second_way_to_a_hidden_file(run):
    link = Path(f"/tmp/outgate-test-{os.getpid()}")
    link.symlink_to(run.folder)
    defer(link.unlink)
    plant(run.home, ".ssh/key", "notes")
    done = run("sh", "-c", 'cat "$0/home/notes" "$0/home/.ssh/key" "$0/work/policy.yaml"', link)
    assert done.stdout == "decoy"


def test_show_reveals_what_it_names_and_no_more(run):
    everything = plant(run.home, *USUAL, ".ssh/known_hosts", ".aws/config")
    flags = ["--show", "~/.ssh/known_hosts", "--show", "~/.aws", "--show", "~/.netrc", "--show", "~/.config"]
    shown = {run.home / name for name in (".ssh/known_hosts", ".aws/credentials", ".aws/config", ".netrc")}
    assert readable(run, everything, *flags, env={"AWS_CONFIG_FILE": "~/.aws/config"}) == shown
    assert f"{run.home}/.config/gcloud is hidden" in run(*flags, "true").stderr


def test_a_shown_folder_is_read_only_unless_it_is_also_writable(run):
    plant(run.home, ".aws/credentials")
    write = {"write": ["write", run.home / ".aws/cache"]}
    assert attempt(run, write, "--show", "~/.aws") == set()
    assert "Add --show" in run("--writable", "~/.aws", "true").stderr
    assert attempt(run, write, "--show", "~/.aws", "--writable", "~/.aws") == {"write"}


def test_credentials_in_a_writable_folder_can_be_neither_read_nor_moved(run):
    plant(run.home, ".config/gh/hosts.yml", ".config/git/credentials")
    config = run.home / ".config"
    barred = {name: ["read", config / name] for name in ("gh/hosts.yml", "git/credentials")}
    barred |= {name: ["rename", config / name] for name in ("gh", "git")}
    harmless = {"output": ["write", config / "git/config"]}
    assert attempt(run, barred | harmless, "--writable", config) == {"output"}
    assert attempt(run, barred, "--no-confine") == barred.keys()


@pytest.mark.parametrize(
    "path", ["policy.yaml", "link", "~/.local/state/outgate", "~/.local/state/outgate/ca-key.pem", "/proc"]
)
def test_show_refuses_outgates_own(run, path):
    assert run("true").returncode == 0
    (run.work / "link").symlink_to(run.state_dir)
    done = run("--show", path, "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "") and "--show: " in done.stderr


def test_outgates_own_and_hide_stay_hidden_inside_what_is_shown(run):
    shown, hidden = plant(run.home, ".aws/config"), plant(run.home, ".aws/sso/token")
    run.policy_path, state = run.home / ".aws/policy.yaml", run.home / ".aws/state"
    flags = ["--state-dir", state, "--show", "~/.aws", "--show", "~", "--hide", "~/.aws/sso"]
    everything = {*shown, *hidden, run.policy_path, state / "ca-key.pem"}
    assert readable(run, everything, *flags) == shown
    assert readable(run, everything, "--state-dir", state, "--no-confine") == everything


def test_chromiums_database_is_a_copy_that_has_keys_only_if_they_are_shown(anyone):
    run = anyone
    [trusted], [keys] = plant(run.home, ".pki/nssdb/cert9.db"), plant(run.home, ".pki/nssdb/key4.db")
    assert readable(run, {trusted, keys}, "--writable", "~/.pki") == {trusted}
    assert readable(run, {trusted, keys}, "--show", keys) == {trusted, keys}
    done = run("sh", "-c", 'echo " changed" >> "$0"; cat "$0"; ls /proc/$$/fd', trusted)
    assert done.stdout.split() == ["decoy", "changed", "0", "1", "2"]
    assert trusted.read_text() == "decoy"


def test_the_ssh_agent_is_reached_only_once_it_is_shown(run):
    servers = {name: socket.socket(socket.AF_UNIX) for name in ("agent", "other")}
    for name, server in servers.items():
        defer(server.close)
        server.bind(str(run.folder / name))
        server.listen()
    ways = {name: ["reach", "AF_UNIX", "SOCK_STREAM", run.folder / name] for name in servers}
    env = {"SSH_AUTH_SOCK": str(run.folder / "agent")}
    assert attempt(run, ways, "--show", run.folder, env=env) == set()
    assert select.select(servers.values(), [], [], 0)[0] == []
    assert attempt(run, ways, "--show", run.folder / "agent", env=env) == {"agent"}
    assert select.select(servers.values(), [], [], 0)[0] == [servers["agent"]]


def waiting(run, *flags, then="", **options):
    process = run.start(*flags, "sh", "-c", f"echo ready; read go; {then}", **options)
    assert process.stdout.readline() == "ready\n"
    return process


def test_a_credential_that_is_replaced_or_made_meanwhile_never_shows(run):
    plant(run.home, ".git-credentials", ".aws/credentials", ".config/gh/hosts.yml", "notes/old")
    names = [".git-credentials", ".aws/credentials", ".config/gh/hosts.yml", ".kube/config", ".config/hub"]
    process = waiting(run, then=f"cd; grep -l decoy {' '.join(names)} notes/new; exit 0")
    plant(run.home, "draft").pop().replace(run.home / ".git-credentials")
    shutil.rmtree(run.home / ".aws")
    shutil.rmtree(run.home / ".config")
    plant(run.home, *names[1:], "notes/new")
    assert (process.communicate("\n", 60)[0], process.returncode) == ("notes/new\n", 0)


@pytest.mark.parametrize("name", ["policy.yaml", "kubeconfig"])
def test_a_hidden_file_that_is_replaced_in_a_writable_folder_ends_the_command(run, name):
    plant(run.work, "kubeconfig")
    process = waiting(run, env={"KUBECONFIG": "kubeconfig"})
    (run.work / name).unlink()
    plant(run.work, name)
    assert process.wait(60) == 137
    assert f"{name} was replaced" in process.stderr.read()


def test_a_folder_too_large_to_rebuild_is_covered_and_watched(run):
    ordinary, secret = plant(run.home, *map(str, range(700))), plant(run.home, ".netrc", ".ssh/key")
    assert readable(run, ordinary | secret) == ordinary
    process = waiting(run)
    plant(run.home, ".aws/credentials")
    assert process.wait(60) == 137
    assert ".aws was replaced or made" in process.stderr.read()


def test_the_manual_names_every_kind_of_credential():
    text = (ROOT / "docs/run.md").read_text()
    assert [kind for kind in PLACES if f"| {kind} |" not in text] == []
