"""Tells sites that an agent is calling, and keeps it away from their sign-out links.

outgate serve -s examples/addons/tag_requests.py --set agent_name=acme-shopper
"""

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader


def load(loader: Loader) -> None:
    loader.add_option("agent_name", str, "agent", "What sites are told in the X-Agent header.")


def request(flow: http.HTTPFlow) -> None:
    flow.request.headers["X-Agent"] = ctx.options.agent_name
    if "logout" in flow.request.path_components:
        flow.response = http.Response.make(403, "This agent stays signed in.")
