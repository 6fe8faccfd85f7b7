"""Opens a HAR file however it is packed, and says what is wrong with one that cannot be read."""

import gzip
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from outgate._tools.har.format import Log

GZIP = b"\x1f\x8b"
MAX_BYTES = 1 << 30
_UNPACKING = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError, RuntimeError)
_DAMAGED = "the archive is damaged, encrypted or cut short: save it again"


class Broken(Exception):
    """Why the file cannot be read. It never quotes the file, which may hold secrets."""


class Archive:
    """A HAR's log, and the bodies that were saved with it."""

    def __init__(self, data: bytes, folder: Path) -> None:
        self._folder, self._room = folder.resolve(), MAX_BYTES
        self._zip: zipfile.ZipFile | None = None
        try:
            if data.startswith(b"PK"):
                self._zip = zipfile.ZipFile(io.BytesIO(data))
                data = self._read(self._zip.open(_only_har(self._zip)))
        except _UNPACKING:
            raise Broken(_DAMAGED) from None
        self.log = _parse(data)

    def attached(self, name: str) -> bytes:
        try:
            if self._zip:
                return self._read(self._zip.open(name))
            path = (self._folder / name).resolve()
            # The name comes from the recording, which must not have any other file read.
            if not path.is_relative_to(self._folder) or not path.is_file():
                raise KeyError(name)
            return self._read(path.open("rb"))
        except (KeyError, OSError, ValueError, *_UNPACKING):
            raise Broken(
                "its attached body (_file) is missing or damaged: keep the HAR with the files saved beside it"
            ) from None

    def _read(self, stream: IO[bytes]) -> bytes:
        with stream:
            data = _read_bounded(stream, self._room)
        self._room -= len(data)
        return data


def read_unpacked(stream: IO[bytes]) -> bytes:
    """The whole stream, with any gzip undone."""
    data = _read_bounded(stream, MAX_BYTES)
    try:
        return _read_bounded(gzip.open(io.BytesIO(data)), MAX_BYTES) if data.startswith(GZIP) else data
    except _UNPACKING:
        raise Broken(_DAMAGED) from None


def _read_bounded(stream: IO[bytes] | gzip.GzipFile, room: int) -> bytes:
    data = io.BytesIO()
    while chunk := stream.read(1 << 20):
        data.write(chunk)
        if data.tell() > room:
            raise Broken(f"it holds more than {MAX_BYTES >> 20} MiB: record the workflow in parts")
    return data.getvalue()


def _only_har(archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if n.lower().endswith(".har") and not n.startswith("__MACOSX/")]
    if len(names) != 1:
        raise Broken(f"the zip holds {len(names)} .har files, where one is needed (a trace is not a HAR)")
    return names[0]


def _parse(data: bytes) -> Log:
    if not data.strip():
        raise Broken("the file is empty: Playwright writes a HAR only when its context is closed")
    if data.partition(b":")[0][:12].isdigit():
        raise Broken("this is a mitmproxy flow file: convert it with mitmdump -nr FILE --set hardump=OUT.har")
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
            raise Broken("the JSON is cut short: save the recording again") from None
        raise Broken(f"not JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise Broken(f"not UTF-8 text at byte {error.start}: save the HAR as UTF-8") from None
    except (RecursionError, ValueError):
        raise Broken("the JSON is nested too deeply, or holds an endless number") from None
    if not isinstance(document, dict) or not isinstance(document.get("log"), dict):
        raise Broken('not a HAR file: it has no "log" object at the top')
    try:
        return Log.model_validate(document["log"])
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        why = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise Broken(f"log{place}: {why}") from None
