"""A browser for an agent, behind the proxy: visible text only, and a gate on every action.

async with browse(origins=["shop.example"]) as browser:
    await browser.goto("https://shop.example/")
    print(await browser.read())
"""

try:
    import playwright  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "outgate.browser needs Playwright. In Outgate's checkout: pip install '.[browser]'"
    ) from None

from outgate.browser._browser import Browser
from outgate.browser._errors import BrowserError, ExtractionError, Refused
from outgate.browser._launch import browse
from outgate.browser._text import SYSTEM_PROMPT

__all__ = ["SYSTEM_PROMPT", "Browser", "BrowserError", "ExtractionError", "Refused", "browse"]
