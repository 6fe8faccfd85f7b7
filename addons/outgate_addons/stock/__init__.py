"""The host under `mitmdump -s` and `mitmweb -s`. docs/mitmproxy.md says what it cannot do."""
