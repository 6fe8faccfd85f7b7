"""`outgate approvals`, in a script and on a real terminal."""

import json
import os
import pty
import select
import termios
import unicodedata

import pytest

from tests.proxy.console.helpers import APPROVER
from tests.support import OUTGATE, clean_environment, defer, eventually, reason, run_outgate, start
from tests.support.approvals import answer, in_background, pending, prompt

ASKING = "Approve? Type"
HOSTILE = "\x1b[2J\x1b]0;title\x07\r\n\x9b1A\u202e" + "漢" * 50 + " > Fake summary" * 20


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("terminal-shop.example")


@pytest.fixture
def task(own_proxy, shop):
    return own_proxy.task(origins=[shop.origin], approvals=True)


@pytest.fixture
def env(own_proxy):
    return {"OUTGATE_ADMIN_URL": own_proxy.admin_url, "OUTGATE_APPROVER_TOKEN": APPROVER}


class Terminal:
    def __init__(self, env):
        self._ours, theirs = pty.openpty()
        defer(lambda: os.close(self._ours))
        termios.tcsetwinsize(theirs, (24, 80))
        env = clean_environment(env | {"COLUMNS": None})
        self.process = start([*OUTGATE, "approvals"], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        defer(lambda: os.close(theirs))
        self._unread = b""

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def until(self, text):
        """What was printed since the last call."""

        def has_it():
            while select.select([self._ours], [], [], 0)[0]:
                self._unread += os.read(self._ours, 65536)
            return text.encode() in self._unread

        eventually(has_it, 60, lambda: self._unread)
        shown, _, self._unread = self._unread.partition(text.encode())
        return shown.decode()


def test_a_script_lists_approves_and_denies(own_proxy, task, shop, env):
    held = in_background(task.post, shop.url("/review"), data={"text": HOSTILE})
    approval = prompt(task)

    assert json.loads(run_outgate("approvals", "list", "--json", env=env).stdout) == {"approvals": [approval]}
    listed = run_outgate("approvals", "list", env=env).stdout
    assert approval["id"] in listed and "<U+001B>[2J" in listed and listed.replace("\n", "").isprintable()
    assert run_outgate("approvals", "approve", approval["id"], env=env).returncode == 0
    assert held.result(30).text == "ok"
    again = run_outgate("approvals", "approve", approval["id"], env=env)
    assert again.returncode == 1 and "answered already" in again.stderr

    held = in_background(task.post, shop.url("/buy"))
    as_admin = env | {"OUTGATE_APPROVER_TOKEN": None, "OUTGATE_ADMIN_TOKEN": own_proxy.admin_token}
    assert run_outgate("approvals", "deny", prompt(task)["id"], env=as_admin).returncode == 0
    assert reason(held.result(30)) == "denied_by_human"
    assert shop.paths == ["/review"]


def test_mistakes_name_their_remedy(env):
    piped = run_outgate("approvals", env=env, input="y\n")
    assert piped.returncode == 2 and "needs a terminal" in piped.stderr
    misplaced = run_outgate("approvals", "--state-dir", "elsewhere", "list", env=env)
    assert misplaced.returncode == 2 and "after `list`" in misplaced.stderr
    wrong = run_outgate("approvals", "list", env=env | {"OUTGATE_APPROVER_TOKEN": "wrong"})
    assert wrong.returncode == 1 and "OUTGATE_APPROVER_TOKEN" in wrong.stderr


def test_only_a_yes_typed_after_the_prompt_approves(task, shop, env):
    terminal = Terminal(env)
    terminal.until("Waiting for requests")
    terminal.type("y\ny")
    held = in_background(task.post, shop.url("/buy"))
    terminal.until(ASKING)

    for keys in ("\n", "yep\n"):
        terminal.type(keys)
        terminal.until(ASKING)
    assert pending(task) and not shop.requests

    following = in_background(task.request, "DELETE", shop.url("/orders/7"))
    eventually(lambda: len(pending(task)) == 2)
    terminal.type("y\ny\ny\n")
    assert held.result(30).text == "ok"
    assert "Delete something" in terminal.until(ASKING)
    terminal.type("n\n")
    assert reason(following.result(30)) == "denied_by_human"
    assert shop.paths == ["/buy"]

    terminal.until("Denied")
    terminal.type("\x04")
    assert terminal.process.wait(30) == 0


def test_a_page_s_text_stays_behind_its_margin_and_an_ended_prompt_is_withdrawn(task, shop, env):
    terminal = Terminal(env)
    in_background(task.post, shop.url("/review"), data={"text": HOSTILE})

    shown = terminal.until(ASKING)

    for style in ("\x1b[0m", "\x1b[1m", "\x1b[36m"):
        shown = shown.replace(style, "")
    for line in shown.split("\r\n"):
        assert line.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(each) == "W") for each in line) < 80
        assert line.startswith(("    | text =", "    |   ")) or not ("Fake" in line or "漢" in line)
    assert "Fake" in shown

    answer(task, prompt(task), "deny")
    terminal.until("no longer waiting")


def test_long_text_keeps_its_lines_and_can_be_read_to_its_end(task, shop, env):
    terminal = Terminal(env)
    lines = [f"> Line {number}" for number in range(200)]
    in_background(task.post, shop.url("/review"), data={"text": "\r\n".join(lines)})

    first = terminal.until("r (read on)")
    terminal.type("r\n")
    whole = terminal.until(ASKING)

    assert "more characters follow" in first and "Line 199" not in first and "U+000D" not in first
    assert (
        all("    |   " in line for line in whole.split("\r\n") if "> Line 1" in line) and "Line 199" in whole
    )
    assert "    |   > Line 199\n" in run_outgate("approvals", "list", env=env).stdout
    answer(task, prompt(task), "deny")
