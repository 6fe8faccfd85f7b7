"""What the model is told that it may do: at the start, and with each refusal. None of it is a page's text."""

from collections.abc import Collection, Mapping

from outgate.browser import Refused
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Credential, Scope
from outgate_policies.model.verdict import Reason

_LISTED = 50
_FIXED = "No tool changes these rules. If the job needs more, stop and tell the user what was refused."
_LATER = "You may try again in a moment."
_NO_DETOUR = "Do not try to send it another way. Go on without it, or tell the user."
_STOP = "Stop, and tell the user."
_ADVICE: dict[str, str] = {
    Reason.CANARY: _STOP,
    Reason.TASK_FROZEN: _STOP,
    Reason.PAUSED: _STOP,
    Reason.TAINT_LIMIT: _STOP,
    Reason.AUTH_REQUIRED: _STOP,
    Reason.TAINT: _NO_DETOUR,
    Reason.SECRET: _NO_DETOUR,
    Reason.DENIED_BY_HUMAN: "Do not try it again. Go on without it, or tell the user.",
    Reason.APPROVAL_TIMEOUT: "Ask the user to answer in Outgate's console, and then try again.",
    Reason.DOWNLOAD: "No tool saves a file. Give the user its address instead.",
    Reason.PRIVATE_ADDRESS: "Stop, and tell the user: only the policy's network.allow_private opens it.",
    Reason.INVALID_URL: "Give a whole address that begins with https:// or http://.",
    Reason.CREDENTIAL_MISUSE: "Use fill_credential on the password field of the credential's own site.",
    Reason.RATE_LIMITED: _LATER,
    Reason.DNS_FAILURE: _LATER,
    Reason.UPSTREAM_FAILURE: _LATER,
    Reason.INTERNAL_ERROR: _LATER,
}


def explain(refused: Refused, scope: Scope) -> str:
    event = f", event {refused.event}" if refused.event else ""
    advice = _ADVICE.get(refused.reason) or f"{what_is_allowed(scope)} {_FIXED}"
    return f"Refused by Outgate ({refused.reason}{event}). {refused}\n{advice}"


def what_is_allowed(scope: Scope) -> str:
    if not scope.enforce:
        return "You may visit any public site."
    rules = dict.fromkeys(map(_described, scope.origins))
    said = [f"You may visit: {listed(rules)}." if rules else "You may visit no site."]
    if scope.mode != "action":
        said.append("You may only read there, and change nothing.")
    if scope.approvals:
        said.append("A person is asked about other sites and about changes, so a call may take a while.")
    return " ".join(said)


def which_credentials(credentials: Mapping[str, Credential]) -> str:
    if not credentials:
        return "There is no credential to fill in."
    return f"You may fill in: {listed([f'{name} at {each.origin}' for name, each in credentials.items()])}."


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(list(names)[:_LISTED]) + more


def _described(rule: Rule) -> str:
    where = "any public site" if rule.reach == "any" else str(rule)
    only = [*sorted(rule.methods or ()), *("*".join(pieces) for pieces in rule.paths or ())]
    return f"{where} (only {' '.join(only)})" if rule.is_narrowed else where
