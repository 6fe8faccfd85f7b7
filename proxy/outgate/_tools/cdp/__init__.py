"""`outgate browser`: a throwaway Chromium in a sandbox, behind its own proxy, for any client of CDP.

Whoever holds the URL can make Chromium do anything that Chromium can. So no CDP message is looked at. The
sandbox has no network but the proxy and none of the user's files, and that is what holds.
"""
