"""outgate run --allow example.com -- python with_playwright.py https://example.com/"""

import os
import sys
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

proxy = urlsplit(os.environ["HTTPS_PROXY"])

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=os.environ.get("CHROMIUM", "/usr/bin/chromium"),
        # Playwright drops a login inside `server`.
        proxy={
            "server": f"http://{proxy.netloc.rpartition('@')[2]}",
            "username": proxy.username,
            "password": proxy.password,
            "bypass": "<-loopback>",
        },
        args=[
            f"--ignore-certificate-errors-spki-list={os.environ['OUTGATE_CA_SPKI']}",
            "--webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
            "--disable-quic",
            "--autofill-server-url=http://127.0.0.1:1/",  # no look-up at Google for each form
        ],
    )
    page = browser.new_page()
    page.goto(sys.argv[1])
    print(page.inner_text("body"))
    browser.close()
