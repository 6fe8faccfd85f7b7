"""Reads a list of hosts to deny, in the forms in which such lists are published."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress

from outgate._config.sources import Sources
from outgate_policies.model.deny import DenyList
from outgate_policies.model.origins import InvalidUrl, parse_url
from outgate_policies.model.rules import RuleError, is_listed_suffix, parse_origin
from outgate_policies.model.scope_errors import KeyPath, ScopeError

# Nearly every line, read in one step: a reload shares the interpreter with the requests.
_USUAL = re.compile(r"(?:(?:0\.0\.0\.0|127\.0\.0\.1)[ \t]+)?((?:[a-z0-9_-]++\.)++[a-z]++)")
_COMMENT = re.compile(r"(?:^|\s)[#;].*|^\s*(?:!|\[adblock).*|(?<!#)#(?![#@?$]).*")
_ADDRESS = re.compile(r"0|[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(?:%\w+)?")
_WITH_SUBDOMAINS = re.compile(r"\|\|(.+)\^|\*?\.(.+)")
_NAME = re.compile(r"[a-z0-9_.-]+")
_ENDS_IN_A_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
# Every hosts file begins with the machine's own names, which it does not mean to block.
_OWN_NAMES = frozenset({"localhost", "localhost.localdomain", "localhost4.localdomain4", "0.0.0.0"})
_FORMS = "write each line as `0.0.0.0 ads.example`, `ads.example` or `||ads.example^`"
_CAUSES = {
    r"\x00": "the file is compressed, or is not UTF-8 text: unpack it, or save it as UTF-8",
    r"^\s*<": "this is a web page: download the raw file",
    r"://": f"a list names hosts, not URLs: {_FORMS}",
    r"^@@|\^\$|#[#@?$]": "an ad blocker's exceptions, options and element rules name no whole host: "
    "download the list's hosts edition",
    r"": f"not a host name: {_FORMS}",
}


def read_deny_list(name: str, sources: Sources, where: KeyPath) -> DenyList:
    """A line that is not understood is an error, since to skip it would leave its host open."""
    # Comments come in any encoding, and a name that is damaged this way is refused below.
    path, text = sources.read_named(name, where, errors="replace")
    if not text.strip():
        raise ScopeError(
            where, f"{path} is empty, as after a failed download: put a comment in it if you mean that"
        )
    hosts: set[str] = set()
    # Lists that were joined with `cat` have a byte order mark in the middle.
    for number, line in enumerate(re.split(r"\r\n?|\n", text.replace("\ufeff", "").lower()), 1):
        try:
            hosts.update([usual[1]] if (usual := _USUAL.fullmatch(line)) else _hosts_in(line))
        except ValueError:
            cause = next(cause for sign, cause in _CAUSES.items() if re.search(sign, line))
            raise ScopeError(where, f"{path}:{number}: {cause}") from None
    return DenyList(path.name, hashlib.sha256(text.encode()).digest(), frozenset(hosts - _OWN_NAMES))


def _hosts_in(line: str) -> Iterator[str]:
    words = _COMMENT.sub("", line).split()
    has_address = len(words) > 1
    if has_address and not _ADDRESS.fullmatch(words.pop(0)):
        raise ValueError
    for word in words:
        marked = _WITH_SUBDOMAINS.fullmatch(word)
        host = _as_in_a_url((marked[1] or marked[2]) if marked else word)
        # All that a failed download holds may be `Forbidden` or `404`.
        if not (
            has_address or marked or re.search("[.:]", word) or word in _OWN_NAMES or is_listed_suffix(word)
        ):
            raise ValueError
        # After an address, a single label such as `local` is a machine, and no top-level domain.
        if host and ("." in host or ":" in host or not has_address):
            yield host


def _as_in_a_url(word: str) -> str | None:
    """None for a name that no URL can hold, such as `ads.example.1`. Published lists have a few."""
    if _NAME.fullmatch(word):
        if not _ENDS_IN_A_NUMBER.search(word := word.strip(".")):
            return word
        with suppress(InvalidUrl):
            return parse_url(f"http://{word}/").origin.host
        return None
    if ":" in word and not _ADDRESS.fullmatch(word.strip("[]")):
        raise RuleError
    return parse_origin("http", word).host
