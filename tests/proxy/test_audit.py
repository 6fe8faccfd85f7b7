import asyncio
import base64
import json
import shutil
import threading

import pytest

from outgate._base.state import StateDir
from outgate._events.audit import keeping
from outgate._events.audit.format import KEY_PURPOSE, list_files
from outgate._events.audit.log import AuditLog
from outgate._events.audit.verify import verify
from outgate_policies.model.limits import Limits
from tests.proxy.sink import allowed, leak, sink
from tests.support import run_outgate

KEY = b"k" * 32


def write(state, count, *, files=100, crash=False, key=KEY, text="entry"):
    """One run of a proxy that rotates after every four lines."""
    limits = Limits(audit_file_bytes=450, audit_files=files)
    log = AuditLog(state, key, lambda: limits)
    for _ in range(count):
        log.append(json.dumps({"text": text}).encode())
    if not crash:
        log.close()


def paths(state):
    return [path for _, path in list_files(state)]


def rewrite(state, change):
    """Change the list of all lines, and deal them out to the files again."""
    files = paths(state)
    lines = [line for path in files for line in path.read_bytes().splitlines(keepends=True)]
    change(lines)
    for index, path in enumerate(files):
        path.write_bytes(b"".join(lines[4 * index : None if path == files[-1] else 4 * index + 4]))


def append(state, content):
    with paths(state)[-1].open("ab") as file:
        file.write(content)


def problems(state, **options):
    return "\n".join(verify(state, KEY, **options).problems)


@pytest.fixture
def state(tmp_path):
    write(tmp_path, 6)
    write(tmp_path, 3, crash=True)
    write(tmp_path, 2)
    return tmp_path


def test_one_chain_runs_through_rotations_restarts_and_crashes(state):
    rewrite(state, lambda lines: None)
    report = verify(state, KEY)
    assert (report.problems, report.notes, report.lines, report.files) == ([], [], 11, 3)
    assert {path.stat().st_mode & 0o777 for path in paths(state)} == {0o600}


TAMPERING = {
    "edited": lambda lines, at: lines.__setitem__(at, lines[at].replace(b"entry", b"other")),
    "removed": lambda lines, at: lines.pop(at),
    "repeated": lambda lines, at: lines.insert(at, lines[at]),
    "inserted": lambda lines, at: lines.insert(at, b'{"text":"forged"}\n'),
    "swapped": lambda lines, at: lines.insert(at - 1, lines.pop(at)),
    "halved": lambda lines, at: lines.__setitem__(at, lines[at][:40]),
    "cut": lambda lines, at: lines.__delitem__(slice(at, None)),
}


@pytest.mark.parametrize("how", TAMPERING)
def test_tampering_is_found_at_every_line_and_a_restart_does_not_hide_it(state, tmp_path_factory, how):
    for at in range(11):
        copy = shutil.copytree(state, tmp_path_factory.mktemp("copy") / "state")
        rewrite(copy, lambda lines, at=at: TAMPERING[how](lines, at))
        assert problems(copy), at
        write(copy, 2)
        assert problems(copy), at


def test_no_byte_of_a_line_can_change(tmp_path):
    write(tmp_path, 1)
    (path,) = paths(tmp_path)
    original = path.read_bytes()
    for at in range(len(original)):
        path.write_bytes(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :])
        assert problems(tmp_path), at


def test_an_edit_is_one_problem_that_names_file_and_line(state):
    rewrite(state, lambda lines: TAMPERING["edited"](lines, 5))
    assert problems(state) == "audit-000000000005.jsonl:2: edited, or not written by Outgate"


@pytest.mark.parametrize(("which", "entries"), [(0, "1 to 4"), (1, "5 to 8"), (2, "9 to 11")])
def test_a_removed_file_is_found(state, which, entries):
    paths(state)[which].unlink()
    assert f"entries {entries}" in problems(state)


def test_a_removed_folder_is_found(state):
    shutil.rmtree(state / "audit")
    write(state, 1)
    assert "entries 1 to 11 removed" in problems(state)


def test_retention_is_told_from_removal(state):
    oldest = paths(state)[0].read_bytes()
    write(state, 1, files=2)
    report = verify(state, KEY)
    assert (report.problems, report.notes, report.files) == ([], ["retention removed entries 1 to 4"], 2)
    (leftover := state / "audit/audit-000000000001.jsonl").write_bytes(oldest)
    assert not problems(state)
    leftover.unlink()
    paths(state)[0].unlink()
    assert "entries 5 to 8 removed" in problems(state)


def test_planted_files_do_not_make_retention_remove_real_ones(state):
    for first in (10, 11, 500):
        (state / f"audit/audit-{first:012}.jsonl").touch()
    write(state, 1, files=3)
    assert verify(state, KEY).lines == 12


@pytest.mark.parametrize("replacement", [None, b"", b'{"head":{}}\n', "a genuine line"])
def test_a_lost_head_is_remembered_until_retention_passes_it(state, replacement):
    head = state / "audit-head"
    head.unlink()
    if replacement == "a genuine line":
        replacement = paths(state)[0].read_bytes().splitlines()[0]
    if replacement is not None:
        head.write_bytes(replacement)
    assert "audit-head: missing or edited" in problems(state)
    write(state, 1)
    assert "when Outgate started at entry 12" in problems(state)
    write(state, 8, files=2)
    assert not problems(state)


def test_a_genuine_line_of_another_log_with_the_same_key_is_found(state, tmp_path_factory):
    write(other := tmp_path_factory.mktemp("other"), 11, text="other")
    shutil.copy(paths(other)[1], paths(state)[1])
    assert "from another log" in problems(state)


