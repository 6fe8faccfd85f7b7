"""The bytes of a recorded body. Writers undo its encodings, but keep the headers that name them."""

import base64
import re
from urllib.parse import quote_plus, unquote_to_bytes

from outgate._tools.har.archive import Archive, Broken
from outgate._tools.har.format import Content, Pair

# For any other type, mitmproxy writes each byte as one character.
_DECODED_BY_MITMPROXY = re.compile(r"charset=|json|html|xml|script|text/css", re.IGNORECASE)
_HALF_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def saved_bytes(content: Content, archive: Archive) -> bytes | None:
    """The body, where the writer kept it as bytes and not as text."""
    if content.file:
        return archive.attached(content.file)
    if content.encoding.lower() == "base64":
        return from_base64(content.text)
    bytewise = "mitmproxy" in archive.log.creator.name and not _DECODED_BY_MITMPROXY.search(content.mime_type)
    if (bytewise or content.text.startswith("\x1f\x8b")) and max(content.text, default="") <= "\xff":
        return content.text.encode("latin-1")
    return None


def from_base64(text: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        raise Broken("a body that is marked as base64 is not base64") from None


def from_text(text: str) -> bytes:
    """Browsers cut text in mid-character, and mitmproxy escapes the bytes that it cannot decode."""
    return _HALF_CHARACTER.sub("\ufffd", text).encode(errors="surrogateescape")


def from_params(params: list[Pair], content_type: str) -> bytes:
    """A form that was saved as its fields alone."""
    if not content_type.lower().startswith("multipart/"):
        # Chrome saves the fields as they were sent, and Firefox decodes them.
        return "&".join(f"{_quoted(field.name)}={_quoted(field.value)}" for field in params).encode()
    found = re.search(r'boundary="?([^";]+)', content_type, re.IGNORECASE)
    boundary, parts = found[1] if found else "boundary", []
    for field in params:
        file = "" if field.file_name is None else f'; filename="{field.file_name}"'
        disposition = f'Content-Disposition: form-data; name="{field.name}"{file}'
        parts.append(f"--{boundary}\r\n{disposition}\r\n\r\n{field.value}\r\n")
    return from_text(f"{''.join(parts)}--{boundary}--\r\n")


def _quoted(text: str) -> str:
    return quote_plus(unquote_to_bytes(from_text(text)), safe="+")
