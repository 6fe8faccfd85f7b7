"""The scope that `--profile` and `--allow` give a command."""

from collections.abc import Iterable

from outgate._base.errors import UsageError
from outgate_policies.model.scope_errors import ScopeError, unknown
from outgate_policies.model.scope_spec import ScopeSpec, parse_scope
from outgate_policies.policy import Policy


def scope_from_flags(policy: Policy, profile: str | None, allow: Iterable[str] | None) -> ScopeSpec:
    """The rules of `--allow` are added to the profile's origins."""
    if profile is not None and profile not in policy.profiles:
        if not policy.files:
            raise UsageError("--profile: give the file that defines it too, with --policy FILE")
        raise UsageError(f"--profile: {unknown('profile', profile, list(policy.profiles))}")
    given: dict[str, object] = {} if profile is None else {"profile": profile}
    rules = list(allow or ())
    if rules:
        given["origins"] = [*rules, *(policy.profiles[profile].origins if profile else ())]
    try:
        spec = parse_scope(given)
        policy.compile(spec)
    except ScopeError as error:
        key, index = error.path[:2]
        which = f" (rule {int(index) + 1})" if key == "origins" and len(rules) > 1 else ""
        raise UsageError(f"--allow{which}: {error.message}") from None
    return spec
