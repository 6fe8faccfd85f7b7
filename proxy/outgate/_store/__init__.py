"""Opening the store that `--store` names."""

from outgate._base.errors import UsageError
from outgate._base.state import StateDir
from outgate._store.base import TASKS, Document, Store
from outgate._store.sqlite import SqliteStore
from outgate_addons.ports import Unavailable

__all__ = ["Document", "Store", "open_store"]

FILE_NAME = "store.sqlite3"


async def open_store(url: str | None, state: StateDir, ca_fingerprint: str) -> Store:
    """SQLite in the state folder, or with a URL the store that replicas share. Raises UsageError."""
    secret_check = state.key("store-identity").hex()
    if url:
        return await _open_shared(url, secret_check, ca_fingerprint)
    path = state.path / FILE_NAME
    store = None
    try:
        store = await SqliteStore.open(path)
        await _check_secret(store, secret_check.encode())
    except (Unavailable, UsageError) as error:
        if store:
            await store.close()
        remedy = (
            ". Free it if it is locked or the disk is full. If it is damaged, restore it, or remove it "
            "with its -wal and -shm files to start with no tasks."
        )
        raise UsageError(f"{path}: {error}{remedy if isinstance(error, Unavailable) else ''}") from None
    return store


async def _check_secret(store: Store, secret_check: bytes) -> None:
    stored = await store.get("store", "secret")
    if stored and stored.value == secret_check:
        return
    if stored and await store.documents(TASKS):
        raise UsageError(
            "its tasks were stored under another secret. Set OUTGATE_SECRET to the earlier value, "
            "or remove this file with its -wal and -shm files to start with no tasks."
        )
    await store.put("store", "secret", secret_check, replaces=stored.version if stored else None)


async def _open_shared(url: str, secret_check: str, ca_fingerprint: str) -> Store:
    try:
        from outgate._store.redis import RedisStore
    except ModuleNotFoundError:
        raise UsageError(
            "--store needs the redis extra. In Outgate's checkout: pip install '.[redis]'"
        ) from None
    return await RedisStore.open(url, secret_check, ca_fingerprint)
