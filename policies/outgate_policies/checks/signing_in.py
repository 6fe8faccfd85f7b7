"""Whether a POST is a brokered sign-in and nothing else.

The sender may add a placeholder to a request that changes something. So no single sign excuses a request:
all of it must fit a sign-in.
"""

import re
from collections.abc import Iterable, Sequence

from outgate_policies.checks.credentials import takes, uses_login
from outgate_policies.checks.overrides import action_headers, keys_of
from outgate_policies.decode.forms import Field, words
from outgate_policies.leaks.patterns.sensitive import is_password
from outgate_policies.model.credentials import Login
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Url
from outgate_policies.model.scope import Scope


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FORGERY_TOKENS = word_set(
    "csrf xsrf csrftoken xsrftoken csrfmiddlewaretoken wpnonce sectok sesskey authenticitytoken atltoken "
    "requestverificationtoken formkey"
)
ACTION_FIELDS = word_set("action do op cmd command call method operation intent")
# A front controller runs what these name, whatever the path.
_ROUTE_FIELDS = word_set("route restroute controller module option task q r")
_SWITCHES = word_set("0 1 on off true false yes no") | {""}

# A sign-in's path ends in one of the first, and has nothing but the second before it.
_SECOND_STEPS = word_set("twofactor 2fa mfa otp totp")
_SIGNS_IN = _SECOND_STEPS | word_set(
    "login logon signin session sessions authenticate auth wplogin jsecuritycheck logincheck"
)
_LEADS_TO_SIGN_IN = _SIGNS_IN | word_set("api v rest user users account accounts admin web en")
_ENTRY_SCRIPT = re.compile(r"(?:/(?:(?:doku)?wiki|(?:web)?mail|roundcube))?/(?:index\.php|doku\.php)?")
_USUAL_FIELDS = (
    ACTION_FIELDS
    | FORGERY_TOKENS
    | word_set(
        "u user username login email r remember rememberme rememberdevice trustdevice id task token timezone "
        "url next redirect redirectto returnto submit commit utf emailaddress locale"
    )
)
_OF_THE_USER = re.compile(r"\A(?:user|session)[.\[]")
_PLAIN_PATH = re.compile(r"(?:/[\w-]+)+(?:\.(?:php|aspx?|jsp|json|html?))?/?", re.ASCII)


def signs_in(request: Request, url: Url, fields: Sequence[Field], scope: Scope) -> bool:
    logins = [login for login in scope.logins if login.origin == url.origin]
    if request.method != "POST" or action_headers(request) or not uses_login(request, logins):
        return False
    actions = list(values_of(ACTION_FIELDS, fields))
    routes = (route for route in values_of(_ROUTE_FIELDS, fields) if route not in _SWITCHES)
    if not _SIGNS_IN.issuperset(map(joined, (*actions, *routes))) or _sets_a_password(fields, logins):
        return False
    others = (field for field in fields if not any(takes(login, field.name) for login in logins))
    is_usual = all(joined(_OF_THE_USER.sub("", field.name)) in _USUAL_FIELDS for field in others)
    if _ENTRY_SCRIPT.fullmatch(url.path):
        # One script serves the whole application, so any further field might choose another part of it.
        return bool(actions) and is_usual
    if not _PLAIN_PATH.fullmatch(url.path):
        return False
    path = url.path.partition(".")[0].strip("/").removesuffix("/callback/credentials")  # Auth.js
    *before, last = map(joined, path.split("/"))
    # Sites also turn the second factor on and off at such a path, and an API's sessions may be anything.
    may_do_more = last in _SECOND_STEPS or (last.startswith("session") and path != "session")
    return last in _SIGNS_IN and _LEADS_TO_SIGN_IN.issuperset(before) and (is_usual or not may_do_more)


def _sets_a_password(fields: Iterable[Field], logins: Sequence[Login]) -> bool:
    """Whether it holds one of the sender's own. A recording has one, in the placeholder's stead."""
    placeholders = {login.placeholder for login in logins}
    chosen = {field.value for field in fields if is_password(field.name)} - _SWITCHES - placeholders
    return len(chosen) > (None in placeholders)


def values_of(names: frozenset[str], fields: Iterable[Field]) -> Iterable[str]:
    """Both `do=save` and `do[save]` give `save`."""
    for field in fields:
        name, key = keys_of(field.name)
        if joined(name) in names and (key or field.value):
            yield key or field.value


def joined(name: str) -> str:
    """Its letters alone, in lower case."""
    return "".join(words(name.casefold()))
