"""outgate run --allow example.com -- python with_browser_use.py https://example.com/"""

import asyncio
import os
import sys
from urllib.parse import urlsplit

# browser-use talks to its browser over loopback. The browser's `bypass` below outranks this exception.
os.environ["no_proxy"] = "127.0.0.1,localhost"
os.environ |= {"ANONYMIZED_TELEMETRY": "false", "BROWSER_USE_VERSION_CHECK": "false"}

from browser_use import BrowserProfile, BrowserSession
from browser_use.browser.profile import ProxySettings

proxy = urlsplit(os.environ["HTTPS_PROXY"])
profile = BrowserProfile(
    executable_path=os.environ.get("CHROMIUM", "/usr/bin/chromium"),
    headless=True,
    enable_default_extensions=False,  # they are downloaded at the first start
    proxy=ProxySettings(
        server=f"http://{proxy.netloc.rpartition('@')[2]}",
        username=proxy.username,
        password=proxy.password,
        bypass="<-loopback>",
    ),
    args=[
        f"--ignore-certificate-errors-spki-list={os.environ['OUTGATE_CA_SPKI']}",
        "--webrtc-ip-handling-policy=disable_non_proxied_udp",
        "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
        "--disable-quic",
        "--autofill-server-url=http://127.0.0.1:1/",  # no look-up at Google for each form
    ],
)


async def main() -> None:
    # With a model: Agent(task=..., llm=..., browser_session=session).
    session = BrowserSession(browser_profile=profile)
    await session.start()
    try:
        await session.navigate_to(sys.argv[1])
        page = await session.must_get_current_page()
        print(await page.evaluate("() => document.body.innerText"))
    finally:
        await session.kill()


asyncio.run(main())
