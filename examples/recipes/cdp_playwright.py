"""CDP_URL=ws://... python cdp_playwright.py https://example.com/, with the URL from `outgate browser`."""

import os
import sys

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.connect_over_cdp(os.environ["CDP_URL"])
    page = browser.contexts[0].new_page()  # the context that --storage-state signs in
    page.goto(sys.argv[1])
    print(page.inner_text("body"))
    page.close()
