"""The real event sink on a real store, without a proxy around it."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from outgate._base.state import StateDir
from outgate._events.metrics import Metrics
from outgate._events.sink import Events
from outgate._store import open_store
from outgate_policies.model.events import Event
from outgate_policies.model.verdict import Finding, Reason
from outgate_policies.policy import Policy

CANARY = Finding("canary", Reason.CANARY, "query", "plain", name="decoy")


def allowed(**fields):
    return replace(Event("request", "t1", "allow", Reason.NONE, "GET", "https://shop.example", "/"), **fields)


def leak(**fields):
    return allowed(**{"decision": "block", "reason": Reason.CANARY, "findings": (CANARY,), **fields})


def value(metrics, name, **labels):
    families = text_string_to_metric_families(metrics.render().decode())
    (found,) = [s.value for f in families for s in f.samples if (s.name, s.labels) == (name, labels)]
    return found


@asynccontextmanager
async def sink(folder, *, out=None, store_url=None, **policy):
    """Set `.policy` on the result to reload."""
    state = StateDir.open(folder)
    made = SimpleNamespace(policy=Policy(**policy), metrics=Metrics())
    made.store = await open_store(store_url, state, "fingerprint")
    made.events = Events(state, made.store, made.metrics, lambda: made.policy, out)
    made.emit = made.events.emit
    await made.events.start()
    try:
        yield made
    finally:
        await made.events.close()
        await made.store.close()
        state.close()


async def until(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)
