"""An event in the Open Cybersecurity Schema Framework. Made from the event's JSON, it can show no more."""

from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from outgate_policies.model.origins import origin_of

type Record = dict[str, Any]

SCHEMA_VERSION = "1.5.0"

_HTTP = (4002, "HTTP Activity", 4, "Network Activity")
_API = (6003, "API Activity", 6, "Application Activity")
_BASE = (0, "Base Event", 0, "Uncategorized")
_OTHER = 99
_METHODS = {"CONNECT": 1, "DELETE": 2, "GET": 3, "HEAD": 4, "OPTIONS": 5, "POST": 6, "PUT": 7, "TRACE": 8}
_OPERATIONS = {"create_task": (1, "Create"), "update_task": (3, "Update"), "revoke_task": (4, "Delete")}
_SEVERITIES = {1: "Informational", 2: "Low", 3: "Medium", 4: "High", 5: "Critical"}
# For each decision: the security control's action, its disposition, and the status.
_OUTCOMES = {
    "allow": ((1, "Allowed"), (1, "Allowed"), (1, "Success")),
    "alert": ((1, "Allowed"), (19, "Alert"), (1, "Success")),
    "block": ((2, "Denied"), (2, "Blocked"), (2, "Failure")),
    "error": ((0, "Unknown"), (27, "Error"), (2, "Failure")),
    "pending": ((0, "Unknown"), (14, "Delayed"), (0, "Unknown")),
    "approved": ((1, "Allowed"), (8, "Approved"), (1, "Success")),
    "denied": ((2, "Denied"), (25, "Rejected"), (2, "Failure")),
}
_MAPPED = frozenset({"version", "time", "id", "detail", "address"})


def to_ocsf(event: Record) -> Record:
    kind, reason = event["type"], event["reason"]
    if kind in ("request", "websocket"):
        schema_class, activity, own = _HTTP, *_http_activity(event)
    elif kind in ("admin", "approval", "action"):
        schema_class, activity, own = _API, *_api_activity(event)
    else:
        schema_class, activity, own = _BASE, (_OTHER, kind), {}
    answer = event.get("status") if kind == "approval" else None
    action, disposition, status = _OUTCOMES.get(answer or "") or _OUTCOMES[event["decision"]]
    level = severity_of(event)
    return {
        **dict(zip(("class_uid", "class_name", "category_uid", "category_name"), schema_class, strict=True)),
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": schema_class[0] * 100 + activity[0],
        "time": milliseconds_of(event),
        **_enum("severity", (level, _SEVERITIES[level])),
        **_enum("action", action),
        **_enum("disposition", disposition),
        **_enum("status", status),
        "status_code": reason,
        "is_alert": level >= 4 or event["decision"] == "alert",
        "message": event.get("detail") or f"{kind}: {event['decision']} ({reason})".removesuffix(" (none)"),
        "metadata": {
            "version": SCHEMA_VERSION,
            "uid": event["id"],
            "event_code": kind,
            "profiles": ["security_control"],
            "product": {"name": "Outgate", "vendor_name": "Outgate", "version": own_version()},
            **_given(correlation_uid=event["task"]),
        },
        **own,
        "unmapped": {
            key: value for key, value in event.items() if key not in _MAPPED and value not in (None, [])
        },
    }


def severity_of(event: Record) -> int:
    """From 1, informational, to 5, critical."""
    if any(finding["kind"] == "canary" for finding in event["findings"]):
        return 5
    if event["reason"] == "private_address" or any(each.get("blocks", True) for each in event["findings"]):
        return 4
    if event["reason"] == "auth_required" and event["type"] == "request":
        return 2  # how every browser begins
    return {"allow": 1, "block": 3}.get(event["decision"], 2)


def milliseconds_of(event: Record) -> int:
    return round(datetime.fromisoformat(event["time"]).timestamp() * 1000)


@cache
def own_version() -> str:
    return version("outgate")


def _http_activity(event: Record) -> tuple[tuple[int, str], Record]:
    method = "WebSocket message" if event["type"] == "websocket" else event["method"] or "Other"
    activity = (_METHODS[method], method.title()) if method in _METHODS else (_OTHER, method)
    source = _given(src_endpoint=event["task"] and {"uid": event["task"]})
    return activity, {"http_request": {"uid": event["id"]}} | _destination(event) | source


def _api_activity(event: Record) -> tuple[tuple[int, str], Record]:
    operation = event.get("action") or event["type"]
    who = event.get("actor") or (event["task"] if event["type"] != "admin" else None)
    client = {"ip": event["client"]} if event.get("client") else {"name": who or "Outgate"}
    return _OPERATIONS.get(operation, (_OTHER, operation)), {
        "api": {"operation": operation},
        "actor": {"user": {"name": who}} if who else {"app_name": "Outgate"},
        "src_endpoint": client,
        **_given(resources=event["task"] and [{"type": "task", "uid": event["task"]}]),
        **_destination(event),
    }


def _destination(event: Record) -> Record:
    """Nothing for an origin that is redacted or was cut."""
    if not (origin := origin_of(event["origin"] or "")):
        return {}
    path, method = event["path"], event["method"]
    host = (
        {"ip": str(origin.address)}
        if origin.address
        else {"hostname": origin.host, **_given(ip=event["address"])}
    )
    url = {"url_string": f"{origin}{path if path and path.startswith('/') else ''}", "scheme": origin.scheme}
    url |= {"hostname": origin.host, **_given(port=origin.port, path=path)}
    return {
        "http_request": {"url": url, **_given(http_method=method in _METHODS and method)},
        "dst_endpoint": {**host, "port": origin.port},
    }


def _enum(name: str, member: tuple[int, str]) -> Record:
    return {f"{name}_id": member[0], name: member[1]}


def _given(**fields: Any) -> Record:
    """The schema has no nulls."""
    return {name: value for name, value in fields.items() if value}
