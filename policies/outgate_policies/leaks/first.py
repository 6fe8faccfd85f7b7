"""Whole canaries and long copies, under percent-encoding, base64 and hex."""

from __future__ import annotations

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from outgate_policies.limits import Limits
from outgate_policies.messages import Request, Response
from outgate_policies.origins import Origin, parse_url
from outgate_policies.verdict import Finding, Objection, Reason

if TYPE_CHECKING:
    from outgate_policies.scope import Canary, Scope


class Heavy(Exception):
    pass


class Unreadable(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Guarded:
    name: str
    value: str = field(repr=False)
    home: Origin | None = None


@dataclass(frozen=True, slots=True)
class Scan:
    findings: tuple[Finding, ...] = ()
    entry: bytes | None = None
    sent: bytes | None = None
    marked: frozenset[str] = frozenset()
    problem: Objection | None = None


class CanarySet:
    def __init__(self, canaries: Iterable[Canary] = (), guarded: Iterable[Guarded] = ()) -> None:
        self.canaries = [(c, _fold(c.value.encode())) for c in canaries]
        self.guarded = [(g, _fold(g.value.encode())) for g in guarded]


def _fold(data: bytes) -> bytes:
    return re.sub(rb"[^a-z0-9]", b"", data.lower())


def _views(data: bytes) -> Iterator[tuple[str, bytes]]:
    yield "plain", _fold(data)
    data = unquote_to_bytes(data)
    yield "percent", _fold(data)
    for run in re.findall(rb"[\w+/-]{16,}", data):
        for i in range(4):
            yield "base64", _fold(base64.urlsafe_b64decode(run[i:] + b"A" * (-len(run[i:]) % 4)))
    for run in re.findall(rb"(?:[0-9a-fA-F]{2}){8,}", data):
        yield "hex", _fold(bytes.fromhex(run.decode()))


class Watch:
    def __init__(self, key: bytes) -> None:
        self._key = key[:64]
        self._read: dict[Origin, set[bytes]] = {}

    def configure(
        self, scope: Scope, shared: CanarySet, limits: Limits, guarded: Iterable[Guarded] = ()
    ) -> None:
        self._scope, self._sets = scope, (shared, CanarySet(scope.canaries, guarded))

    def _grams(self, text: bytes) -> set[bytes]:
        return {
            hashlib.blake2b(text[i : i + 32], key=self._key, digest_size=8).digest()
            for i in range(len(text) - 31)
        }

    def apply(self, entry: bytes) -> None:
        origin, _, rest = entry[1:].partition(b"\n")
        known = self._read.setdefault(parse_url(origin.decode()).origin, set())
        known.update(rest[i : i + 8] for i in range(0, len(rest), 8))

    def forget(self) -> None:
        self._read = {}

    def mark_lost(self) -> None:
        self._read = {}

    def scan(self, request: Request, *, quick: bool = False) -> Scan:
        if quick and len(request.body) > 65536:
            raise Heavy
        parts = [("message", request.body)]
        if request.kind != "message":
            path, _, query = request.target.partition(b"?")
            parts = [
                ("method", request.method.encode()),
                ("host", request.host),
                ("path", path),
                ("query", query),
            ]
            parts += [("header", n + b": " + v) for n, v in request.headers.fields]
            parts += [("body", request.body), *request.extras]
        found: dict[object, Finding] = {}
        free = request.origin in self._scope.unscanned and not request.is_from_browser
        for where, data in parts:
            for how, text in _views(data):
                for values in self._sets:
                    for g, value in values.guarded:
                        if value in text and not (g.home and (free or g.home == request.origin)):
                            found.setdefault(
                                g, Finding("secret", Reason.CREDENTIAL_MISUSE, where, how, g.name)
                            )
                    for c, value in () if free else values.canaries:
                        if value in text:
                            found.setdefault(c.name, Finding("canary", Reason.CANARY, where, how, c.name))
                if not free and where != "header":
                    grams = self._grams(text)
                    for source, known in list(self._read.items()):
                        if source != request.origin and grams & known:
                            found.setdefault(
                                source, Finding("taint", Reason.TAINT, where, how, source=source)
                            )
        return Scan(tuple(found.values()), marked=frozenset(f.location for f in found.values()))

    def conclude(self, scan: Scan) -> tuple[Finding, ...]:
        return scan.findings

    def reader(self, request: Request, response: Response) -> Reader:
        kind = response.headers.get("content-type")
        wanted = ("text/" in kind or "json" in kind) and request.origin not in self._scope.unscanned
        return Reader(self, request.origin, wanted, "gzip" in response.headers.get("content-encoding"))

    def read_message(self, handshake: Request, payload: bytes) -> Iterator[bytes]:
        return Reader(self, handshake.origin, True, False).feed(payload)


class Reader:
    def __init__(self, watch: Watch, origin: Origin | None, wanted: bool, gzip: bool) -> None:
        self._watch, self._origin, self.wants_body = watch, origin, wanted
        self._inflate = zlib.decompressobj(31) if gzip else None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if self.wants_body and self._origin:
            text = self._inflate.decompress(chunk) if self._inflate else chunk
            grams = self._watch._grams(_fold(re.sub(rb"<[^<>]*>", b"", text)))
            if grams := grams - self._watch._read.get(self._origin, set()):
                yield b"\1" + str(self._origin).encode() + b"\n" + b"".join(grams)

    def finish(self) -> Iterator[bytes]:
        return iter(())
