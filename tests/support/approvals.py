"""The person on call, played through the admin API."""

import threading
from concurrent.futures import Future

from tests.support.lifetime import defer
from tests.support.waiting import eventually

_HELD = "held request"


def pending(task):
    listed = task.proxy.admin.get("/v1/approvals").raise_for_status().json()["approvals"]
    return [approval for approval in listed if approval["task"] == task.id]


def prompt(task):
    """Wait for the task's one pending approval."""
    [approval] = eventually(lambda: pending(task), what=task.events)
    return approval


def answer(task, approval, decision="approve"):
    return task.proxy.admin.post(f"/v1/approvals/{approval['id']}", json={"decision": decision})


def in_background(call, *arguments, **options):
    """A future for a call that will be held."""
    future = Future()

    def run():
        try:
            future.set_result(call(*arguments, **options))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name=_HELD).start()
    return future


def close_unless_held(client):
    """A thread that waits in TLS on a closed socket later reads from whichever socket gets its number."""
    if not any(thread.name == _HELD for thread in threading.enumerate()):
        client.close()


def on_call(task, decide=lambda approval: "approve"):
    """Answers every prompt of the task until the test ends. Returns the list of those it was shown."""
    seen, done = [], threading.Event()

    def serve():
        while not done.wait(0.1):
            for approval in pending(task):
                seen.append(approval)
                answer(task, approval, decide(approval))

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    defer(lambda: (done.set(), thread.join()))
    return seen
