"""One attempt to deliver a webhook."""

import asyncio
import base64
import functools
import ssl
import time
from pathlib import Path

import certifi

from outgate._events.alerts.messages import signature
from outgate_policies.policy import Webhook

ATTEMPT_SECONDS = 10


async def send(hook: Webhook, message_id: str, content: bytes, extra_ca: Path | None) -> str | None:
    """None once the receiver has it. Otherwise why not, in words that never hold the URL."""
    # Most proxies never send an alert, and need not pay for this import at start-up.
    import httpx

    now = int(time.time())
    headers = {
        "content-type": "application/json",
        "user-agent": "outgate",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
    }
    if hook.secret:
        headers["webhook-signature"] = signature(hook.secret, message_id, now, content)
    try:
        url = httpx.URL(hook.url)
        if url.userinfo:
            headers["authorization"] = (
                "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            )
        trust = _trust(extra_ca, extra_ca and extra_ca.stat().st_mtime_ns) if url.scheme == "https" else False
        # The bare transport reads no proxy variable, follows no redirect and logs no URL.
        async with (
            asyncio.timeout(ATTEMPT_SECONDS),
            httpx.AsyncHTTPTransport(verify=trust, trust_env=False) as transport,
        ):
            response = await transport.handle_async_request(
                httpx.Request("POST", url, headers=headers, content=content)
            )
            await response.aclose()
    except TimeoutError:
        return f"no answer in {ATTEMPT_SECONDS} seconds"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "its certificate is not trusted; name its CA in network.upstream_ca"
        return type(error).__name__
    return None if response.is_success else f"status {response.status_code}"


@functools.lru_cache(maxsize=1)
def _trust(extra_ca: Path | None, _modified: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certifi.where())
    if extra_ca:
        context.load_verify_locations(extra_ca)
    return context
