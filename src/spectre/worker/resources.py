"""What the parts of one worker share."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from spectre.agent.agent import Agent
from spectre.agent.threads import Threads
from spectre.errors import StoreUnavailable, quote
from spectre.skills.definitions import Definition
from spectre.store import damage, loops
from spectre.store.commits import Answer
from spectre.store.database import Transaction
from spectre.store.records import Commit, Key, LoopRow, StoredLoop
from spectre.store.retries import retry
from spectre.store.store import Store
from spectre.worker.contexts import OpeningContext
from spectre.worker.controls import Controls
from spectre.worker.health import Health
from spectre.worker.loading import Loader
from spectre.worker.observers import Observer, log, logger
from spectre.worker.quotas import Quotas
from spectre.worker.sidelane import Sidelane
from spectre.worker.waiters import Waiters
from spectre.worker.writers import Queues

T = TypeVar("T")


@dataclass(eq=False)
class Resources:
    agent: Agent
    store: Store
    waiters: Waiters
    observers: Sequence[Observer]
    deps: Any
    lease_ms: int
    sidelane: Sidelane
    controls: Controls
    started: Callable[[StoredLoop], None]
    """Tells this Runtime of a new loop."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    threads: Threads = field(default_factory=lambda: Threads("spectre-operation"))
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    """What closing waits for."""
    loading: dict[Key, LoopRow] = field(default_factory=dict)
    """Loops that are leased, and have no driver yet."""
    writers: Queues = field(default_factory=dict)
    context: OpeningContext = field(default_factory=OpeningContext)
    fatal_faults: asyncio.Queue[str] = field(default_factory=asyncio.Queue)
    closing: bool = False
    closed: bool = False
    is_inherited: bool = False
    _warned: bool = False

    def __post_init__(self) -> None:
        self.loader = Loader(self.store.database, self.sidelane, partial(self.transact, write=False), self.block)
        self._driver_failures: Counter[Key] = Counter()
        self.quotas = Quotas(self.agent.quota, self.store.now, partial(self.transact, write=False))
        self.health = Health(self.lease_ms)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=self.context.copy())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def rely_on(self, *tasks: asyncio.Task[None]) -> None:
        """The worker ends if one of these dies."""
        for task in tasks:
            task.add_done_callback(self._check_end)

    def _check_end(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self.fatal_faults.put_nowait("one of its tasks was cancelled")
        elif error := task.exception():
            logger.debug("one of the worker's tasks raised", exc_info=error)  # a traceback may hold content
            self.fatal_faults.put_nowait(f"one of its tasks raised {type(error).__name__}")

    def lacking(self, definition: Definition, row: LoopRow) -> list[str]:
        """The operations of a loop's tree that this worker lacks. Funding a child takes their contracts."""
        return sorted(definition.tree.operations(f"{row.skill_id}/{row.work}").difference(self.agent.contracts))

    async def persist(self, action: Callable[[], Awaitable[T]]) -> T:
        """Try for as long as the store is out."""
        if self.is_inherited:  # a forked child that runs its parent's event loop leaves the work to the parent
            await asyncio.Event().wait()
        result = await retry(action, self.warn_once)
        self._warned = False
        return result

    async def transact(self, work: Callable[[Transaction], T], *, write: bool) -> T:
        """Persist with a transaction that is safe to repeat."""
        return await self.persist(lambda: self.store.database.run(work, write=write, urgent=True))

    async def commit(self, commit: Commit, *, alone: bool) -> Answer:
        """A commit in doubt may land at any time, so it is sent again unchanged until that is no longer possible.

        The fence lets it in once. After the answer None, read the loop to see whether it did land.
        """
        try:
            answer = await self.store.committer.commit(commit, alone=alone)
        except StoreUnavailable as error:
            self.warn_once(error)
            self.health.failed(commit.before.key)
            try:
                answer = await self.persist(partial(self._commit_again, commit))
            finally:
                self.health.forget(commit.before.key)
        if type(answer) is int:
            self.health.succeeded()
        return answer

    async def _commit_again(self, commit: Commit) -> Answer:
        before = commit.before
        if self.health.is_stalled(before.key):
            row = await self.store.database.run(lambda tx: loops.find(tx, before.key), write=False, urgent=True)
            if row is None or (row.epoch, row.revision) != (before.epoch, before.revision):
                return None
        return await self.store.committer.commit_apart(commit)

    async def block(self, row: LoopRow, reason: str) -> None:
        """Block a loop as corrupt, if this worker has it. No worker takes it again until it is resumed."""
        if row.worker == self.id:
            mark = partial(damage.mark, key=row.key, epoch=row.epoch, status="blocked", reason=reason)
            if await self.transact(mark, write=True):
                log(logging.WARNING, row, None, "is blocked as corrupt")
            self.waiters.answer(row.key, None)

    def driver_raised(self, row: LoopRow, error: Exception) -> None:
        """The first time, the loop's lease runs out and it is recovered like any other. The second, it is blocked."""
        log(logging.ERROR, row, None, "could not be driven: %s", type(error).__name__)
        logger.debug("the driver raised", exc_info=error)
        self._driver_failures[row.key] += 1
        if self._driver_failures[row.key] > 1:
            del self._driver_failures[row.key]
            self.spawn(self.block(row, f"driving the loop {quote(row.id)} raised {type(error).__name__}, twice"))

    def warn_once(self, error: StoreUnavailable) -> bool:
        if not self._warned:
            logger.warning("%s; loops will go on when it is back", error.message)
        self._warned = True
        return True
