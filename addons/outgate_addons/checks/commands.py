"""Reads a credential from a program, such as a secret manager's client."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import cast

from outgate_addons.ports import Unavailable
from outgate_policies.checks.codes import holds_seed, parse_seed
from outgate_policies.model.credentials import Command, Credential

LONGEST_VALUE = 16 * 1024
_REST_SECONDS = 2
"""Between two runs that requests cause, so that an agent cannot flood the secret manager."""
_USUAL_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TMPDIR", "TZ")

_log = logging.getLogger("outgate")


class CommandFailed(Exception):
    """The message never holds what the command printed."""


class Fetcher:
    """Keeps one credential's value fresh. Requests that come during a run share it."""

    def __init__(self, credential: Credential, learned: Callable[[Credential, str], None]) -> None:
        self._credential, self._learned = credential, learned
        self._run: asyncio.Task[str | None] | None = None
        self._ended = self._stale = 0.0

    async def value(self) -> str:
        """Never a stale one: the site may already show its successor, which could then not be hidden."""
        if self._run is None or (self._run.done() and time.monotonic() >= self._stale):
            self._run = asyncio.create_task(self._fetch())
        if (value := await asyncio.shield(self._run)) is None:
            raise Unavailable("A credential of this origin cannot be read. Outgate's own output says why.")
        return value

    def expire(self) -> None:
        self._stale = min(self._stale, self._ended + _REST_SECONDS)

    async def _fetch(self) -> str | None:
        credential, value, keep = self._credential, None, float(_REST_SECONDS)
        try:
            value, keep = await read_value(credential), cast(Command, credential.command).refresh_seconds
            self._learned(credential, value)
        except CommandFailed as failure:
            _log.error("credentials.%s: %s. Its origin is refused until it works.", credential.name, failure)
        self._ended = time.monotonic()
        self._stale = self._ended + keep
        return value


async def read_value(credential: Credential) -> str:
    """Raises CommandFailed."""
    command = cast(Command, credential.command)
    try:
        async with asyncio.timeout(command.timeout_seconds):
            value = (await _output_of(command)).decode().rstrip("\r\n")
    except TimeoutError:
        raise CommandFailed(f"the command did not end within {command.timeout_seconds:g} s") from None
    except OSError as error:
        raise CommandFailed(f"the command cannot be started ({error.strerror})") from None
    except UnicodeDecodeError:
        raise CommandFailed("the command's output is not UTF-8 text") from None
    if not value.strip():
        raise CommandFailed("the command printed nothing")
    if credential.digits:
        try:
            parse_seed(value)
        except ValueError as error:
            raise CommandFailed(f"the command's output is {error}") from None
    elif holds_seed(value):
        raise CommandFailed(
            "the output holds a seed, which must never be sent: print the password alone, or add `type: totp`"
        )
    return value


async def _output_of(command: Command) -> bytes:
    names = (*_USUAL_VARIABLES, *command.variables)
    # Standard error may hold the secret too, as under `sh -x`. A new session keeps it off the terminal.
    process = await asyncio.create_subprocess_exec(
        *command.arguments,
        cwd=command.folder,
        env={name: os.environ[name] for name in names if name in os.environ},
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=DEVNULL,
        start_new_session=True,
    )
    output = b""
    try:
        while chunk := await cast(asyncio.StreamReader, process.stdout).read(LONGEST_VALUE):
            if len(output := output + chunk) > LONGEST_VALUE:
                raise CommandFailed(f"the command printed more than {LONGEST_VALUE // 1024} KiB")
        status = await process.wait()
    except BaseException:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    if status:
        raise CommandFailed(f"the command ended with status {status}: run it yourself to see why")
    return output
