"""Finds Chromium, starts it behind the proxy, and connects to its debugging port."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect

from outgate._base.chromium_flags import CHROMIUM_FLAGS
from outgate._base.errors import UsageError
from outgate._base.sockets import BACKLOG
from outgate._base.terminal import printable
from outgate._certs.trust import spki_hash
from outgate._tools.cdp.sandbox import HOME, Sandbox
from outgate._tools.run.child import why_not_started
from outgate._tools.run.login_relay import add_login
from outgate._tools.run.own_proxy import say
from outgate._tools.run.paths import real
from outgate._tools.run.view import CannotConfine

LARGEST_MESSAGE = 256 << 20
"""In bytes, as in Playwright and Puppeteer."""

_PROGRAMS = ("chromium-headless-shell", "chromium", "google-chrome", "chromium-browser")
_PLAYWRIGHTS = ("chromium_headless_shell-*/*/*headless?shell", "chromium-*/*/chrome")
_INHERITED = ("LANG", "LC_", "TZ")
_PROXY_PORT = 3128  # free, in a network that is new
_START_SECONDS = 120
_READY = re.compile(r"DevTools listening on (ws://127\.0\.0\.1:\d+/\S+)")
_FLAGS = (
    *CHROMIUM_FLAGS,
    "--headless",
    "--remote-debugging-port=0",
    "--window-size=1280,800",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Each of Chromium's own requests would be a refusal in the log, or a question for a person.
    "--disable-background-networking",
    "--disable-component-update",
    "--component-updater=url-source=http://127.0.0.1:1/",
    "--gaia-url=http://127.0.0.1:1/",
    "--gcm-checkin-url=http://127.0.0.1:1/",
    "--disable-features=MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,Translate,AimEnabled",
    "--disable-default-apps",
    "--disable-sync",
    "--no-first-run",
    # An agent works in tabs that are not in front.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-back-forward-cache",
    "--password-store=basic",
    "--use-mock-keychain",
    "--mute-audio",
)


def find_chromium(given: str | None) -> Path:
    """The one given, or else the first on PATH, or else the newest that Playwright has downloaded."""
    names = [given] if given else [*_PROGRAMS, *map(str, _downloaded())]
    for path in filter(None, map(shutil.which, names)):
        if not _is_snap(program := real(Path(path))):
            return program
    raise UsageError(
        f"{f'--chromium: {given} is not a program that can be used' if given else 'no Chromium was found'}. "
        "Install the package chromium, or run `playwright install chromium`. A snap cannot be confined."
    )


def _downloaded() -> Iterator[Path]:
    caches = [
        os.environ.get("PLAYWRIGHT_BROWSERS_PATH"),
        "~/.cache/ms-playwright",
        "~/Library/Caches/ms-playwright",
    ]
    for cache in filter(None, caches):
        for pattern in _PLAYWRIGHTS:
            yield from sorted(Path(cache).expanduser().glob(pattern), reverse=True)


def _is_snap(program: Path) -> bool:
    """Ubuntu's chromium-browser is a short script that starts the snap."""
    with suppress(OSError), program.open("rb") as file:
        return program.name == "snap" or b"/snap/bin/" in file.read(4096)
    return False


