"""One attempt to deliver a webhook."""

import asyncio
import base64
import functools
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import certifi

from outgate._events.alerts.messages import signature
from outgate_policies.policy import Webhook

ATTEMPT_SECONDS = 10
LONGEST_REST_SECONDS = 3600
_USUAL_REST: dict[int, float] = {HTTPStatus.TOO_MANY_REQUESTS: 30, HTTPStatus.GONE: LONGEST_REST_SECONDS}


class Failure(NamedTuple):
    why: str
    """Never holds the URL."""
    rest: float = 0
    """For how many seconds the receiver wants no alert at all."""


async def send(hook: Webhook, message_id: str, content: bytes, extra_ca: Path | None) -> Failure | None:
    """None once the receiver has it."""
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
        return Failure(f"no answer in {ATTEMPT_SECONDS} seconds")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Failure("its certificate is not trusted; name its CA in network.upstream_ca")
        return Failure(type(error).__name__)
    if response.is_success:
        return None
    rest = _seconds(response.headers.get("retry-after", "")) or _USUAL_REST.get(response.status_code, 0)
    return Failure(f"status {response.status_code}", min(rest, LONGEST_REST_SECONDS))


def _seconds(retry_after: str) -> float:
    """0 if it is neither a number nor a date to come."""
    try:
        date = parsedate_tz(retry_after)
        return max(mktime_tz(date) - time.time() if date else int(retry_after), 0)
    except (ValueError, OverflowError):
        return 0


@functools.lru_cache(maxsize=1)
def _trust(extra_ca: Path | None, _modified: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certifi.where())
    # Python 3.13's strict mode rejects the CA that stock `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if extra_ca:
        context.load_verify_locations(extra_ca)
    return context
