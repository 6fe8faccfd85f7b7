"""HAR files, turned back into the requests and responses that a proxy would have seen."""

from outgate._tools.har.entries import Entry, Message, read_har

__all__ = ["Entry", "Message", "read_har"]
