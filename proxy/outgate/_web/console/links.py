"""Where a link from an alert leads, by way of signing in. It names an id, so it can lead nowhere else."""

import re
from collections.abc import Mapping

from starlette.requests import Request

_PAGES = {"approval": "approvals/{}", "event": "decisions?event={}"}
_ID = re.compile("[0-9a-f][0-9a-f-]{0,63}")


def wanted_in(fields: Mapping[str, str]) -> dict[str, str]:
    return {name: fields[name] for name in _PAGES if _ID.fullmatch(fields.get(name, ""))}


def wanted_by(route: str, request: Request) -> dict[str, str]:
    """For a link that was followed into a session that has ended."""
    is_approval = route == "approvals/{id}"
    return wanted_in({"approval": request.path_params["id"]} if is_approval else request.query_params)


def page_for(wanted: Mapping[str, str]) -> str:
    """Below the session's home."""
    return next((_PAGES[name].format(value) for name, value in wanted.items()), "")
