"""The files that can only be read whole: PDF, Office files and other archives, and MIME messages."""

import email
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

from outgate_policies.decode.escapes import unentity
from outgate_policies.model.limits import MIB

type Part = tuple[str, bytes]
"""A `Content-Type`, which may be empty, and a body."""

_MAGIC = (b"%PDF-", b"PK\3\4", b"\x1f\x8b\x08")
_MOST_INFLATED = 32 * MIB
_MOST_DRAWN = 4 * MIB  # of a PDF's drawing instructions, which take seconds a megabyte
_MOST_PARTS = 2000
_DEEPEST = 3
_READABLE = re.compile(r"(?i)\.(?:xml|x?html?|txt|md|csv|tsv|json|eml|pdf|docx|xlsx|pptx|od[tsp])\Z")
_OFFICE_LAYOUT = re.compile(r"(?i)theme|styles|settings|layout|master|fonttable|content_types|manifest")
# Word cuts words into runs wherever it likes, so only these tags part one word from the next.
_OFFICE_BREAK = re.compile(rb"</(?:\w+:)?(?:p|h|si|c|tc|table-cell)>|<(?:\w+:)?(?:br|tab|s)\b[^<>]*>")
_TAG = re.compile(rb"<[^<>]*>")

logging.getLogger("pypdf").propagate = False  # its warnings quote the file
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def is_document(media: str, start: bytes) -> bool:
    is_message = media == "message/rfc822" or (media.startswith("multipart/") and "replace" not in media)
    return is_message or start.startswith(_MAGIC)


class Opener:
    """Opens one document, and those inside it, within one allowance."""

    def __init__(self) -> None:
        self._room, self._drawing, self._parts = _MOST_INFLATED, _MOST_DRAWN, _MOST_PARTS

    def parts(self, content_type: str, data: bytes, depth: int = 0) -> Iterator[Part]:
        """What could be read of it. A damaged file still counts as a private read, and has its hash."""
        if not is_document(content_type.partition(";")[0].strip().lower(), data):
            yield content_type, data
        elif depth < _DEEPEST:
            with suppress(Exception):  # each library has errors of its own for a damaged file
                for part in self._open(content_type, data):
                    self._parts -= 1
                    if self._parts < 0:
                        return
                    yield from self.parts(*part, depth + 1)

    def _open(self, content_type: str, data: bytes) -> Iterator[Part]:
        if data.startswith(b"%PDF-"):
            yield from self._pdf(data)
        elif data.startswith(b"PK"):
            yield from self._zip(data)
        elif data.startswith(b"\x1f"):
            yield "", self._spend(zlib.decompressobj(wbits=31).decompress(data, self._room + 1))
        else:
            head = f"Content-Type: {content_type}\r\n\r\n" * content_type.lower().startswith("multipart/")
            for part in email.message_from_bytes(head.encode("latin-1") + data).walk():
                yield "text/plain", "\n".join(str(value) for value in part.values()).encode(errors="replace")
                if isinstance(body := part.get_payload(decode=True), bytes):
                    yield str(part.get("content-type", "")), body

    def _pdf(self, data: bytes) -> Iterator[Part]:
        from pypdf import PdfReader  # slow to import, and most tasks meet no PDF

        pdf = PdfReader(BytesIO(data))
        pages = []
        with suppress(Exception):
            for page in pdf.pages[:_MOST_PARTS]:
                drawn = page.get_contents()
                self._drawing -= len(drawn.get_data()) if drawn is not None else 0
                if self._drawing < 0:
                    break
                pages.append(page.extract_text())
            pages += (f"{name}: {value}" for name, value in (pdf.get_form_text_fields() or {}).items())
        yield "text/plain", self._spend("\n".join(pages).encode(errors="replace"))

    def _zip(self, data: bytes) -> Iterator[Part]:
        archive = zipfile.ZipFile(BytesIO(data))
        names = archive.namelist()
        is_office = "[Content_Types].xml" in names or "content.xml" in names
        for name in filter(_READABLE.search, names):
            if is_office and _OFFICE_LAYOUT.search(name):
                continue
            with archive.open(name) as member:
                body = self._spend(member.read(self._room + 1))
            if is_office and name.endswith(".xml"):
                yield "text/plain", unentity(_TAG.sub(b"", _OFFICE_BREAK.sub(b"\n", body)))
            else:
                yield "", body

    def _spend(self, data: bytes) -> bytes:
        self._room = max(self._room - len(data), 0)
        return data