class Chromium:
    """Not yet started. `secrets` are the files that it must not see. Raises UsageError."""

    def __init__(self, program: str | None, secrets: Collection[Path], *, confined: bool) -> None:
        self._program = find_chromium(program)
        try:
            self._sandbox = Sandbox(self._program, [Path.home(), *secrets]) if confined else None
        except CannotConfine as error:
            raise CannotConfine(error.cause, "the browser") from None
        self._new_socket = self._sandbox.new_socket if self._sandbox else socket.socket
        self.online = False
        """Until it is set, no connection reaches the proxy."""
        self._last_words: deque[str] = deque(maxlen=5)
        self._url = ""
        self._process: subprocess.Popen[bytes] | None = None

    @asynccontextmanager
    async def running(self, proxy_url: str, ca_pem: bytes) -> AsyncIterator[None]:
        """`proxy_url` holds the task's login, which Chromium is never told."""
        async with AsyncExitStack() as stack:
            output, errors = asyncio.StreamReader(), os.pipe()
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(output), os.fdopen(errors[0], "rb")
            )
            stack.callback(transport.close)
            try:
                port = self._start(stack.enter_context(ExitStack()), ca_pem, errors[1])
            finally:
                os.close(errors[1])
            if port:
                relay = await asyncio.start_server(
                    partial(self._relay, proxy_url), sock=port, backlog=BACKLOG
                )
                stack.callback(relay.close)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._read_url(output), _START_SECONDS)
            if not (port and self._url):
                raise self._failure(has_network=bool(port))
            stack.callback(asyncio.create_task(_discard(output)).cancel)
            yield

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[ClientConnection]:
        """Raises OSError or a WebSocketException once Chromium has gone."""
        with self._new_socket() as sock:
            sock.setblocking(False)
            await asyncio.get_running_loop().sock_connect(sock, ("127.0.0.1", urlsplit(self._url).port))
            async with connect(
                self._url,
                sock=sock,
                compression=None,
                ping_interval=None,
                open_timeout=_START_SECONDS,
                close_timeout=1,
                max_size=LARGEST_MESSAGE,
            ) as connection:
                yield connection

    def kill(self) -> None:
        """It has nothing to save. All in a sandbox ends with bubblewrap."""
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    async def _relay(
        self, proxy_url: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if self.online:
            await add_login(proxy_url, reader, writer)
        writer.close()

    def _start(self, stack: ExitStack, ca_pem: bytes, errors: int) -> socket.socket | None:
        """The socket on which Chromium expects its proxy, or None if the sandbox did not start."""
        # The user's environment holds keys, and file:///proc/self/environ would show them.
        environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        environment["PATH"] = "/usr/bin:/bin"
        if self._sandbox:
            command = self._command(HOME, _PROXY_PORT, ca_pem)
            self._process = self._sandbox.start(stack, command, environment | {"HOME": str(HOME)}, errors)
            stack.callback(self.kill)
            with suppress(OSError):
                port = stack.enter_context(self._sandbox.new_socket())
                port.bind(("", _PROXY_PORT))  # its loopback, the only address there, may not be up yet
                return port
            return None
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="outgate-", ignore_cleanup_errors=True))
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._process = subprocess.Popen(
            self._command(Path(home), port.getsockname()[1], ca_pem),
            env=environment | {"HOME": home, "TMPDIR": home},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
        stack.callback(self.kill)
        return port

    def _command(self, home: Path, proxy_port: int, ca_pem: bytes) -> list[str]:
        return [
            str(self._program),
            *_FLAGS,
            *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium's own does not support root
            f"--user-data-dir={home / 'profile'}",
            f"--proxy-server=http://127.0.0.1:{proxy_port}",
            f"--ignore-certificate-errors-spki-list={spki_hash(ca_pem)}",
            "about:blank",
        ]

    async def _read_url(self, output: asyncio.StreamReader) -> None:
        while line := (await output.readline()).decode(errors="replace"):
            if ready := _READY.match(line):
                self._url = ready[1]
                return
            self._last_words.append(printable(line.strip()))

    def _failure(self, *, has_network: bool) -> UsageError:
        say(*filter(None, self._last_words))
        if not has_network or any(line.startswith("bwrap: ") for line in self._last_words):
            return CannotConfine(why_not_started(1), "the browser")
        return UsageError(
            f"{self._program} did not start. Name another Chromium with --chromium FILE. A script that "
            "starts one outside /usr/lib will not do: name the program itself."
        )


async def _discard(output: asyncio.StreamReader) -> None:
    """It holds what pages log, and a full pipe would stop Chromium."""
    while await output.read(1 << 16):
        pass
