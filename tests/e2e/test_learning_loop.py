"""Record, learn, enforce, repeat: on a proxy that has nothing but the file that `outgate learn` wrote."""

import shutil

import yaml

from tests.support import reason
from tests.support.har import command

pytest_plugins = ["tests.support.apps"]

DECOY = "vq7zkw3mxr9jtb5hpd2n"


def test_the_written_policy_runs_the_workflow_and_learning_again_changes_nothing(
    serve, chromium, lab, dokuwiki, tmp_path
):
    desk, model, evil = (lab.site(f"{name}.example") for name in ("desk", "model", "evil"))
    desk.route(
        "/", '<form method="post" action="/tickets"><textarea name="text"></textarea><button>Go</button>'
    )
    recording = serve(
        {
            "deny": {"origins": ["paste.example"]},
            "canaries": [{"name": "decoy", "value": DECOY}],
            "credentials": {"wiki": {"origin": dokuwiki.origin, "value": dokuwiki.password, "fields": ["p"]}},
        }
    )
    browser = chromium(recording)

    def work(task):
        page = task.page(browser)
        dokuwiki.log_in(page, task.created["placeholders"]["wiki"])
        assert dokuwiki.is_logged_in(page)
        dokuwiki.show(page, "handbook")
        text = page.locator(".page p").first.inner_text()
        assert task.post(model.url("/v1/messages"), json={"page": text}).is_success
        page.goto(desk.url("/"))
        page.fill("textarea", text)
        with page.expect_navigation() as sent:
            page.click("button")
        assert sent.value.ok
        page.close()

    def learn(proxy, task, policy, output):
        """From the audit log, which does not hold the task's scope."""
        arguments = ["--task", task.id, "--policy", policy, "--output", output, proxy.state_dir]
        return command("learn", *arguments).stderr, yaml.safe_load(output.read_text())

    trial = recording.task(enforce=False, credentials=["wiki"], unscanned=[model.origin])
    work(trial)
    recording.stop()
    said, first = learn(recording, trial, recording.policy_path, tmp_path / "first.yaml")
    assert said == "" and first["profiles"]["learned"] == {
        "origins": [desk.origin, dokuwiki.origin],
        "unscanned": [model.origin],
        "flows": [
            {
                "from": dokuwiki.origin,
                "to": {"origin": desk.origin, "methods": ["POST"], "paths": ["/tickets"]},
            }
        ],
        "credentials": ["wiki"],
    }

    # The copied state keeps the CA that the browser trusts.
    state = shutil.copytree(recording.state_dir, tmp_path / "state")
    enforcing = serve((tmp_path / "first.yaml").read_text(), state_dir=state)
    task = enforcing.task(profile="learned")
    work(task)
    assert {event["decision"] for event in task.events()} == {"allow"}
    assert learn(enforcing, task, tmp_path / "first.yaml", tmp_path / "second.yaml") == ("", first)
    assert reason(task.get(evil.url("/"))) == "origin_not_allowed" and not evil.connections
    assert reason(task.get("https://paste.example/")) == "denied_by_policy"
    assert reason(task.get(desk.url(f"/?{DECOY}"))) == "canary"
