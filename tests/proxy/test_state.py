import stat

import pytest

from outgate._base.errors import UsageError
from outgate._base.state import StateDir, read_admin_token, read_key, write_atomically


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    monkeypatch.delenv("OUTGATE_SECRET", raising=False)
    monkeypatch.delenv("OUTGATE_ADMIN_TOKEN", raising=False)


def opened(path):
    state = StateDir.open(path)
    state.close()
    return state


def test_secrets_are_generated_once_and_readable_by_their_owner_alone(tmp_path):
    first, second = opened(tmp_path / "a/state"), opened(tmp_path / "a/state")
    assert (first.secret, first.admin_token) == (second.secret, second.admin_token)
    assert first.secret != opened(tmp_path / "other").secret
    assert stat.S_IMODE(first.path.stat().st_mode) == 0o700
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in first.path.iterdir()}
    assert modes == {"secret": 0o600, "admin-token": 0o600, "lock": 0o600}


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o1777, 0o1777)])
def test_an_existing_folder_is_closed_unless_it_is_everyones(tmp_path, before, after):
    tmp_path.chmod(before)
    assert stat.S_IMODE(opened(tmp_path).path.stat().st_mode) == after


def test_a_second_proxy_is_refused_while_commands_still_read_the_folder(tmp_path):
    state = StateDir.open(tmp_path)
    with pytest.raises(UsageError, match="another Outgate is using"):
        StateDir.open(tmp_path)
    assert read_admin_token(tmp_path) == state.admin_token
    assert read_key(tmp_path, "audit") == state.key("audit") != state.key("journal")
    state.close()


def test_a_given_secret_stays_off_the_disk_and_ignores_a_line_break(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTGATE_SECRET", "s" * 32)
    first = opened(tmp_path / "a")
    monkeypatch.setenv("OUTGATE_SECRET", "s" * 32 + "\r\n")
    assert opened(tmp_path / "b").key("audit") == first.key("audit")
    assert not (first.path / "secret").exists()


@pytest.mark.parametrize("variable", ["OUTGATE_SECRET", "OUTGATE_ADMIN_TOKEN"])
@pytest.mark.parametrize(("given", "fault"), [("", "empty"), (" \n", "empty"), ("hunter2", "too short")])
def test_a_weak_value_is_an_error(tmp_path, monkeypatch, variable, given, fault):
    monkeypatch.setenv(variable, given)
    with pytest.raises(UsageError, match=f"{variable} is {fault}"):
        StateDir.open(tmp_path)
    monkeypatch.delenv(variable)
    assert opened(tmp_path).secret


def test_an_emptied_secret_file_is_not_replaced_silently(tmp_path):
    (opened(tmp_path).path / "secret").write_text("")
    with pytest.raises(UsageError, match="secret is empty"):
        StateDir.open(tmp_path)


@pytest.mark.parametrize("name", ["file", "file/state"])
def test_a_folder_that_cannot_be_made_is_said_plainly(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="--state-dir"):
        StateDir.open(tmp_path / name)


def test_reading_creates_nothing(tmp_path):
    with pytest.raises(UsageError, match="Set OUTGATE_ADMIN_TOKEN"):
        read_admin_token(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_no_temporary_file(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "folder", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
