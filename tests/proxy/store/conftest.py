import pytest
import redis

from outgate._base.state import StateDir
from outgate._store import open_store
from outgate._tasks import TaskRegistry
from outgate_policies.policy import Policy
from tests.support.servers import start_redis


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    return start_redis(tmp_path_factory.mktemp("redis"))[0]


@pytest.fixture
def server(redis_server):
    """An empty Redis, seen from outside."""
    with redis.Redis.from_url(redis_server) as client:
        client.flushall()
        client.url = redis_server
        yield client


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request):
    return request.getfixturevalue("server").url if request.param == "redis" else None


class Processes:
    """Opens stores and registries as separate processes would, and closes them."""

    def __init__(self, folder):
        self.folder, self._open = folder, []

    def state(self, name="one", secret=b"s" * 32):
        (self.folder / name).mkdir(exist_ok=True)
        return StateDir(self.folder / name, secret, "admin-token-of-the-tests", None)

    async def store(self, url=None, name="one", secret=b"s" * 32, ca="ca"):
        self._open.append(store := await open_store(url, self.state(name, secret), ca))
        return store

    async def registry(self, url=None, policy=None, name="one"):
        store = await self.store(url, name)
        registry = TaskRegistry(store, self.state(name), policy or Policy(), {})
        self._open.append(registry)
        await registry.start()
        return registry

    async def stop(self):
        while self._open:
            await self._open.pop().close()


@pytest.fixture
async def processes(tmp_path):
    yield (processes := Processes(tmp_path))
    await processes.stop()


@pytest.fixture
async def store(processes, store_url):
    return await processes.store(store_url)
