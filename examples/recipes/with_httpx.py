"""outgate run --allow example.com -- python with_httpx.py https://example.com/"""

import os
import ssl
import sys

import httpx

trust = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
# With `proxy` given, no_proxy makes no exception.
with httpx.Client(proxy=os.environ["HTTPS_PROXY"], verify=trust, timeout=30) as client:
    print(client.get(sys.argv[1]).text)
