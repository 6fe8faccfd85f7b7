"""CDP_URL=ws://... python cdp_browser_use.py https://example.com/, with the URL from `outgate browser`."""

import asyncio
import os
import sys

os.environ |= {"ANONYMIZED_TELEMETRY": "false", "BROWSER_USE_VERSION_CHECK": "false"}

from browser_use import BrowserSession


async def main() -> None:
    # With a model: Agent(task=..., llm=..., browser_session=session).
    session = BrowserSession(cdp_url=os.environ["CDP_URL"])
    await session.start()
    try:
        await session.navigate_to(sys.argv[1])
        page = await session.must_get_current_page()
        print(await page.evaluate("() => document.body.innerText"))
    finally:
        await session.stop()


asyncio.run(main())
