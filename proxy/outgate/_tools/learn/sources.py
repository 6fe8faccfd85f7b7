"""Events from wherever a run left them: a log, standard input, the admin API or a HAR file."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from outgate._base.errors import UsageError
from outgate._client.calls import OutgateError
from outgate._tools.har import read_har
from outgate._tools.har.archive import Broken, read_unpacked
from outgate._tools.har.entries import Entry
from outgate._tools.replay.player import Player, every_origin
from outgate_policies.leaks import CanarySet
from outgate_policies.model.addresses import Grant
from outgate_policies.model.origins import Address
from outgate_policies.model.rules import is_listed_suffix
from outgate_policies.model.scope import Scope
from outgate_policies.policy import Policy

_HAR = re.compile(r'\s*\{\s*"log"\s*:\s*\{')
_OCSF = re.compile(r'\{"class_uid":')
# An object or a list starts a line, perhaps after a prefix from `docker compose logs` or journalctl.
_OBJECT = re.compile(r'^[^{\n]*?(?=\[?\{\s*")', re.MULTILINE)


class Found(BaseModel):
    kind: str
    name: str | None = None
    source: str | None = None
    blocks: bool = True
    match: str | None = None
    field: str | None = None


class Seen(BaseModel):
    """What `learn` uses of an event."""

    type: str
    decision: str
    reason: str = "none"
    task: str | None = None
    method: str | None = None
    origin: str | None = None
    path: str | None = None
    address: str | None = None
    detail: str | None = None
    findings: list[Found] = []
    subresource: bool = False
    websocket: bool = False
    service_worker: bool = False
    unscanned: bool = False
    also: list[str] = []
    flows: list[str] = []
    credentials: list[str] = []


def read_source(
    name: str, policy: Policy, scope: Scope, task: str | None, warn: Callable[[str], None]
) -> Iterator[Seen]:
    """A file, a folder of logs, or `-`. `task` chooses among events. A HAR file is played in `scope`."""
    path = Path(name)
    try:
        if name == "-":
            data = read_unpacked(sys.stdin.buffer)
        elif path.is_dir():
            if not (logs := sorted([*path.glob("*.jsonl"), *path.glob("audit/*.jsonl")])):
                raise Broken("the folder holds no audit log: name the state folder, or a file")
            for log in logs:
                yield from read_source(str(log), policy, scope, task, warn)
            return
        else:
            with path.open("rb") as file:
                data = read_unpacked(file)
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}") from None
    except Broken as error:
        raise UsageError(f"{name}: {error}") from None
    text = data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n").replace("\r", "\n")
    if _OCSF.search(text, 0, 1 << 16):
        raise UsageError(f"{name}: these events are in OCSF: give the audit log's folder, or --task ID")
    if ".har" in map(str.lower, path.suffixes[-2:]) or data.startswith(b"PK") or _HAR.match(text):
        yield from _from_har(path, data, policy, scope)
    else:
        yield from (seen for seen in _from_log(text, name, warn) if task in (None, seen.task))


def scope_of(call: Callable[..., Any], task: str) -> dict[str, Any] | None:
    """None once the task has ended. Its events outlast it."""
    try:
        return dict(call("GET", f"/v1/tasks/{quote(task, safe='')}")["scope"])
    except OutgateError as error:
        if error.status != 404:
            raise
        return None


def from_api(call: Callable[..., Any], task: str) -> Iterator[Seen]:
    query = {"task": task}
    while (page := call("GET", "/v1/events", params=query))["events"]:
        yield from map(Seen.model_validate, page["events"])
        query["after"] = page["next"]


def _from_log(text: str, name: str, warn: Callable[[str], None]) -> Iterator[Seen]:
    decoder, position, damaged = json.JSONDecoder(), 0, []
    while found := _OBJECT.search(text, position):
        # One line first: an error counts the lines before it, which over a whole log would be slow.
        start, end = found.end(), text.find("\n", found.end())
        line = text[start:] if end < 0 else text[start:end]
        position = start + len(line)
        try:
            if line.strip() == "{":
                document, position = decoder.raw_decode(text, start)
            else:
                document = decoder.raw_decode(line)[0]
            events = document if isinstance(document, list) else document.get("events", [document])
            yield from map(Seen.model_validate, events)
        except (ValueError, ValidationError, TypeError, RecursionError):
            damaged.append(start)
    if damaged:
        first = text.count("\n", 0, damaged[0]) + 1
        warn(f"{name}: skipped what is not a whole event at line {first} ({len(damaged)} in all)")


def _from_har(path: Path, data: bytes, policy: Policy, scope: Scope) -> Iterator[Seen]:
    entries = read_har(path, data)
    scope = replace(scope, origins=every_origin(entries), enforce=False)
    # The run did reach these, though no policy opened them. The survey weighs whether it should have.
    reached = {
        (origin, address)
        for entry in entries
        if (origin := entry.request.origin) and (address := _address(entry))
    }
    grants = (
        Grant((origin.host,), endpoints=frozenset({(address, origin.port)}))
        for origin, address in reached
        if origin.address
    )
    policy = replace(policy, allow_private=(*policy.allow_private, *grants))
    for outcome in Player(policy, scope, CanarySet(policy.canaries), path.name).play(entries):
        seen, request = Seen.model_validate(outcome.event.to_json()), outcome.entry.request
        # An asset takes no body, whatever the method.
        seen.subresource = seen.subresource and not request.body
        seen.address = str(_address(outcome.entry) or "")
        yield seen


def _address(entry: Entry) -> Address | None:
    address, origin = entry.address, entry.request.origin
    if address is None or origin is None or entry.response is None:
        return None
    # A public name that answered on loopback was recorded through a proxy.
    if address.is_loopback and is_listed_suffix(origin.host.rpartition(".")[2]):
        return None
    return origin.address or address
