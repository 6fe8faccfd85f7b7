# yaml-language-server: $schema=policy.schema.json
#
# An agent that reads the web and changes nothing. Private addresses stay closed, and URLs are still
# scanned for canaries and for private text.
#
#   outgate check --policy policies/research.yaml --profile web --method POST https://example.com/
version: 1

profiles:
  # Any public site, on ports 80 and 443.
  web:
    origins: ["*"]
    unscanned: [https://api.model.example]   # put your model's API here
    mode: read-anonymous                     # GET, HEAD and preflights; no body, cookie or WebSocket

  # Reference sites only. Prefer this: under "*", an attacker's site is in scope too.
  references:
    origins:
      - wikipedia.org
      - arxiv.org
      - {origin: "https://docs.python.org", paths: ["/3/*"]}
    assets: [wikimedia.org]
    unscanned: [https://api.model.example]
    mode: read-anonymous
