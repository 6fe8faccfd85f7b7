"""An unscanned origin takes only the task's own account. Otherwise a hijacked agent could upload everything
to the attacker's account at the model's provider.

The task's account is its brokered credential, or else the one that it first used there. A new key is its own
if it came from the same token endpoint as the first, for the same client.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from outgate_policies.decode.fold import fold
from outgate_policies.decode.forms import declared_syntax, fields_in, query_fields
from outgate_policies.leaks.memory.facts import Fact
from outgate_policies.leaks.memory.journal import Source, Tag
from outgate_policies.leaks.memory.memory import Draft, Memory
from outgate_policies.leaks.patterns import credentials
from outgate_policies.leaks.patterns.canaries import Guarded
from outgate_policies.leaks.read.privacy import was_set
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin, Url

if TYPE_CHECKING:
    from outgate_policies.model.scope import Scope

type Key = tuple[str, bytes]
"""Where it stands in the request, and what stays the same in it from one request to the next."""

LARGEST_GRANT = 16 * 1024
_SCHEME = re.compile(rb"\A[A-Za-z][\w-]{0,31} +")
_SIGNED = re.compile(rb"(?i)AWS4-|HMAC|TC3-|Signature |OAuth |Hawk |Digest ")
_SIGNER = re.compile(rb'(?i)\b(?:credential|keyid|oauth_consumer_key|oauth_token|id|username)="?([^"/,&\s]+)')
_SIGNER_FIRST = re.compile(rb"(?:AWS|SharedKey|SharedKeyLite|OSS) ([\w-]+):[\w+/=]+")
_JWT = re.compile(rb"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_PASSING_CLAIMS = frozenset({"iss", "iat", "exp", "nbf", "aud", "jti", "scope"})
_KEY_NAME = re.compile(
    r"(?i)key|token|auth|authorization|.*(?:api|access|auth|subscription)[_-]?(?:key|token)(?:id)?|x-\w+-credential"
)
_KEY_IN_JSON = re.compile(rb'(?i)"(?:api[_-]?key|access[_-]?token)"\s*:\s*"([^"]*)')
_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{")
_SECRET = frozenset({"refresh_token", "client_secret", "assertion"})
_CLIENT = _SECRET | {"client_id", "client_assertion", "username"}
_GRANT = _CLIENT | {
    "grant_type",
    "scope",
    "audience",
    "resource",
    "client_assertion_type",
    "password",
    "code",
}
_GRANT |= {"code_verifier", "redirect_uri", "device_code"}
_ISSUES = re.compile(rb'(?i)token"\s*:|accesskeyid')
_ISSUED_NAME = re.compile(r"(?i)(?:access|refresh|id)?_?token")
_TEMPORARY_KEY = re.compile(rb'(?i)accesskeyid(?:>|"\s*:\s*")(\w{16,128})')
_CLOUD_ANSWER = re.compile(rb'\s*(?:<\?xml[^>]*>\s*)?<\w+Response\b|\{\s*"\w*[cC]redentials"')
_RENEWED = b"renewed "


def check_account(
    draft: Draft, request: Request, url: Url, scope: "Scope", placeholders: Iterable[Guarded]
) -> dict[bytes, str]:
    """The digest and location of each key that is a stranger's, unless it is in the task's first account.

    The draft claims that place for this request. Of two that race, the journal's order picks one.
    """
    memory = draft.memory
    brokered = {one.value.encode() for one in placeholders if one.home == url.origin}
    if not any(rule.admits(request.method, url) for rule in scope.unscanned_rules):
        return {}  # it is refused for that, and must claim nothing
    if not brokered and _is_grant(request):
        return {}  # it has room for nothing else, and its answer is judged by `note_keys`
    first = memory.accounts.get(url.origin, frozenset())
    issuers = {issuer for digest in first for issuer in memory.sources_of(digest)}

    def is_own(key: bytes) -> bool:
        if key in brokered or key.decode(errors="replace") in scope.own_text:
            return True
        if issuers.intersection(memory.whose(Fact.KEY, key)):
            return True
        # The first key may have come from a file. A site that shows pages is no token endpoint for the model.
        return any(
            issuer.origin == url.origin
            or not (brokered or issuers or memory.holds(issuer.origin, Fact.VISITED))
            for issuer in memory.whose(Fact.KEY, _RENEWED + key)
            if first or brokered
        )

    brought = [
        cookie for cookie in credentials.cookies_of(request) if not was_set(memory, url.origin, cookie)
    ]
    keys = [*_keys_of(request), *(("header", cookie.encode("latin-1")) for cookie in brought)]
    others = {memory.digest(Fact.KEY, key): where for where, key in keys if not is_own(key)}
    if keys and not brokered and url.origin not in memory.accounts:
        draft.add(Tag.ACCOUNT, Source(url.origin), b"".join(memory.digest(Fact.KEY, key) for _, key in keys))
    return others


def note_keys(draft: Draft, request: Request, answer: bytes) -> None:
    """Remember the keys that a token endpoint gives to the client that first asked it."""
    if not (request.url and _ISSUES.search(answer) and (issued := _issued(answer))):
        return
    memory, fields = (
        draft.memory,
        {field.name: field.value.encode() for field in credentials.form_fields(request)},
    )
    client = [key for _, key in _keys_of(request)]
    client += [_identity(value) for name, value in fields.items() if name in _CLIENT or name == "RoleArn"]
    path = memory.hasher.digest(request.url.path.encode()).hex()
    place = Origin("endpoint", f"{request.url.origin.host}/{path}", request.url.origin.port)
    endpoint = Source(request.url.origin, place)
    new = {memory.digest(Fact.KEY, key): key for key in client if endpoint not in memory.whose(Fact.KEY, key)}
    first = memory.accounts.get(place)
    if not client or (first is not None and not first.issuperset(new)):
        return
    if first is None:
        draft.add(Tag.ACCOUNT, Source(place), b"".join(new))
    own = memory.accounts.get(request.url.origin, frozenset())
    renews = (
        "refresh_token" in fields or "RoleArn" in fields or (request.method == "POST" and own & new.keys())
    )
    # A stranger's secret can only have reached the agent in something that it read.
    secrets = [fields.get(name, b"") for name in ("refresh_token", "RoleArn")]
    renews = renews and not any(_was_read(key, memory) for key in secrets if key in new.values())
    for key in issued:
        draft.note(endpoint, Fact.KEY, key)
        if renews:
            draft.note(endpoint, Fact.KEY, _RENEWED + key)


def _keys_of(request: Request) -> Iterator[Key]:
    for name, value in credentials.key_headers(request):
        if name != b"x-amz-security-token":  # it belongs to the key id in the signature
            yield "header", _identity(value)
    for protocol in request.headers.get("sec-websocket-protocol").split(","):
        if "key." in protocol or "bearer." in protocol:
            yield "header", protocol.strip().partition(".")[2].encode("latin-1")
    for field in query_fields(request):
        if field.value and _KEY_NAME.fullmatch(field.name):
            is_signed = field.name.lower().endswith("credential")
            yield "query", _identity((field.value.partition("/")[0] if is_signed else field.value).encode())
    yield from (("body", _identity(key)) for key in _keys_in_json(request))
    if _is_grant(request):
        yield from (
            ("body", _identity(f.value.encode()))
            for f in credentials.form_fields(request)
            if f.name in _SECRET
        )


def _keys_in_json(request: Request) -> list[bytes]:
    """The later pieces of a large body come as messages, in which no member is known to be nested."""
    body = request.body
    if request.is_websocket or not (keys := _KEY_IN_JSON.findall(body)):
        return []
    if request.kind == "message":
        return [] if declared_syntax(request) == "multipart" else keys
    return [
        field.value.encode(errors="replace")
        for field in (fields_in(body, "json", b"") if _OBJECT.match(body) else ())
        if "." not in field.name and field.name != "key" and _KEY_NAME.fullmatch(field.name)
        if body.startswith(b'"', field.span[0])
    ]


def _identity(value: bytes) -> bytes:
    """A signature differs each time, and names its signer. So does a signed token."""
    if _SIGNED.match(value) and (signers := _SIGNER.findall(value)):
        return b" ".join(signers)
    if signer := _SIGNER_FIRST.fullmatch(value):
        return signer[1]
    token = _SCHEME.sub(b"", value).strip()
    for claims in map(_object, credentials.claims_in(token) if _JWT.fullmatch(token) else ()):
        if claims.get("iss") and (claims.get("sub") or _PASSING_CLAIMS.issuperset(claims)):
            return json.dumps([claims["iss"], claims.get("sub")]).encode()
    return token


def _is_grant(request: Request) -> bool:
    if not credentials.asks_for_token(request):
        return False
    names = (
        {field.name for field in credentials.form_fields(request)}
        if len(request.body) <= LARGEST_GRANT
        else set()
    )
    return (
        "grant_type" in names and names <= _GRANT and "multipart" not in request.headers.get("content-type")
    )


def _issued(answer: bytes) -> list[bytes]:
    tokens = [value for name, value in _object(answer).items() if _ISSUED_NAME.fullmatch(name)]
    keys = [_identity(token.encode(errors="replace")) for token in tokens if isinstance(token, str)]
    # A model can be told to say anything, but not to answer with a cloud's whole document.
    return keys + (_TEMPORARY_KEY.findall(answer)[:1] if _CLOUD_ANSWER.match(answer) else [])


def _object(data: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(data), dict):
            return found
    return {}


def _was_read(secret: bytes, memory: Memory) -> bool:
    grams = memory.hasher.grams(fold(secret))
    return any(len(grams) and sieve.current.may_hold(grams).all() for sieve in memory.sieves.values())
