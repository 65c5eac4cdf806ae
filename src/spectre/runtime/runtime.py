"""The asynchronous Runtime and Instance: the one implementation."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias, TypedDict, Unpack, get_args

from msgspec import Struct

from spectre.agent.agent import Agent
from spectre.contracts.authority import Authority
from spectre.engine.state import Status
from spectre.errors import Invalid, SpectreError, StoreUnavailable, nearest
from spectre.generations.activation import Transition
from spectre.generations.instances import InstanceRecord
from spectre.program.program import Program
from spectre.runtime.backend import Backend, Drive
from spectre.runtime.installing import Publishable, publication_of
from spectre.runtime.instance import AsyncInstance
from spectre.runtime.reading import list_loops
from spectre.skills.definitions import Candidate, Definition, mount
from spectre.skills.skill import Skill, as_skill
from spectre.store import catalog, instances, leases
from spectre.store.database import Transaction
from spectre.store.definition_cache import DefinitionCache
from spectre.store.locations import database_at
from spectre.store.store import Store
from spectre.values.documents import parse
from spectre.values.fields import one_of
from spectre.values.portable import MAX_DEPTH, MIB, Value, check_integer, check_name
from spectre.views.filters import LoopFilter
from spectre.views.summaries import LoopSummary
from spectre.worker.observers import Observer, check_observers
from spectre.worker.sidelane import UNLIMITED, Account

if TYPE_CHECKING:
    from spectre.rehearsal.replay import ReplayReport

Transitions: TypeAlias = Mapping[str, Transition] | None
_PAGE = 200


class RuntimeOptions(TypedDict, total=False):
    drive: Drive
    """`all` (the default) picks up any due loop of the Agent, `own` only those it starts or controls, `none` none."""
    lease_ms: int
    concurrency: int
    """The most loops that it drives at once."""
    memory_mb: int
    """The most that the values of the loops which it drives may take, with the Definitions that it has parsed."""
    grace_ms: int
    """How long closing waits for operations in flight."""
    create: bool
    """False refuses a place that holds no store yet, and leaves it as it is."""
    deps: object
    clock: Callable[[], float] | None
    """Seconds since 1970, in place of the store's clock."""
    observers: Sequence[Observer]


class RolloutReport(Struct):
    activated: int = 0
    already_active: int = 0
    refusals: dict[str, dict[str, Value]] = {}
    """Each refusal's `code`, `message` and `details`, by Instance."""


