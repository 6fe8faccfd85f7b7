import json

import pytest
from typer.testing import CliRunner

from outgate._base.errors import UsageError
from outgate._cli import build_app
from tests.support import free_port, run_outgate


@pytest.fixture
def task(proxy):
    def task(*arguments, status=0, **options):
        env = {"OUTGATE_ADMIN_URL": proxy.admin_url, "OUTGATE_ADMIN_TOKEN": proxy.admin_token}
        app = build_app("task")
        result = CliRunner().invoke(app, ["task", *arguments], env=env, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result.output

    return task


def test_a_tasks_whole_life(task):
    made = json.loads(task("create", "--allow", "shop.example", "--set", "downloads=true", "--json"))
    assert made["scope"]["downloads"] is True and made["token"] in made["proxy_url"]
    task("update", made["id"], "--file", "-", "--ttl", "99", input="\ufefforigins:\r\n  - mail.example\r\n")
    shown = task("show", made["id"])
    assert 'origins: ["mail.example"]' in shown and "ttl_seconds: 99" in shown and "downloads: true" in shown
    assert any(made["id"] in line and "mail.example" in line for line in task("list").splitlines())
    assert task("reset", made["id"]) == f"Reset {made['id']}.\n"
    assert task("revoke", made["id"]) == f"Revoked {made['id']}.\n"
    assert "no live task" in task("show", made["id"], status=1)


def test_a_bad_scope_names_its_key(task):
    assert "origins[0]" in task("create", "--allow", "https://shop.example/path", status=2)
    assert "did you mean `taint`" in task("create", "--set", "tant=alert", status=2)
    for arguments, message in [
        ((), "--allow"),
        (("--set", "taint"), "KEY=VALUE"),
        (("--set", "origins=[a"), "--set origins"),
        (("--file", "absent.yaml"), "No such file"),
    ]:
        with pytest.raises(UsageError, match=message):
            task("create", *arguments)


def test_the_token_comes_from_the_state_folder_and_proxy_variables_are_ignored(serve):
    proxy = serve(env={"OUTGATE_ADMIN_TOKEN": None})
    flags = ["--admin-url", proxy.admin_url, "--state-dir", proxy.state_dir]
    env = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), f"http://127.0.0.1:{free_port()}")
    made = run_outgate("task", "create", "--allow", "shop.example", *flags, env=env)
    assert made.returncode == 0 and "proxy_url: http://" in made.stdout, made.stderr
    proxy.stop()
    silent = run_outgate("task", "list", *flags)
    assert silent.returncode == 1 and "Start `outgate serve`" in silent.stderr
    assert "Traceback" not in silent.stderr