@pytest.mark.parametrize("fragment", [b'{"text": "ent', b"\0" * 300])
def test_a_line_torn_by_a_crash_is_no_tampering_and_is_kept(state, fragment):
    append(state, fragment)
    report = verify(state, KEY)
    assert not report.problems and "torn by a crash" in report.notes[0]
    write(state, 1)
    report = verify(state, KEY)
    assert not report.problems and "torn by a crash" in report.notes[0]
    lines = [json.loads(line) for line in paths(state)[-1].read_bytes().splitlines()]
    assert base64.b64decode(lines[-1]["chain"]["torn"]) == fragment


def test_a_crash_at_any_byte_of_a_line_leaves_a_sound_log(state, tmp_path_factory):
    size = paths(state)[-1].stat().st_size
    write(state, 1, crash=True)
    content = paths(state)[-1].read_bytes()
    for end in range(size, len(content)):
        copy = shutil.copytree(state, tmp_path_factory.mktemp("copy") / "state")
        paths(copy)[-1].write_bytes(content[:end])
        assert not problems(copy), end
        write(copy, 1, crash=True)
        assert not problems(copy), end


def test_whole_json_with_no_chain_cannot_pass_as_torn(state):
    append(state, b'{"decision": "allow"}')
    assert "not written by Outgate" in problems(state)
    write(state, 1)
    assert "not written by Outgate" in problems(state)


def test_a_planted_file_that_a_shipper_would_read_is_found(state):
    (state / "audit/audit-5.jsonl").write_text('{"decision": "allow"}\n')
    assert "'audit-5.jsonl': a file that Outgate did not write" in problems(state)


def test_a_whole_forged_line_cannot_pass_as_torn(state):
    append(state, paths(state)[-1].read_bytes().splitlines()[-1].replace(b"entry", b"other"))
    assert "edited" in problems(state)
    write(state, 1)
    assert "edited" in problems(state)


def test_only_an_anchor_shows_that_the_whole_folder_was_rolled_back(state, tmp_path_factory):
    backup = shutil.copytree(state, tmp_path_factory.mktemp("backup") / "state")
    write(state, 2)
    seq, mac = verify(state, KEY).anchor.split(":")
    assert not problems(state, anchor=(int(seq), mac)) and not problems(backup)
    assert "ends before entry 13" in problems(backup, anchor=(int(seq), mac))
    write(backup, 3, text="other")
    assert "not the entry 13" in problems(backup, anchor=(int(seq), mac))


def test_a_live_log_is_sound_while_it_rotates_and_is_pruned(tmp_path):
    limits = Limits(audit_file_bytes=2000, audit_files=3)
    log = AuditLog(tmp_path, KEY, lambda: limits)
    log.open()

    def work():
        for number in range(3000):
            log.append(b'{"text":"entry"}')
            if number % 30 == 0:
                log.checkpoint()

    writer = threading.Thread(target=work)
    writer.start()
    while writer.is_alive():
        assert not problems(tmp_path)
    log.close()
    assert verify(tmp_path, KEY).anchor.startswith("3000:") and len(paths(tmp_path)) == 3


def test_lines_after_a_live_file_is_deleted_are_kept_and_show_the_gap(tmp_path):
    log = AuditLog(tmp_path, KEY, Limits)
    log.append(b'{"text":"lost"}')
    paths(tmp_path)[0].unlink()
    log.notice_removal()
    log.append(b'{"text":"kept"}')
    log.close()
    assert b"kept" in paths(tmp_path)[0].read_bytes()
    assert "entry 1 removed" in problems(tmp_path)


def test_the_command_exits_0_when_sound_1_when_tampered_with_and_2_when_it_cannot_check(tmp_path):
    def check(*flags, **env):
        return run_outgate("audit", "verify", "--state-dir", tmp_path, *flags, env=env)

    assert check().returncode == 2
    folder = StateDir.open(tmp_path)
    assert "no audit log" in check().stderr
    write(tmp_path, 5, key=folder.key(KEY_PURPOSE))
    folder.close()
    sound = check()
    assert (sound.returncode, sound.stdout.split("\n")[0]) == (
        0,
        "The audit log is sound: 5 lines in 2 files.",
    )
    assert check("--anchor", sound.stdout.split()[-1]).returncode == 0
    assert check("--anchor", "yesterday").returncode == 2
    assert "OUTGATE_SECRET is not the proxy's" in check(OUTGATE_SECRET="another" * 4).stdout
    append(tmp_path, b"\x1b[2J\n")
    tampered = check()
    assert tampered.returncode == 1 and "jsonl:2" in tampered.stdout and "\x1b" not in tampered.stdout


def test_a_leaks_line_outlives_a_flood_of_requests_and_of_other_leaks(tmp_path, monkeypatch):
    limits, first = Limits(audit_file_bytes=2000, audit_files=2), leak()
    monkeypatch.setattr(keeping, "_LEAK_LOG", limits)
    monkeypatch.setattr(keeping, "ALIKE_PER_HOUR", 2)

    async def flood():
        async with sink(tmp_path, limits=limits) as made:
            for event in [first, *[allowed(), leak(task="loud")] * 50]:
                await made.emit(event)

    asyncio.run(flood())
    assert not any(first.id in path.read_text() for path in paths(tmp_path))
    kept = paths(tmp_path / "leaks")[0]
    assert first.id in kept.read_text()
    assert run_outgate("audit", "verify", "--state-dir", tmp_path).returncode == 0
    kept.write_text(kept.read_text().partition("\n")[2])
    done = run_outgate("audit", "verify", "--state-dir", tmp_path)
    assert done.returncode == 1 and "leaks: " in done.stdout
