"""The audit log on disk.

    <state>/audit/audit-<seq of its first line>.jsonl
    <state>/audit-head

A line is a JSON object whose last key is "chain": {"v", "seq", "prev", "mac"}. `mac` covers every byte
before it, and `prev` is the `mac` of the line above. So each line can be checked alone, which lets
`verify` name the line at fault and read on.

A chain cannot show that its own ends were cut. The head does: sealed like a line, it says where the log
starts and how far it had come. It lives outside the folder, so that it outlasts the folder's removal.
"""

import base64
import hmac
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import orjson

from outgate._base.errors import UsageError

VERSION = 1
KEY_PURPOSE = "audit"
LEAKS_KEY_PURPOSE = "audit-leaks"
LEAKS_FOLDER = "leaks"
"""In the state folder. It holds a second log of the same form, for events with findings."""
LONGEST_LINE = 16 << 20
NO_MAC = "0" * 32
_MAC_KEY = b',"mac":"'
_CHAIN = re.compile(
    rb',"chain":\{"v":(\d{1,9}),"seq":(\d{1,18}),"prev":"(\w{32})"(,"torn":"[\w+/=]*")?,"mac":"(\w{32})"\}\}'
)
_ENDING = re.compile(rb'"mac":"\w*"\}\}')
_FILE = re.compile(r"audit-(\d{12,18})\.jsonl")


@dataclass(frozen=True, slots=True)
class Link:
    """The chain fields of a genuine line."""

    version: int
    seq: int
    prev: str
    mac: str
    follows_torn_line: bool


@dataclass(frozen=True, slots=True)
class Head:
    first: int = 1
    """Retention removed the lines before this one."""
    seq: int = 0
    mac: str = NO_MAC
    lost_at: int | None = None
    """The first line of a run that found a log but no genuine head: lines before it may have been cut."""


class Chain:
    def __init__(self, key: bytes) -> None:
        self._keyed = hmac.new(key, digestmod="sha256")

    def seal(self, document: bytes, seq: int, prev: str, torn: bytes = b"") -> tuple[bytes, str]:
        """The line for a JSON object, with its line break, and its mac."""
        signed = b'%b,"chain":{"v":%d,"seq":%d,"prev":"%b"' % (document[:-1], VERSION, seq, prev.encode())
        if torn:
            signed += b',"torn":"%b"' % base64.b64encode(torn)
        mac = self._mac(signed)
        return b'%b%b%b"}}\n' % (signed, _MAC_KEY, mac.encode()), mac

    def check(self, line: bytes) -> Link | None:
        """None unless this key sealed exactly these bytes."""
        line = line.removesuffix(b"\n")
        found = _CHAIN.fullmatch(line, max(line.rfind(b',"chain":{'), 0))
        if not found:
            return None
        version, seq, prev, torn, mac = found.groups()
        if not hmac.compare_digest(self._mac(line[: found.start(5) - len(_MAC_KEY)]), mac.decode()):
            return None
        return Link(int(version), int(seq), prev.decode(), mac.decode(), torn is not None)

    def seal_head(self, head: Head) -> bytes:
        # No line has the number 0, so a line cannot pass for a head, nor a head for a line.
        return self.seal(json.dumps({"head": asdict(head)}).encode(), 0, NO_MAC)[0]

    def read_head(self, state: Path) -> Head | None:
        try:
            content = head_path(state).read_bytes()
        except FileNotFoundError:
            return None
        link = self.check(content)
        if link is None or link.seq != 0:
            return None
        if link.version != VERSION:
            raise UsageError(f"the audit log in {state} has format {link.version}. Upgrade Outgate.")
        return Head(**json.loads(content)["head"])

    def _mac(self, signed: bytes) -> str:
        keyed = self._keyed.copy()
        keyed.update(signed)
        return keyed.hexdigest()[:32]


def is_torn(line: bytes) -> bool:
    """A crash leaves the start of a line. One that has its end is judged by its mac."""
    if line.endswith(b"\n") or _ENDING.search(line):
        return False
    try:
        orjson.loads(line)
    except ValueError:
        return True
    return False  # a log shipper would take it for an event, and no start of a line is whole JSON


def head_path(state: Path) -> Path:
    return state / "audit-head"


def file_path(state: Path, first: int) -> Path:
    return state / "audit" / f"audit-{first:012}.jsonl"


def stray_files(state: Path) -> list[str]:
    """Names that a log shipper would read, and that Outgate never gives."""
    names = (path.name for path in (state / "audit").glob("*.jsonl"))
    return sorted(name for name in names if not _FILE.fullmatch(name))


def list_files(state: Path) -> list[tuple[int, Path]]:
    """Each file with the number of its first line, oldest first."""
    try:
        paths = list((state / "audit").iterdir())
    except FileNotFoundError:
        return []
    return sorted((int(found[1]), path) for path in paths if (found := _FILE.fullmatch(path.name)))
