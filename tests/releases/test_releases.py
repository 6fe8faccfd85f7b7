"""What each release stored opens whole in this one."""

import json
import re
import tarfile
from pathlib import Path

import pytest
import redis

from tests.support import eventually, reason, run_outgate
from tests.support.programs import ROOT
from tests.support.servers import start_redis
from tests.support.watching import REWORDED

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))


def test_every_release_has_left_its_state_folder():
    versions = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    wanted = {f"{version}{store}.tar.gz" for version in versions for store in ("", "-redis")}
    assert wanted and wanted <= {archive.name for archive in ARCHIVES}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_a_release_s_state_folder_opens_whole(archive, tmp_path, serve, lab):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    facts, state = json.loads((tmp_path / "facts.json").read_text()), tmp_path / "state"
    ca, shop = (state / "ca.pem").read_bytes(), lab.site("shop.example")

    store = start_redis(tmp_path)[0] if "redis" in facts else None
    for command in facts.get("redis", ()):
        redis.Redis.from_url(store).execute_command(*map(bytes.fromhex, command))

    proxy = serve(facts["policy"], state_dir=state, store=store)
    # This Redis is not the one that was recorded, so Outgate first waits as after a failover.
    eventually(lambda: proxy.admin.get("/readyz").is_success)
    reader, frozen, revoked = (proxy.login(task["id"], task["token"]) for task in facts["tasks"].values())

    assert proxy.ca_path.read_bytes() == ca
    assert [event["id"] for event in proxy.events()][: len(facts["events"])] == facts["events"]
    shown = proxy.admin.get(f"/v1/tasks/{reader.id}").json()
    assert shown["placeholders"] == facts["tasks"]["reader"]["placeholders"]
    for task in (reader, frozen):
        task.update(origins=[shop.origin])
    for text in (facts["letter"], facts["code"]):
        assert reason(reader.post(shop.url("/"), data={"text": text})) == "taint"
        assert reader.event(reason="taint")["findings"][0]["source"] == facts["source"]
    assert reason(reader.post(shop.url("/"), data={"text": REWORDED})) == "taint"
    assert reason(frozen.get(shop.url("/"))) == "task_frozen"
    assert revoked.get("http://shop.example/").status_code == 407
    assert not shop.requests
    assert reader.post(shop.url("/"), data={"text": facts["own_text"]}).text == "ok"
    assert reason(reader.get(shop.url(f"/?piece={facts['canary'][8:16]}"))) == "canary"
    assert len(shop.requests) == 1
    assert proxy.stop() == 0
    assert run_outgate("audit", "verify", "--state-dir", state).returncode == 0
