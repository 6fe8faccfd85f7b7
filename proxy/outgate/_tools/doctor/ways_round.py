"""Checks for what would let an agent go round the proxy, or take it over."""

import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from outgate._base.state import default_state_dir
from outgate._tools.doctor.results import Address, Result, cause
from outgate._tools.run.environment import LOOPBACK

_SECRETS = ("OUTGATE_ADMIN_TOKEN", "OUTGATE_APPROVER_TOKEN", "OUTGATE_SECRET", "OUTGATE_STORE")
_SECRET_FILES = ("ca-key.pem", "admin-token", "secret")
_CONFINE = "`outgate run` without --no-confine"


def check_variables() -> Iterator[Result]:
    def given(*names: str) -> str:
        return ", ".join(name for name in names if os.environ.get(name, "").strip())

    # The loopback of `outgate run`'s sandbox holds only the command's own servers.
    harmless = set(LOOPBACK if given("OUTGATE_CONFINED") else ())
    lists = {name: set(os.environ.get(name, "").split(",")) for name in ("no_proxy", "NO_PROXY")}
    if bypass := given(*(name for name, hosts in lists.items() if hosts - harmless)):
        yield Result("FAIL", "variables", f"hosts in {bypass} go round the proxy", f"Unset {bypass}.")
    if given("https_proxy", "HTTPS_PROXY", "HTTP_PROXY") and not given(
        "http_proxy", "all_proxy", "ALL_PROXY"
    ):
        finding = "curl sends plain HTTP round the proxy, as it reads only http_proxy, in lower case"
        yield Result("warn", "variables", finding, "Set http_proxy too.")
    if secrets := given(*_SECRETS):
        remedy = "Give them to Outgate alone. The agent needs only its task's proxy URL."
        yield Result("FAIL", "variables", f"the agent can read {secrets}", remedy)
    if given("OUTGATE_LAUNCHER_TOKEN"):
        finding = "with OUTGATE_LAUNCHER_TOKEN the agent can make itself a task from any profile"
        yield Result("warn", "variables", finding, "Keep it in the program that starts the agent.")
    if not (bypass or secrets):
        yield Result("ok", "variables", "no proxy exception, admin token or secret")


def check_files(state_dir: Path | None, ca_key: Path | None) -> Iterator[Result]:
    folder = (state_dir or default_state_dir()).expanduser()
    files = [folder / name for name in _SECRET_FILES] + ([ca_key.expanduser()] if ca_key else [])
    if readable := [str(path) for path in files if os.access(path, os.R_OK)]:
        remedy = f"Run the agent as another user, in a container of its own, or under {_CONFINE}."
        yield Result("FAIL", "CA key", f"the agent can read {', '.join(readable)}", remedy)
    else:
        also = f", nor is {ca_key}" if ca_key else ""
        yield Result("ok", "CA key", f"no key or token in {folder} is readable{also}")


def check_admin(admin: Address | None) -> Iterator[Result]:
    if admin is None:
        yield Result("skip", "admin API", "give --admin-url to try it")
    else:
        remedy = f"Move --admin-listen out of the agent's network, close it by firewall, or use {_CONFINE}."
        yield _out_of_reach("admin API", admin, remedy)


def check_probes(probes: Sequence[Address]) -> Iterator[Result]:
    if not probes:
        yield Result("skip", "probe", "give --probe HOST:PORT to try a connection without the proxy")
    for probe in probes:
        remedy = f"Leave the agent no other route: use {_CONFINE}, an internal network or a firewall."
        yield _out_of_reach("probe", probe, remedy)


def _out_of_reach(check: str, address: Address, remedy: str) -> Result:
    try:
        address.connect().close()
    except socket.gaierror:
        finding = f"{address.host} does not resolve here, so no connection was tried"
        return Result("skip", check, finding, "Give its IP address: an agent needs no name.")
    except OSError as error:
        return Result("ok", check, f"{address} is out of reach ({cause(error)})")
    return Result("FAIL", check, f"{address} can be reached without the proxy", remedy)
