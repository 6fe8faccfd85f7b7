"""mitmproxy addons: they turn hooks into questions for the policies. Private to Outgate."""
