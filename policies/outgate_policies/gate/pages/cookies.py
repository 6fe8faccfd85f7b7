"""Whose page it was. An agent can hold two sessions at one shop, each with a basket of its own."""

import hashlib
import re

from outgate_policies.model.messages import Headers

# Those of analytics and load balancers, which change from one request to the next and choose no basket.
_RESTLESS = re.compile(
    rb"(?:_ga(?:_[A-Z\d]+)?|_gid|_gat|_g(?:at|ac|cl)_[\w-]+|_fb[pc]|_hj[A-Z]\w*|_uet[sv]id|_pk_[\w.]+"
    rb"|_cl[cs]k|_dd_s|__utm[a-z]|__cf(?:_bm|lb|ruid)|_cfuvid|__stripe_[ms]id|ajs_\w+_id|AWSALB[A-Z\d-]*)"
    rb"=[\w.%$|:+/=&-]*"
)
_DELETES = re.compile(rb'^[^=]*=(?:""|deleted)?\s*(?:;|$)|;\s*max-age=(?:0+\b|-)', re.IGNORECASE)
_NOTHING = Headers.of([])


def logins_in(headers: Headers) -> frozenset[bytes]:
    """A digest of each cookie and `Authorization` of a request, or of each cookie that a response sets."""
    found = [*_sent(headers), *map(_pair, _values(headers, b"set-cookie"))]
    return frozenset(hashlib.blake2b(each, digest_size=16).digest() for each in found if each)


def session_of(request: Headers, response: Headers = _NOTHING) -> str:
    """One digest of all that the request sent, or that a browser would send next after that response."""
    latest = {_name(line): line for line in _values(response, b"set-cookie")}
    jar = [each for each in _sent(request) if _name(each) not in latest]
    jar += [_pair(line) for line in latest.values() if not _DELETES.search(line)]
    # Of two cookies with one name a site takes the first or the last, so they keep their order.
    kept = sorted((each for each in jar if each and not _RESTLESS.fullmatch(each)), key=_name)
    return hashlib.sha256(b";".join(kept)).hexdigest()


def _sent(headers: Headers) -> list[bytes]:
    lines = [*_values(headers, b"cookie"), *_values(headers, b"authorization")]
    return [each.strip() for line in lines for each in line.split(b";")]


def _values(headers: Headers, wanted: bytes) -> list[bytes]:
    return [value for name, value in headers.fields if name.lower() == wanted]


def _pair(line: bytes) -> bytes:
    return line.partition(b";")[0].strip()


def _name(cookie: bytes) -> bytes:
    return cookie.partition(b"=")[0].strip()
