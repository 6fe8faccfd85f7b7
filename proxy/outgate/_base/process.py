"""Sets up a process that serves: its event loop, its log and its limits."""

import asyncio
import gc
import logging
import resource
import sys
from collections.abc import Coroutine
from contextlib import redirect_stderr, suppress
from typing import Any

import uvloop

from outgate._base.printer import unblocking

_OPEN_FILES = 65536


def run_process[T](main: Coroutine[Any, Any, T], *, plain_loop: bool = False) -> T:
    """`plain_loop` is asyncio's own, which mitmproxy's `Master` needs."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("outgate: %(message)s"))
    log = logging.getLogger("outgate")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # Libraries' log lines quote what clients sent.
    for noisy in ("mitmproxy", "hpack"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL + 1)

    # The usual soft limit of 1,024 would run out long before limits.connections does.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # While a large scan runs in a thread, the event loop waits this long each time it wants the interpreter.
    sys.setswitchinterval(0.0005)
    # Libraries and users' addons write there too, and any of them would stop the event loop at a full pipe.
    usual = sys.stderr
    with unblocking(usual) as messages, redirect_stderr(messages):
        handler.setStream(messages)
        try:
            return (asyncio.run if plain_loop else uvloop.run)(main)
        finally:
            handler.setStream(usual)


def settle() -> None:
    """After start-up: what has been imported lives for ever, so collections need not look at it."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000, 10, 10)
