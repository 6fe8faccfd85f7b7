import asyncio
from contextlib import asynccontextmanager

import pytest

from outgate._base.errors import UsageError
from outgate._config import load_policy, watch, watch_policy

CREDENTIAL = "credentials: {a: {origin: a.example, value_file: password}}"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.005)


class Holder:
    def __init__(self, path):
        self.path, self.policy, self.results = path, load_policy(path), []

    async def reload(self):
        try:
            self.policy = load_policy(self.path)
            self.results.append("ok")
        except UsageError:
            self.results.append("failed")

    async def settles_at(self, *results):
        async with asyncio.timeout(20):
            while len(self.results) < len(results):
                await asyncio.sleep(0.005)
        await asyncio.sleep(0.15)
        assert tuple(self.results) == results


@asynccontextmanager
async def watching(path):
    holder = Holder(path)
    task = asyncio.create_task(watch_policy(path, lambda: holder.policy, holder.reload))
    yield holder
    assert not task.done()
    task.cancel()


def play(path, content, story):
    async def main():
        async with watching(path) as holder:
            await story(holder)

    path.write_text(content)
    asyncio.run(main())


def test_a_change_before_the_first_poll_is_loaded_once(tmp_path):
    async def story(holder):
        holder.path.write_text("groups: {a: []}")
        await holder.settles_at("ok")
        assert "a" in holder.policy.groups

    play(tmp_path / "p.yaml", "version: 1", story)


def test_a_rotated_secret_is_picked_up(tmp_path):
    async def story(holder):
        await holder.settles_at()
        (tmp_path / "password").write_text("second\n")
        await holder.settles_at("ok")
        assert holder.policy.credentials["a"].value == "second"

    (tmp_path / "password").write_text("first\n")
    play(tmp_path / "p.yaml", CREDENTIAL, story)


def test_a_config_maps_swapped_link_is_noticed(tmp_path):
    async def story(holder):
        (tmp_path / "new" / "p.yaml").write_text("groups: {b: []}")
        (tmp_path / "..data_tmp").symlink_to("new")
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")
        await holder.settles_at("ok")
        assert list(holder.policy.groups) == ["b"]

    (tmp_path / "old").mkdir()
    (tmp_path / "new").mkdir()
    (tmp_path / "..data").symlink_to("old")
    (tmp_path / "p.yaml").symlink_to("..data/p.yaml")
    play(tmp_path / "p.yaml", "groups: {a: []}", story)


def test_a_file_that_is_empty_or_still_growing_is_not_loaded(tmp_path):
    async def story(holder):
        with holder.path.open("w") as file:
            await holder.settles_at()
            for number in range(30):
                print("groups:" if number == 0 else f"  g{number}: []", file=file, flush=True)
                await asyncio.sleep(0.002)
        await holder.settles_at("ok")
        assert len(holder.policy.groups) == 29

    play(tmp_path / "p.yaml", "version: 1", story)


def test_a_refused_policy_is_reported_once_and_loads_when_its_secret_arrives(tmp_path):
    async def story(holder):
        holder.path.write_text(CREDENTIAL)
        await holder.settles_at("failed")
        (tmp_path / "password").write_text("first")
        await holder.settles_at("failed", "ok")

    play(tmp_path / "p.yaml", "version: 1", story)


def test_a_change_that_a_signal_already_loaded_is_not_loaded_again(tmp_path):
    async def story(holder):
        await holder.settles_at()
        holder.path.write_text("groups: {a: []}")
        await holder.reload()
        await holder.settles_at("ok")

    play(tmp_path / "p.yaml", "version: 1", story)
