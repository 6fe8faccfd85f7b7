"""The part of a scope that the browser kit checks again. It holds no canary, credential or `own_text`."""

from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel

from outgate_policies.checks.access import check_access, https_redirect
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Request
from outgate_policies.model.origins import Origin
from outgate_policies.model.rules import Rule
from outgate_policies.model.scope import Scope


class Bounds(BaseModel):
    origins: tuple[Rule, ...]
    assets: tuple[Rule, ...]
    unscanned: frozenset[Origin]
    unscanned_rules: tuple[Rule, ...]
    mode: Literal["action", "read-only"]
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
        return Scope(**{key: getattr(self, key) for key in _OF_SCOPE})

    def admit(self, request: Request) -> bool:
        if not self.enforce or check_access(request, self.scope) is None:
            return True
        return https_redirect(request, self.scope) is not None


_OF_SCOPE = Bounds.model_fields.keys() - {"unscanned", "approval_seconds"}