class AsyncRuntime:
    """An Agent on a store: a file's path, a `postgresql://` URL or `":memory:"`.

    Without an Agent it only reads and controls.
    """

    def __init__(self, agent: Agent | None, store: str | os.PathLike[str], **options: Unpack[RuntimeOptions]) -> None:
        if agent is not None and not isinstance(agent, Agent):
            raise Invalid.at("agent", "wrong_type", "must be an Agent")
        for name in options.keys() - RuntimeOptions.__annotations__.keys():
            raise Invalid.at(name, "unknown_field", f"unknown option{nearest(name, RuntimeOptions.__annotations__)}")
        database = database_at(store)
        database.may_create = options.get("create", True)
        if clock := options.get("clock"):
            database.clock = lambda: round(clock() * 1000)
        memory = check_integer(options.get("memory_mb", 1_024), "memory_mb") * MIB
        database.definitions.memory = memory // 16
        self.agent = agent
        self._backend = Backend(
            agent,
            Store(database),
            drive=one_of(get_args(Drive))(options.get("drive", "all"), "drive"),
            lease_ms=check_integer(options.get("lease_ms", 15_000), "lease_ms"),
            concurrency=check_integer(options.get("concurrency", 100), "concurrency"),
            memory=memory,
            shortcuts=DefinitionCache(memory // 16),
            grace_ms=check_integer(options.get("grace_ms", 10_000), "grace_ms", least=0),
            deps=options.get("deps"),
            observers=check_observers(options.get("observers", ())),
        )

    async def __aenter__(self) -> Self:
        await self._backend.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Let operations in flight finish, up to the grace period, and give back the leases."""
        await self._backend.close()

    async def wait_closed(self) -> None:
        """Wait until the Runtime is closed. Raises `worker_ended` if it closed because its worker failed."""
        await self._backend.wait_closed()

    def instance(self, id: str = "default") -> AsyncInstance:
        return AsyncInstance(self._backend, check_name(id, "instance"))

    async def instances(self, *, limit: int = 100, after: str = "") -> list[str]:
        """A page of the Instances' ids, in order."""
        page = after and check_name(after, "after"), check_integer(limit, "limit")
        return await self._backend.read(lambda tx: instances.page(tx, *page))

    async def loops(
        self,
        *,
        status: Status | Sequence[Status] | None = None,
        work: str | None = None,
        awaiting_signal: bool = False,
        limit: int = 100,
        after: LoopSummary | str | None = None,
        newest_first: bool = False,
        labels: Mapping[str, str] | None = None,
        id_prefix: str | None = None,
        error_code: str | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
    ) -> list[LoopSummary]:
        """A page of loops across Instances. With `awaiting_signal`, all that wait for a person or a service."""
        wanted = LoopFilter.of(
            status=status,
            work=work,
            awaiting_signal=awaiting_signal,
            labels=labels,
            id_prefix=id_prefix,
            error_code=error_code,
            created_after=created_after,
            created_before=created_before,
        )
        return await list_loops(self._backend, None, wanted, limit, after, newest_first)

    async def wait_idle(self) -> None:
        """Wait until no loop of the Agent is running or due, but for those whose operations this Runtime lacks."""
        backend = self._backend

        def is_busy(tx: Transaction) -> bool:
            return leases.is_busy(
                tx,
                backend.agent.name,
                backend.worker.claims.can_meet if backend.worker else lambda _: True,
                backend.lease_ms,
            )

        while await backend.read(is_busy):
            await asyncio.sleep(0.05)

    async def publish(
        self, *skills: Publishable, authority: Authority | None = None, provenance: Value = None
    ) -> Candidate:
        """Mount Skills under the Agent's Authority, narrowed by `authority`. Nothing is activated."""
        definition = await self._mount(skills, authority)
        return await self._backend.write((await publication_of(self._backend, "", definition, provenance)).write)

    async def candidate(self, ref: str) -> Candidate:
        """By its ref, or by a beginning that no other shares."""
        return await self._backend.read(lambda tx: catalog.candidate(tx, ref))

    async def candidates(self) -> list[Candidate]:
        """Oldest first."""
        return await self._backend.read(catalog.candidates)

    async def rollout(
        self,
        candidate: Candidate | str,
        *,
        transitions: Transitions | Callable[[AsyncInstance], Transitions | Awaitable[Transitions]] = None,
        instances: Iterable[str] | None = None,
        progress: Callable[[RolloutReport], object] | None = None,
        force: bool = False,
    ) -> RolloutReport:
        """Activate a Candidate on these Instances or, by default, on all that have an Activation of its Agent.

        Each is its own commit, and those already done are passed over, so after an interruption just call it again.
        """
        target = await self.candidate(candidate.ref if isinstance(candidate, Candidate) else candidate)
        report = RolloutReport()
        async for name in _names(self._backend, instances):
            instance = self.instance(name)
            try:
                record = await _record(self._backend, name)
                if instances is None and not (record.activation and record.activation.agent == target.agent):
                    continue
                if record.activation and record.activation.definition_ref == target.definition_ref:
                    report.already_active += 1
                else:
                    chosen = transitions(instance) if callable(transitions) else transitions
                    chosen = await chosen if inspect.isawaitable(chosen) else chosen
                    await instance.activate(
                        target, expected_generation=record.generation, skill_state_transitions=chosen, force=force
                    )
                    report.activated += 1
            except StoreUnavailable:
                raise
            except SpectreError as error:
                report.refusals[name] = error.to_data()
            if progress:
                progress(report)
        return report

    async def restore(self, document: Mapping[str, Value] | str | bytes) -> AsyncInstance:
        """Load a checkpoint, or its JSON text, as a new Instance whose unfinished loops are paused."""
        from spectre.store.checkpoints import Restoration

        await self._backend.open()
        data = (
            parse(document, limit=2**40, depth=2 * MAX_DEPTH, yaml=False).data
            if isinstance(document, str | bytes)
            else document
        )
        restoration = await self._backend.sidelane.run_aside(
            Account("", UNLIMITED), partial(Restoration, data, self._backend.store.now())
        )
        await self._backend.write(restoration.write, long=True)
        return self.instance(restoration.instance)

    async def replay(
        self,
        candidate: Candidate | str | Publishable | Sequence[Publishable] | None = None,
        *,
        authority: Authority | None = None,
        instance: str | None = None,
        work: str | None = None,
        status: Status | Sequence[Status] | None = None,
        since: datetime | None = None,
        limit: int | None = None,
        progress: Callable[["ReplayReport"], object] | None = None,
    ) -> "ReplayReport":
        """Rehearse past loops, newest first, on a Candidate or on unpublished Skills. It calls and writes nothing.

        `authority` adds rules and limits. With no Candidate, each loop is judged on the Definition that it ran.
        """
        from spectre.runtime.replaying import Replay, replay_loops

        if candidate is None:
            definition = None
        elif isinstance(candidate, Candidate | str):
            ref = (await self.candidate(candidate) if isinstance(candidate, str) else candidate).definition_ref
            definition = await self._backend.loader.definition(ref)
        else:
            definition = await self._mount(
                [candidate] if isinstance(candidate, Skill | Program | type) else candidate, None
            )
        replay = Replay(self._backend, definition, authority)
        return await replay_loops(replay, instance, work, status, since, limit, progress)

    async def _mount(self, documents: Iterable[Publishable], authority: Authority | None) -> Definition:
        backend, given = self._backend, list(documents)
        return await backend.sidelane.run(
            Account("", UNLIMITED), lambda: mount(map(as_skill, given), backend.agent, authority)
        )


async def _names(backend: Backend, names: Iterable[str] | None) -> AsyncIterator[str]:
    if names is not None:
        for name in [names] if isinstance(names, str) else names:
            yield check_name(name, "instances")
        return
    after = ""
    while page := await backend.read(partial(instances.page, after=after, limit=_PAGE)):
        after = page[-1]
        for name in page:
            yield name


async def _record(backend: Backend, instance: str) -> InstanceRecord:
    return await backend.read(partial(instances.read, instance=instance))
