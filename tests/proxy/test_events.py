import asyncio
import io
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outgate._base import printer
from outgate._events.encoding import encode
from outgate._events.metrics import Metrics
from outgate_policies.model.verdict import Finding, Reason
from tests.proxy.sink import CANARY, allowed, leak, sink, value
from tests.support import needs
from tests.support.programs import ROOT

TAINT = Finding("taint", Reason.TAINT, "body", "plain")


def series(metrics):
    return {line.rpartition(b" ")[0] for line in metrics.render().splitlines() if line.startswith(b"outgate")}


def test_every_series_is_there_at_zero_from_the_start():
    metrics = Metrics()
    before = series(metrics)
    assert all(
        line.endswith(b" 0.0") for line in metrics.render().splitlines() if line.startswith(b"outgate")
    )
    for decision in ("allow", "alert", "block", "error"):
        for reason in Reason:
            metrics.count(allowed(decision=decision, reason=reason, findings=(CANARY, TAINT)))
    metrics.policy_reloaded(False)
    assert series(metrics) == before
    assert value(metrics, "outgate_policy_reloads_total", result="failure") == 1
    assert value(metrics, "outgate_policy_reload_failing") == 1
    metrics.policy_reloaded(True)
    assert value(metrics, "outgate_policy_reload_failing") == 0


def test_promtool_accepts_the_metrics():
    checked = subprocess.run(
        [needs("promtool"), "check", "metrics"], input=Metrics().render(), capture_output=True
    )
    assert checked.returncode == 0, checked.stderr


def test_an_event_with_many_findings_is_one_leak():
    metrics = Metrics()
    metrics.count(leak(findings=(CANARY, CANARY, TAINT, TAINT)))
    metrics.count(leak(type="websocket"))
    metrics.count(leak(reason=Reason.AUTH_REQUIRED, task=None))
    assert value(metrics, "outgate_canary_leaks_total") == 3
    assert value(metrics, "outgate_taint_findings_total", decision="block") == 1


def test_requests_and_refused_messages_count_as_requests():
    metrics = Metrics()
    for kind in ("request", "websocket", "action", "admin", "approval", "limit"):
        metrics.count(allowed(type=kind))
        metrics.count(leak(type=kind))
    assert value(metrics, "outgate_requests_total", decision="allow", reason="none") == 1
    assert value(metrics, "outgate_requests_total", decision="block", reason="canary") == 2


def test_an_event_reaches_every_output_and_is_in_the_audit_log_on_return(tmp_path):
    out, seen, event = io.BytesIO(), [], leak()

    async def scenario():
        async with sink(tmp_path, out=out) as made:
            made.events.subscribe(seen.append)
            await made.emit(event)
            (logged,) = next((tmp_path / "audit").iterdir()).read_bytes().splitlines()
            return json.loads(logged), await made.store.events("t1", 0, 10)

    logged, [(_, stored)] = asyncio.run(scenario())
    assert logged.pop("chain")["seq"] == 1
    assert logged == json.loads(stored) == json.loads(out.getvalue()) == event.to_json()
    assert seen == [event]


@pytest.mark.parametrize(
    "text", ["\x1b[2J", "a\r\nb", "\x7f", "\x9b31m", "\u202eexe", "\u2028", "é😀", '"\\']
)
def test_hostile_text_is_printed_as_plain_ascii_and_reads_back_the_same(text):
    line = encode({"path": text}).decode("ascii")
    assert line.isprintable()
    assert json.loads(line) == {"path": text}


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\ud800\udfff\\")))
def test_any_text_gives_a_line_that_strict_parsers_read(text):
    line = encode({"path": text}).decode("ascii")
    assert line.isprintable()
    assert len(json.loads(line)["path"].encode().decode()) == len(text)


@pytest.mark.parametrize("reader", ["stuck", "stuck, non-blocking", "gone"])
def test_a_standard_output_that_takes_nothing_loses_only_its_own_lines(tmp_path, monkeypatch, reader):
    monkeypatch.setattr(printer, "BACKLOG_BYTES", 50_000)
    reading, writing = os.pipe()
    os.set_blocking(writing, "non-blocking" not in reader)
    source = os.fdopen(reading, "rb")
    if reader == "gone":
        source.close()

    async def scenario():
        with os.fdopen(writing, "wb") as out:
            async with sink(tmp_path, out=out) as made:
                for _ in range(3000):
                    await made.emit(allowed())
                assert made.events.healthy()
                printed = asyncio.create_task(asyncio.to_thread(bytes if source.closed else source.read))
        return (await printed).splitlines(), value(
            made.metrics, "outgate_events_dropped_total", output="stdout"
        )

    printed, dropped = asyncio.run(scenario())
    source.close()
    assert dropped > 2000 and len(printed) + dropped == 3000
    assert all(json.loads(line)["task"] == "t1" for line in printed)
    assert next((tmp_path / "audit").iterdir()).read_bytes().count(b"\n") == 3000


def test_the_process_exits_cleanly_while_nothing_reads_its_output(tmp_path):
    script = """
import asyncio, pathlib, sys
from tests.proxy.sink import allowed, sink
async def main():
    async with sink(pathlib.Path(sys.argv[1]), out=sys.stdout.buffer) as made:
        for _ in range(1000):
            await made.emit(allowed())
asyncio.run(main())
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE, cwd=ROOT
    ) as process:
        assert process.wait(60) == 0
