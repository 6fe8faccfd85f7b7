"""The console as a browser would call it, and in a real one."""

import ssl

import httpx

from tests.support import defer

APPROVER = "approver-" + "k4" * 12
LAUNCHER = "launcher-" + "j7" * 12
TOKENS = {"OUTGATE_APPROVER_TOKEN": APPROVER, "OUTGATE_LAUNCHER_TOKEN": LAUNCHER}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def visitor(proxy):
    client = httpx.Client(
        base_url=proxy.admin_url,
        headers={"Origin": proxy.admin_url},
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        timeout=30,
        trust_env=False,
    )
    defer(client.close)
    return client


def signed_in(proxy, token=None):
    """A client whose relative addresses start at the session's home."""
    client = visitor(proxy)
    answer = client.post("/console/", data={"token": token or proxy.admin_token})
    assert answer.status_code == 303, answer.text
    client.base_url = proxy.admin_url + answer.headers["location"]
    return client


def new_page(browser, **options):
    """The test fails if the page throws, or breaks its CSP."""
    context, faults = browser.new_context(**options), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def close():
        context.close()
        # That one is broken by whoever frames the console, not by the console.
        assert not [fault for fault in faults if "frame-ancestors" not in str(fault)], faults

    defer(close)
    return context.new_page()


def open_console(browser, proxy, **options):
    page = new_page(browser, **options)
    page.goto(proxy.admin_url)
    page.get_by_label("token").fill(proxy.admin_token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Waiting for you").wait_for()
    return page


def card_of(page, approval):
    card = page.locator(f"#approval-{approval['id']}")
    card.wait_for()
    return card
