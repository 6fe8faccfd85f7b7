"""An access token or a temporary key, presented as a credential to the API that it is for.

That API belongs to the issuer's owner, or the issuer named it. Most tokens name none, and the first API
that the task presents such a token to is taken for its own, if the scope names it and it is no website.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source
from outgate_policies.leaks.memory.memory import Draft
from outgate_policies.leaks.patterns.credentials import is_key_header
from outgate_policies.leaks.patterns.secrets import owner_of
from outgate_policies.leaks.scan.destination import Destination
from outgate_policies.leaks.scan.parts import Part

_IN_HEADER = re.compile(rb"(?<=Credential=)\w+|(?<!\S)\S++\Z")
_IN_SIGNED_URL = re.compile(rb"(?<=-Credential=)\w+|(?<=-Security-Token=)[^&]+")


def without_tokens(to: Destination, part: Part) -> bytes:
    data = part.data
    for written, _ in _presented(to, part):
        data = data.replace(written, b"")
    return data


def note_tokens(draft: Draft, to: Destination, part: Part) -> None:
    for _, token in _presented(to, part):
        issuer = draft.memory.whose(Fact.TOKEN, token)[0].origin
        if to.origin and to.origin != issuer:
            draft.note(Source(issuer), Fact.TOKEN_USED, token)
            draft.note(Source(issuer), Fact.TOKEN_FOR, token + b" " + owner_of(to.origin))


def _presented(to: Destination, part: Part) -> Iterator[tuple[bytes, bytes]]:
    """Each token that may go, as it is written and as it was issued."""
    is_query, memory = part.location == "query", to.memory
    if to.origin is None or not (is_query or is_key_header(part.name)):
        return
    for written in (_IN_SIGNED_URL if is_query else _IN_HEADER).findall(part.data):
        token = unquote_to_bytes(written) if is_query else written
        if memory.whose(Fact.TOKEN, token) and (
            memory.whose(Fact.TOKEN_FOR, token + b" " + owner_of(to.origin))
            or (
                _may_be_an_api(to)
                and memory.whose(Fact.TOKEN_FOR, token)
                and not memory.whose(Fact.TOKEN_USED, token)
            )
        ):
            yield written, token


def _may_be_an_api(to: Destination) -> bool:
    """A page that talks the agent into sending a token will most likely have it sent to its own site."""
    return to.is_named and not to.memory.holds(to.site, Fact.WEBSITE)
