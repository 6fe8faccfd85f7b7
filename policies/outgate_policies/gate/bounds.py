"""The part of a scope that the browser kit checks again. It holds no canary, credential or `own_text`."""

from dataclasses import replace
from functools import cached_property
from typing import Self

from pydantic import BaseModel

from outgate_policies.checks.access import check_access, https_redirect
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Scope
from outgate_policies.model.scope_spec import Mode


class Bounds(BaseModel):
    origins: tuple[Rule, ...]
    assets: tuple[Rule, ...]
    unscanned: frozenset[Origin]
    unscanned_rules: tuple[Rule, ...]
    mode: Mode
    enforce: bool
    downloads: bool | tuple[Rule, ...]
    service_workers: bool
    approval_seconds: float

    @classmethod
    def of(cls, scope: Scope, limits: Limits) -> Self:
        return cls(
            **{key: getattr(scope, key) for key in _OF_SCOPE},
            unscanned=scope.unscanned,
            approval_seconds=limits.approval_seconds,
        )

    @cached_property
    def scope(self) -> Scope:
        scope = Scope(**{key: getattr(self, key) for key in _OF_SCOPE})
        # Only the proxy knows the task's credentials, so only it can tell a sign-in from a change.
        return replace(scope, mode="action") if self.mode == "read-signed-in" else scope

    def admit(self, request: Request) -> bool:
        if not self.enforce or check_access(request, self.scope) is None:
            return True
        return https_redirect(request, self.scope) is not None


_OF_SCOPE = Bounds.model_fields.keys() - {"unscanned", "approval_seconds"}
