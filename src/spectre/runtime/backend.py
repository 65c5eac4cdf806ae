"""What a Runtime and its Instances share: the Agent, the store and the worker, opened on first use."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeAlias, TypeVar

from spectre.agent.agent import Agent
from spectre.agent.forks import call_in_children, inherited_runtime
from spectre.analysis.rules import require_sound_rules
from spectre.contracts.rates import NO_QUOTA, Quota
from spectre.errors import Conflict, Invalid
from spectre.generations.instances import Claimant
from spectre.runtime.lookout import Lookout
from spectre.store.database import Transaction
from spectre.store.definition_cache import DefinitionCache
from spectre.store.records import Key, LoopRow, StoredLoop
from spectre.store.store import Store
from spectre.store.turns import NO_INSTANCE, Gates, in_turn_of
from spectre.values.portable import check_name
from spectre.worker.controls import Controlled, Controls
from spectre.worker.event_loop import worker_ended
from spectre.worker.input_types import InputTypes
from spectre.worker.loading import Loader
from spectre.worker.observers import Observer, announce, announce_start, logger
from spectre.worker.resources import Resources
from spectre.worker.sidelane import Sidelane
from spectre.worker.waiters import Waiters
from spectre.worker.worker import Worker

T = TypeVar("T")
Drive: TypeAlias = Literal["all", "own", "none"]
_STARTS_AT_A_TIME = 100


@dataclass(eq=False)
class Backend:
    registered: Agent | None
    store: Store
    drive: Drive
    lease_ms: int
    concurrency: int
    memory: int
    grace_ms: int
    deps: object
    observers: Sequence[Observer]
    worker: Worker | None = None
    waiters: Waiters = field(default_factory=Waiters)
    claimant: Claimant = field(default_factory=lambda: Claimant(secrets.token_hex(8)))
    shortcuts: DefinitionCache = field(default_factory=DefinitionCache)
    starts: Gates = field(default_factory=lambda: Gates(_STARTS_AT_A_TIME))
    mounts: Gates = field(default_factory=lambda: Gates(1))
    state: Literal["new", "open", "closed", "inherited"] = "new"
    _closed: asyncio.Event = field(default_factory=asyncio.Event)
    _supervisor: asyncio.Task[None] | None = None
    _cause_of_end: str | None = None
    _opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    _exits: AsyncExitStack = field(default_factory=AsyncExitStack)

    def __post_init__(self) -> None:
        self.sidelane = Sidelane(self.memory)
        self.input_types = InputTypes(self.store)
        self.loader = Loader(self.store.database, self.sidelane, self.read)
        self.lookout = Lookout(partial(self.read, long=True))
        self.controls = Controls(self.loader, self.sidelane, self.store.now, self.read, self.write, self.changed)

    @property
    def agent(self) -> Agent:
        if self.registered is None:
            raise Invalid("this needs the Agent, and the Runtime was opened without one", code="agent_required")
        return self.registered

    @property
    def default_quota(self) -> Quota:
        return self.registered.quota if self.registered else NO_QUOTA

    async def open(self) -> None:
        """An Instance's call may be the first, and the worker's tasks must not go on in that Instance's turn."""
        await in_turn_of(NO_INSTANCE, self._open())

    async def _open(self) -> None:
        if self.state == "inherited":
            raise inherited_runtime()
        async with self._opening, AsyncExitStack() as stack:
            if self._cause_of_end:
                raise worker_ended(self._cause_of_end)
            if self.state == "closed":
                raise Conflict("the Runtime is closed", code="runtime_closed")
            if self.state == "open":
                return
            if self.registered and self.drive != "none":
                require_sound_rules(self.registered.authority, self.registered)
            call_in_children(self._leave_to_parent)
            await self.store.open()
            stack.push_async_callback(self.store.close)
            self.input_types.since = self.store.now()
            stack.callback(self.sidelane.close)
            if self.registered and self.drive != "none":
                deps = await stack.enter_async_context(self.registered.dependencies(self.deps))
                resources = Resources(
                    self.registered,
                    self.store,
                    self.waiters,
                    self.observers,
                    deps,
                    self.lease_ms,
                    self.sidelane,
                    self.controls,
                    self.started,
                )
                self.worker = Worker(
                    resources, own_only=self.drive == "own", concurrency=self.concurrency, memory=self.memory
                )
                self._supervisor = asyncio.create_task(self._supervise(resources))
            self._exits, self.state = stack.pop_all(), "open"

    async def close(self) -> None:
        if self.state == "inherited":
            return
        async with self._opening, self._exits:
            if self._supervisor:
                self._supervisor.cancel()
            await self._close_worker()

    async def wait_closed(self) -> None:
        if self.state in ("new", "inherited"):
            await self.open()
        await self._closed.wait()
        if self._cause_of_end:
            raise worker_ended(self._cause_of_end)

    async def _supervise(self, resources: Resources) -> None:
        """A worker that can no longer claim or renew gives back its loops, and every call then says why."""
        cause = await resources.fatal_faults.get()
        if self.state == "inherited":
            return
        logger.error("the worker ended: %s", cause)
        async with self._opening:
            self._cause_of_end = cause
            await self._close_worker()

    async def _close_worker(self) -> None:
        try:
            if self.worker and self.state == "open":
                await self.worker.close(self.grace_ms)  # its operations may still use this Runtime
        finally:
            self.state = "closed"
            self._closed.set()

    def _leave_to_parent(self) -> None:
        if self.worker:
            self.worker.resources.is_inherited = True
        self.state, self.worker = "inherited", None

    async def read(self, work: Callable[[Transaction], T], *, long: bool = False) -> T:
        if self.state != "open":
            await self.open()
        return await self.store.read(work, long=long)

    async def write(self, work: Callable[[Transaction], T], *, long: bool = False) -> T:
        if self.state != "open":
            await self.open()
        return await self.store.write(work, long=long)

    def changed(self, change: Controlled) -> None:
        announce(self.observers, *change)
        self.notice(change.after.row)

    def started(self, new: StoredLoop) -> None:
        announce_start(self.observers, new)
        self.notice(new.row)

    def notice(self, row: LoopRow) -> None:
        if self.worker:
            self.worker.notice(row)
        self.waiters.answer(row.key, None)


def key_of(instance: str, id: str) -> Key:
    return instance, check_name(id, "id")


def optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else check_name(name, what)
