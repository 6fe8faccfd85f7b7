import re
import subprocess
import sys

from tests.support import OUTGATE, clean_environment


def test_the_demo_shows_each_decision_and_leaves_nothing_behind(tmp_path):
    # Nothing in the user's shell may send the demo elsewhere, and any terminal must be able to show it.
    env = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PYTHONIOENCODING": "ascii", "COLUMNS": "100"}
    env |= {"https_proxy": "unusable://", "OUTGATE_POLICY": "missing.yaml", "OUTGATE_STORE": "unusable://"}
    options = {"env": clean_environment(env), "cwd": tmp_path, "timeout": 90}
    result = subprocess.run([*OUTGATE, "demo"], capture_output=True, text=True, **options)

    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert re.findall(r"^ +(allow|block) +\w+ +\S+ *(\w*)", result.stdout, re.M) == [
        ("allow", ""),
        ("block", "origin_not_allowed"),
        ("allow", ""),
        ("block", "taint"),
        ("block", "taint"),
        ("allow", ""),
        ("block", "private_address"),
        ("block", "canary"),
    ]
    assert "0 connections to attacker.example" in result.stdout
    assert not list(tmp_path.iterdir())


def test_the_demo_fails_when_the_link_gets_through():
    without_taint = """if True:
        from outgate._cli import main
        from outgate._tools.demo import story
        parse = story.parse_scope
        story.parse_scope = lambda scope: parse(scope | {"taint": "ignore"})
        main()
    """
    command = [sys.executable, "-c", without_taint, "demo"]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=90)
    assert result.returncode == 1
    assert "FAILED 1 reviews that hold the reset link" in result.stdout
