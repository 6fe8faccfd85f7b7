"""One live task: this process's copy of its record, its compiled scope and its memory."""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from outgate._store.base import TASKS, Document, Position, Store, Tail
from outgate._tasks.journal import Follower
from outgate._tasks.pause import Pause
from outgate._tasks.records import Keys, Record
from outgate_addons.ports import Unavailable
from outgate_policies.leaks import CanarySet, Guarded, Watch
from outgate_policies.model.rules import parse_rule
from outgate_policies.model.scope import Scope, ScopeError, parse_scope
from outgate_policies.model.scope_spec import FlowSpec
from outgate_policies.policy import Policy, StandingTask

logger = logging.getLogger(__name__)

_ATTEMPTS = 20


class NoSuchTask(LookupError):
    """It never existed, or it has ended."""


class _Watch(Watch):
    __slots__ = ("__weakref__",)


@dataclass(slots=True)
class Surroundings:
    """What all of a registry's tasks have in common."""

    store: Store
    keys: Keys
    policy: Policy
    canaries: CanarySet
    changed: Callable[["LiveTask"], None]
    pause: Pause


class LiveTask:
    def __init__(
        self,
        around: Surroundings,
        task_id: str,
        record: Record,
        document: Document,
        standing: StandingTask | None = None,
    ) -> None:
        self.id = task_id
        self.stored, self.document, self.standing = record, document, standing
        self.scope = Scope()
        self.placeholders: Mapping[str, str] = {}
        self.problem: str | None = None
        """Why the policy in force leaves this task with nowhere to go."""
        self.unsaved_freeze = False
        self.own = False
        """It lasts as long as this process."""
        self.used_at = 0.0
        self._around = around
        self._token_hash = around.keys.hash_token(task_id, standing.token) if standing else record.token_hash
        self._ended = False
        self._editing = asyncio.Lock()
        self._follower: Follower | None = None
        self._resets, self._resets_seen = 0, -1
        self._compile()

    @property
    def watch(self) -> Watch:
        return self._following().watch

    @property
    def remembered(self) -> int:
        """How much of what it has read is in this process's memory."""
        return self._follower.watch.size if self._follower else 0

    def unload(self) -> None:
        """Free that memory until the next `refresh`. Only for a task with no unfinished request."""
        if self._follower and self._follower.drop(self._new_watch()):
            self._resets_seen = -1

    @property
    def frozen(self) -> bool:
        return self.stored.frozen or self.unsaved_freeze

    @property
    def reset_at(self) -> float:
        return self.stored.reset_at

    @property
    def paused(self) -> bool:
        return self._around.pause.state.paused

    @property
    def expires_at(self) -> float | None:
        return self.document.expires_at if self.stored.kind == "api" else None

    @property
    def alive(self) -> bool:
        deadline = None if self.standing or self.own else self.document.expires_at
        return not self._ended and (deadline is None or time.time() < deadline)

    def opens_with(self, token: str) -> bool:
        return hmac.compare_digest(self._around.keys.hash_token(self.id, token), self._token_hash)

    async def refresh(self) -> None:
        self.used_at = time.monotonic()
        # With a store of our own, every change went through this object.
        if self._around.store.shared or self._resets != self._resets_seen:
            resets = self._resets
            with suppress(NoSuchTask):
                await self._following().catch_up(self._fetch)
                self._resets_seen = resets
            self._around.store.check_settled()

    async def check_journal(self) -> None:
        """Show the store how far we have read. If it has less, the journal is lost for every replica."""
        if self._follower:
            await self._around.store.follow(self.id, self._follower.furthest)

    async def record(self, entry: bytes) -> None:
        try:
            await self._following().catch_up(self._fetch, entry)
        except NoSuchTask:
            # A standing task outlives its login, so text must not be released as if it were remembered.
            raise Unavailable("the task has ended") from None

    async def freeze(self) -> None:
        """In force here at once. If the store is away, the registry saves it when it is back."""
        if not self.frozen:
            self.unsaved_freeze = True
            self._around.changed(self)
        if self.unsaved_freeze:
            with suppress(Unavailable, NoSuchTask):
                await self.edit(lambda record: replace(record, frozen=True) if self.frozen else record)
                self.unsaved_freeze = False

    async def reset(self) -> None:
        def cleared(record: Record) -> Record:
            return replace(record, frozen=False, lost=False, widened=[], permitted=[], reset_at=time.time())

        try:
            await self.edit(cleared, reset=True)
        finally:
            # Also after a failure, as the write may have happened.
            self._resets += 1

    def end(self) -> None:
        if not self._ended:
            self._ended = True
            self._around.changed(self)

    def follow_policy(self) -> None:
        before = self.scope
        self._compile()
        if self.scope != before:
            self._around.changed(self)

    async def edit(
        self, change: Callable[[Record], Record], *, expires_at: float | None = None, reset: bool = False
    ) -> None:
        """Store `change` of the record, starting over whenever another replica got there first."""
        async with self._editing:
            for _ in range(_ATTEMPTS):
                if not self.alive:
                    raise NoSuchTask
                self._around.store.check_settled()
                deadline = expires_at or self.document.expires_at
                if await self._put(change(self.stored), self.document.version, deadline, reset):
                    return
                await self._reload()
        raise Unavailable("the task is being changed from too many places at once")

    async def reload(self) -> None:
        async with self._editing:
            await self._reload()

    async def _reload(self) -> None:
        for _ in range(_ATTEMPTS):
            document = await self._around.store.get(TASKS, self.id)
            record = document and self._around.keys.unseal(self.id, document.value)
            if self._ended:
                return
            if record and document and not self._went_back(record, document):
                if not (self.standing and document.expires_at):
                    self._adopt(record, document)
                    return
                wanted = record  # another replica's policy has dropped this task, but ours has not
            elif self.standing:
                wanted = self._without_trust(record)
            else:
                await self._end_with_record(went_back=bool(record))
                return
            if await self._put(wanted, document.version if document else None, None, reset=False):
                return
        raise Unavailable("the task is being changed from too many places at once")

    def _went_back(self, record: Record, document: Document) -> bool:
        """Whether the store has lost a change that we saw."""
        # A replica that started on an emptied store took this standing task for a new one.
        made_again = record.created_at != self.stored.created_at
        differs = document != self.document and record != self.stored
        return made_again or (differs and record.revision <= self.stored.revision)

    def _without_trust(self, record: Record | None) -> Record:
        """Only the policy can end a standing task. It keeps any freeze, and loses what a person allowed."""
        logger.warning("the store lost changes to standing task %s: reset the task", self.id)
        found = record or self.stored
        return replace(found, lost=True, frozen=found.frozen or self.frozen, widened=[], permitted=[])

    async def _end_with_record(self, went_back: bool) -> None:
        if self.own and not went_back:
            logger.warning("task %s was revoked, or the store lost it: restart for a new one", self.id)
        self.end()
        if went_back:
            logger.warning("the store went back in time: task %s is ended", self.id)
            await self._around.store.delete(TASKS, self.id)

    async def _put(self, record: Record, version: str | None, deadline: float | None, reset: bool) -> bool:
        record = replace(record, revision=max(record.revision, self.stored.revision) + 1)
        store, sealed = self._around.store, self._around.keys.seal(self.id, record)
        document = await store.put(
            TASKS, self.id, sealed, replaces=version, expires_at=deadline, new_journal=reset
        )
        if document:
            self.unsaved_freeze &= not reset
            self._adopt(record, document)
        return document is not None

    def _adopt(self, record: Record, document: Document) -> None:
        before, self.stored, self.document = self.stored, record, document
        if (record.spec, record.widened, record.permitted) != (before.spec, before.widened, before.permitted):
            self.follow_policy()
        if record.frozen != before.frozen:
            self._around.changed(self)

    def _following(self) -> Follower:
        # Made on first use: a replica may never serve most of the tasks that it knows.
        if not self._follower:
            self._follower = Follower(self.id, self._new_watch())
        return self._follower

    def _new_watch(self) -> Watch:
        self._configure(watch := _Watch(self._around.keys.journal_key(self.id)))
        return watch

    async def _fetch(self, position: Position, append: Sequence[bytes]) -> Tail:
        for _ in range(_ATTEMPTS):
            if self._ended:
                raise NoSuchTask
            tail = await self._around.store.follow(self.id, position, append)
            if not tail or tail.version != self.document.version:
                await self.reload()
            if tail:
                if self._around.store.shared:
                    await self._around.pause.notice(tail.pause_version)
                return tail._replace(lost=True) if self.stored.lost else tail
        raise Unavailable("the store keeps losing the task")

    def _compile(self) -> None:
        policy, keys = self._around.policy, self._around.keys
        try:
            spec = self.standing.spec if self.standing else parse_scope(self.stored.spec)
            scope = policy.compile(spec, lambda name: keys.placeholder(self.id, name))
            if widened := tuple(map(parse_rule, self.stored.widened)):
                scope = replace(scope, origins=scope.origins + widened)
            if permitted := tuple(policy.flow(FlowSpec.model_validate(one)) for one in self.stored.permitted):
                scope = replace(scope, flows=scope.flows + permitted)
            self.problem = None
        except ScopeError as error:
            self.problem, scope = str(error), self._closed_scope()
        if scope != self.scope:
            self.scope = scope
        self.placeholders = {login.name: login.placeholder for login in scope.logins if login.placeholder}
        if self._follower:
            self._configure(self._follower.watch)

    def _closed_scope(self) -> Scope:
        """Nowhere to go, but a leak is still reported, and a listener still says why it refuses."""
        last, canaries = self.scope, self.scope.canaries
        with suppress(ScopeError):
            own = parse_scope({"canaries": self.stored.spec.get("canaries", [])})
            canaries = canaries or self._around.policy.compile(own).canaries
        return Scope(
            canaries=canaries, on_leak=last.on_leak, listener=last.listener, allow_from=last.allow_from
        )

    def _configure(self, watch: Watch) -> None:
        policy = self._around.policy
        # Not a one-time code's placeholder, since honest requests hold the same few digits by chance.
        guarded = [
            Guarded(login.name, login.placeholder, login.origin)
            for login in self.scope.logins
            if login.placeholder and not login.digits
        ]
        watch.configure(self.scope, self._around.canaries, policy.limits, guarded)
