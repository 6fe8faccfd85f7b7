"""The ways in which a request says who is asking: cookies, keys, a sign-in, or a secret in its URL."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from urllib.parse import unquote_to_bytes

from outgate_policies.decode.forms import Field, body_fields, query_fields, words
from outgate_policies.leaks.patterns.links import sign_in_answer
from outgate_policies.leaks.patterns.sensitive import is_code, is_password
from outgate_policies.leaks.patterns.values import is_opaque
from outgate_policies.model.messages import Request

_KEY_HEADER = re.compile(
    rb"(?i)(?!.*(?:idempoten|websocket|[cx]srf|verification|page|continuation|cache|partition|object))"
    rb"(?:.*authori[sz]ation|.*[-_](?:key|token|secret|auth|jwt|session)|.*api-?key|token|auth|authentication)"
)
# The names that web frameworks give a session.
_SESSION = re.compile(
    r"(?:__Host-|__Secure-|remember_|wordpress_logged_in).*|(?!ai_|ab_|_pk_|_hj).*[_.-](?:session|sess|sid)"
    r"|_?session|sessionid|sid|SID|.*(?:SESSID|sessid|SESSIONID|_SessionId|session-token)|jwt"
    r"|(?:auth|access|id)?[_-]?token|auth"
)
_HINTS_AT_SESSION = re.compile(r"(?i)sess|sid\b|auth|token|login|logged|jwt|remember|account|sso|secure|user")
# Analytics, consent banners and load balancers, which know a browser but not its user.
_ANONYMOUS = re.compile(
    r"(?i)_g(?:a|id|at|ac|cl)(?:_.*)?|__utm.|__g(?:ads|pi)|_fb[pc]|_hj.*|_pk_.*|_uet.*|_cl[cs]k|__qca|ai_.*"
    r"|s_(?:cc|sq|vi|fid|nr)|amcv.*|ajs_anon.*|optimizely.*|_chartbeat.*|_cb.*|__cf.*|_cf.*|cf_.*|awsalb.*"
    r"|.*consent.*|optanon.*|cookie.*|.*gdpr.*|usprivacy|geo.*|lang(?:uage)?|locale|theme|tz|timezone"
)
_SIGN_IN = frozenset({"login", "logon", "signin", "authenticate", "authorize", "session", "sessions"})
_SECRET_PARAMETER = re.compile(
    rb"(?i)[?&][\w.-]{0,24}(?:token|sig|signature|secret|key|auth|code|ticket|share|hmac)=([^&]{8,})"
)
_CLICK_ID = re.compile(rb"(?i)(?<=[?&])(?:utm_\w+|\w*cl(?:ic)?k?_?id|mc_[ce]id|_ga|_gl|_hsenc|mkt_tok)=[^&]*")
_SEGMENT = re.compile(rb"[/=]([\w-]{16,})(?=[/&?]|\Z)")
_JWT_CLAIMS = re.compile(rb"(?<![\w-])eyJ[\w-]*+\.(eyJ[\w-]{8,8192})")
_TOKEN_ENDPOINT = re.compile(r"(?i)(?:/|access_)token/?\Z|/oauth2?/")
_MOST_FIELDS = 200
_LARGEST_FORM = 1 << 16


def cookies_of(request: Request) -> list[str]:
    return [pair.strip() for line in request.headers.get_all("cookie") for pair in line.split(";") if pair]


def is_session(cookie: str) -> bool:
    return _SESSION.fullmatch(cookie.partition("=")[0]) is not None


def hints_at_session(cookie: str) -> bool:
    return _HINTS_AT_SESSION.search(cookie.partition("=")[0]) is not None


def is_anonymous(cookie: str) -> bool:
    name = cookie.partition("=")[0]
    return _ANONYMOUS.fullmatch(name) is not None and not (is_session(cookie) or "auth" in name.lower())


def is_key_header(name: bytes) -> bool:
    return _names_a_key(name[-80:]) and name[:6].lower() != b"proxy-"


@lru_cache(maxsize=512)
def _names_a_key(name: bytes) -> bool:
    return _KEY_HEADER.fullmatch(name) is not None


def key_headers(request: Request) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in request.headers.fields if value and is_key_header(name)]


def asks_for_token(request: Request) -> bool:
    return bool(request.url and _TOKEN_ENDPOINT.search(request.url.path))


def form_fields(request: Request) -> list[Field]:
    """Those of the query, and of a body that is small and plain enough to be a form."""
    is_plain = len(request.body) <= _LARGEST_FORM and "content-encoding" not in request.headers
    in_body = body_fields(request, request.body) if request.body and is_plain else ()
    return list(islice(chain(query_fields(request), in_body), _MOST_FIELDS))


def signs_in(request: Request) -> bool:
    """Whether it gives a password, a one-time code or a provider's answer, or is posted to a sign-in page."""
    if sign_in_answer(request.target) or sign_in_answer(request.body[:_LARGEST_FORM]):
        return True
    if not (request.body and request.url):
        return False
    fields = form_fields(request)
    if any(
        f.value and (is_password(f.name) or is_code(f, typed=True) or f.name == "grant_type") for f in fields
    ):
        return True
    actions = [f.value for f in fields if words(f.name) in (("do",), ("action",), ("task",))]
    return any("".join(words(text)) in _SIGN_IN for text in (*request.url.path.split("/"), *actions))


def url_secrets(request: Request) -> Iterator[tuple[bytes, bool]]:
    """What could make a shared link or a signed download hard to guess, and whether its name says so."""
    target = _CLICK_ID.sub(b"", unquote_to_bytes(request.target[:4096]))
    yield from ((token, True) for token in _SECRET_PARAMETER.findall(target) if is_opaque(token))
    yield from ((token, False) for token in _SEGMENT.findall(target) if is_opaque(token))


def claims_in(text: bytes) -> Iterator[bytes]:
    """The JSON inside each signed token."""
    for claims in _JWT_CLAIMS.findall(text):
        with suppress(ValueError):
            yield urlsafe_b64decode(claims + b"==")
