"""outgate run --allow example.com -- python with_requests.py https://example.com/"""

import os
import sys

import requests

with requests.Session() as session:
    # Otherwise the environment's proxy and CA variables outrank the session's own.
    session.trust_env = False
    session.proxies = dict.fromkeys(["http", "https"], os.environ["HTTPS_PROXY"])
    session.verify = os.environ["SSL_CERT_FILE"]
    print(session.get(sys.argv[1], timeout=30).text)
