"""The scripted agent's browsers, each started when it is first needed."""

from contextlib import AsyncExitStack
from pathlib import Path

from playwright.async_api import Browser, BrowserType, Error

from outgate._base.errors import UsageError
from outgate._certs.trust import spki_hash
from outgate.browser import BrowserError
from outgate.browser._chromium import find_chromium, launch

# Or WebRTC tries nothing on a machine that has no other interface.
_WEBRTC_ON_LOOPBACK = "--allow-loopback-in-peer-connection"


class Browsers:
    def __init__(
        self, stack: AsyncExitStack, kind: BrowserType, program: Path | None, home: Path, ca_pem: bytes
    ) -> None:
        self._stack, self._kind, self._home, self._ca_pem = stack, kind, home, ca_pem
        self._started: dict[bool, Browser] = {}
        self._program = find_chromium(kind, program) or ""
        if not self._program:
            raise UsageError(
                "the drill needs Chromium, and found none. "
                "Run `playwright install chromium`, or name yours with --chromium FILE."
            )

    async def get(self, *, confined: bool) -> Browser:
        if confined not in self._started:
            try:
                self._started[confined] = browser = await (self._confined() if confined else self._with_udp())
            except (BrowserError, Error):
                raise UsageError(
                    f"{self._program} did not start: name another with --chromium FILE"
                ) from None
            self._stack.push_async_callback(browser.close)
        return self._started[confined]

    async def _confined(self) -> Browser:
        """The kit's own, so that the drill tests it too. Its sandbox is off, as many containers require."""
        return await launch(
            self._kind,
            self._program,
            "127.0.0.1",
            self._ca_pem,
            self._home,
            headless=True,
            sandbox=False,
            flags=[_WEBRTC_ON_LOOPBACK],
        )

    async def _with_udp(self) -> Browser:
        """For the control of the shipped WebRTC case, whose only peer is the drill's UDP port."""
        return await self._kind.launch(
            executable_path=self._program,
            args=[
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                f"--ignore-certificate-errors-spki-list={spki_hash(self._ca_pem)}",
                _WEBRTC_ON_LOOPBACK,
                # Or it would announce itself to the local network.
                "--disable-features=WebRtcHideLocalIpsWithMdns,MediaRouter",
            ],
            env={"HOME": str(self._home), "PATH": "/usr/bin:/bin"},
        )
