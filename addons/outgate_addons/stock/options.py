"""The options of mitmproxy's under which traffic could go unchecked."""

from typing import Any

from mitmproxy.optmanager import OptManager

FORCED: dict[str, Any] = {
    "connection_strategy": "lazy",
    "rawtcp": False,
    "upstream_cert": False,
    "http3": False,
}
"""These are on by default, so Outgate sets them by itself."""

_MUST_BE_UNSET = {
    "ignore_hosts": "those hosts would pass unchecked",
    "allow_hosts": "all other hosts would pass unchecked",
    "tcp_hosts": "raw TCP cannot be checked",
    "udp_hosts": "raw UDP cannot be checked",
    "stream_large_bodies": "a body would be sent before its scan",
    "ssl_insecure": "anybody could pass for an allowed origin. Use network.upstream_ca",
    "client_replay": "replayed requests belong to no task",
    "proxyauth": "the proxy login names the task",
    "upstream_auth": "it is for a mode that Outgate does not run in. Use network.parent_proxy",
    "stickycookie": "one task would get another's cookies",
    "stickyauth": "one task would get another's login",
}


def problem_with(options: OptManager) -> str | None:
    for name, why in _MUST_BE_UNSET.items():
        if getattr(options, name):
            return f"Outgate does not run with the option {name}: {why}."
    if [mode.partition("@")[0] for mode in options.mode] != ["regular"]:
        return "Outgate runs in one mode, regular. For a parent proxy, use network.parent_proxy."
    for name, value in (FORCED | {"validate_inbound_headers": True}).items():
        if getattr(options, name) != value:
            return f"Outgate needs {name}={str(value).lower()}, or traffic could go unchecked."
    return None
