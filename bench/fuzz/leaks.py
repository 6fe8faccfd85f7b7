"""Fuzz the request decoders and the response readers.

    python bench/fuzz/leaks.py -max_total_time=120 -max_len=4096

A scan must never raise and must find a canary set apart from the input. A reader may raise only Unreadable,
and its entries must apply. Needs atheris.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[2]))

with atheris.instrument_imports(include=["outgate_policies.leaks"]):
    from outgate_policies.leaks import CanarySet, Unreadable

from outgate_policies.model.messages import Request
from outgate_policies.model.scope import Canary
from tests.support.disguises import DISGUISES
from tests.support.watching import Task

CANARY = b"Qm7xTz4Kp9Lw2Rv8Hn3Bc6Yd"
SHARED = CanarySet([Canary("decoy", CANARY.decode()), Canary("wide", "приманка-7f3a-9c2e")])
MEDIA = ["text/html", "application/json", "text/xml", "text/event-stream", "text/plain", ""]
CHARSETS = ["", "", "; charset=utf-16", "; charset=shift_jis", "; charset=iso-2022-jp", "; charset=gbk"]
CODINGS = ["", "", "", "gzip", "deflate", "br", "zstd"]
HEADERS = ["Location", "Set-Cookie", "Link", "Content-Type", "Referer", "Origin", "Cookie"]
FRAGMENTS = [
    *b"<script> </script> <!-- --> <title> &#x &amp; \\u d83d \\x %u %25 https:// ".split(),
    *b"// @ data: eyJ xn-- ?token=".split(),
    *(
        b"<a href='",
        b"<input type=hidden value=",
        b"<meta charset=",
        b"code 739184",
        b"\x1f\x8b\x08\0",
        b"x\x9c",
    ),
]


def run(data: bytes) -> None:
    source = atheris.FuzzedDataProvider(data)
    pick = source.PickValueInList
    media, coding, header = pick(MEDIA) + pick(CHARSETS), pick(CODINGS), pick(HEADERS)
    chunk, disguise = pick([None, None, 7, 64]), pick(list(DISGUISES.values()))
    # The patterns run in C, where the fuzzer cannot see them, so some bytes stand for their keywords.
    body = b"".join(
        FRAGMENTS[byte - 0x80] if 0 <= byte - 0x80 < len(FRAGMENTS) else bytes([byte])
        for byte in source.ConsumeBytes(len(data))
    )
    task, text = Task(shared=SHARED), body[:200].decode("latin-1")
    with suppress(Unreadable):
        task.read(
            "https://mail.example/",
            body,
            media,
            headers={"Content-Encoding": coding, header: text},
            chunk=chunk,
        )
    with suppress(UnicodeDecodeError):
        body = disguise(body)
    task.post(f"https://shop.example/{text}", body, {"Content-Encoding": coding, header: text})
    scan = task.watch.scan(Request.make("POST", "https://shop.example/", body=body + b" " + CANARY))
    assert any(finding.kind == "canary" for finding in scan.findings)


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
