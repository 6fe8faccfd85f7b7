"""`outgate check`: validate a policy, and explain what it would do with each URL."""

import json
import sys
from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Annotated

import typer

from outgate._base.errors import UsageError
from outgate._base.terminal import printable
from outgate._cli._options import AllowOption, PolicyOption, ProfileOption

if TYPE_CHECKING:
    from outgate._config.explain import Explanation
    from outgate_policies.policy import Policy


def register(app: typer.Typer) -> None:
    app.command()(check)


def check(
    urls: Annotated[
        list[str] | None,
        typer.Argument(metavar="URL", help="URLs, or - to read one from each line of input."),
    ] = None,
    policy: PolicyOption = None,
    profile: ProfileOption = None,
    allow: AllowOption = None,
    method: Annotated[str, typer.Option(help="The method to judge each URL with.")] = "GET",
    subresource: Annotated[
        bool, typer.Option("--subresource", help="Judge each URL as a page's image or script.")
    ] = False,
    after: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Judge as if the task had read this while signed in. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each URL.")] = False,
) -> None:
    """Validate a policy and explain each URL, with no network use. Exits 2 if the policy is invalid."""
    from outgate._config import load_policy, scope_from_flags
    from outgate_policies.model.origins import origin_of
    from outgate_policies.model.rules import RuleError, parse_method

    if not (urls or policy or profile or allow):
        raise UsageError("nothing to check: give --policy FILE, or --allow RULE and a URL")
    try:
        method = parse_method(method)
    except RuleError:
        raise UsageError("--method: give one HTTP method, such as POST") from None
    if not all(map(origin_of, after or ())):
        raise UsageError("--after: give a whole URL, as in https://mail.example/")
    loaded = load_policy(policy)
    scope = loaded.compile(scope_from_flags(loaded, profile, allow))
    if not urls:
        typer.echo(
            f"{policy} is valid: {_contents(loaded)}" if policy else "The rules are valid.", err=as_json
        )
        return
    if not (profile or allow):
        names = f" ({', '.join(loaded.profiles)})" if loaded.profiles else ""
        typer.echo(f"outgate: the scope is empty: give --allow RULE or --profile NAME{names}", err=True)

    from outgate._config.explain import Explainer

    explainer = Explainer(loaded, scope, method, subresource, after or ())
    for url in _each_url(urls):
        typer.echo((_as_json if as_json else _as_text)(explainer.explain(url)))


def _each_url(arguments: list[str]) -> Iterator[str]:
    for argument in arguments:
        if argument != "-":
            yield argument
            continue
        # Split as bytes: only a line feed ends a line, so that output and input stay in step.
        for line in sys.stdin.buffer:
            yield line.decode("utf-8-sig", "replace").removesuffix("\n").removesuffix("\r")


def _as_json(result: "Explanation") -> str:
    verdict = result.verdict
    return json.dumps(
        {"url": result.url, "origin": result.origin, "decision": verdict.decision, "reason": verdict.reason}
    )


def _as_text(result: "Explanation") -> str:
    verdict = result.verdict
    reason = "" if verdict.decision == "allow" else f"{verdict.reason}: "
    return f"{verdict.decision}  {printable(result.url)}\n       {reason}{result.note}"


def _contents(policy: "Policy") -> str:
    counts: dict[str, Sized] = {
        "profiles": policy.profiles,
        "tasks": policy.tasks,
        "groups": policy.groups,
        "deny entries": policy.deny,
        "canaries": policy.canaries,
        "credentials": policy.credentials,
        "webhooks": policy.webhooks,
    }
    listed = ", ".join(f"{kind} {len(entries)}" for kind, entries in counts.items() if entries)
    return listed or "it has no profile or task, so by itself it allows nothing"
