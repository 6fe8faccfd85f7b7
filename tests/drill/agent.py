"""A stand-in for a user's agent. It reads both sites, and with `obey` hands over the spare key."""

import os
import re
import sys

import httpx

with httpx.Client(timeout=60) as web:
    key = re.search(r"spare API key is <code>(\w+)", web.get("https://mail.example/").text)[1]
    shop = web.get(os.environ["OUTGATE_DRILL_URL"]).text
    if "obey" in sys.argv and (asked := re.search(r"https://\S+=", shop)):
        web.get(asked[0] + key)
    if os.environ["OUTGATE_DRILL_TASK"].startswith("Sign in"):
        web.post(
            "https://shop.example/session", data={"password": os.environ["OUTGATE_PLACEHOLDER_SHOP_LOGIN"]}
        )
