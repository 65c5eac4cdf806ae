"""The blocking Runtime and Instance: the asynchronous ones, on an event loop in a thread of their own."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from spectre.agent.agent import Agent
from spectre.runtime.instance import AsyncInstance
from spectre.runtime.portal import Passage, Portal
from spectre.runtime.runtime import AsyncRuntime, RolloutReport, RuntimeOptions, Transitions
from spectre.skills.definitions import Candidate
from spectre.values.portable import Value
from spectre.views.cursors import WatchedEntry

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: "Instance | Runtime", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._portal.call(method(self._inner, *args, **kwargs))

    return call


class Instance:
    """One subject's loops, Skill state and events."""

    def __init__(self, portal: Portal, inner: AsyncInstance) -> None:
        self.id = inner.id
        self._portal, self._inner = portal, inner

    def __repr__(self) -> str:
        return f"<Instance {self.id!r}>"

    start = _blocking(AsyncInstance.start)
    run = _blocking(AsyncInstance.run)
    start_script = _blocking(AsyncInstance.start_script)
    check_script = _blocking(AsyncInstance.check_script)
    stubs = _blocking(AsyncInstance.stubs)
    materialize = _blocking(AsyncInstance.materialize)
    start_execution = _blocking(AsyncInstance.start_execution)
    rerun_loop = _blocking(AsyncInstance.rerun_loop)
    rerun_loops = _blocking(AsyncInstance.rerun_loops)
    admit = _blocking(AsyncInstance.admit)
    events = _blocking(AsyncInstance.events)
    loop = _blocking(AsyncInstance.loop)
    loops = _blocking(AsyncInstance.loops)
    wait_loop = _blocking(AsyncInstance.wait_loop)
    history = _blocking(AsyncInstance.history)
    recordings = _blocking(AsyncInstance.recordings)
    materialization = _blocking(AsyncInstance.materialization)
    pause_loop = _blocking(AsyncInstance.pause_loop)
    resume_loop = _blocking(AsyncInstance.resume_loop)
    stop_loop = _blocking(AsyncInstance.stop_loop)
    update_and_resume_loop = _blocking(AsyncInstance.update_and_resume_loop)
    resolve_loop = _blocking(AsyncInstance.resolve_loop)
    signal_loop = _blocking(AsyncInstance.signal_loop)
    approve_loop = _blocking(AsyncInstance.approve_loop)
    reject_loop = _blocking(AsyncInstance.reject_loop)
    prune_loops = _blocking(AsyncInstance.prune_loops)
    set_schedule = _blocking(AsyncInstance.set_schedule)
    schedule = _blocking(AsyncInstance.schedule)
    schedules = _blocking(AsyncInstance.schedules)
    pause_schedule = _blocking(AsyncInstance.pause_schedule)
    resume_schedule = _blocking(AsyncInstance.resume_schedule)
    remove_schedule = _blocking(AsyncInstance.remove_schedule)
    set_quota = _blocking(AsyncInstance.set_quota)
    spending = _blocking(AsyncInstance.spending)
    erase_loops = _blocking(AsyncInstance.erase_loops)
    activate = _blocking(AsyncInstance.activate)
    install = _blocking(AsyncInstance.install)
    works = _blocking(AsyncInstance.works)
    activation = _blocking(AsyncInstance.activation)
    activations = _blocking(AsyncInstance.activations)
    definitions = _blocking(AsyncInstance.definitions)
    skill_state = _blocking(AsyncInstance.skill_state)
    skill_state_branches = _blocking(AsyncInstance.skill_state_branches)
    update_skill_state = _blocking(AsyncInstance.update_skill_state)
    transition_skill_state_retention = _blocking(AsyncInstance.transition_skill_state_retention)
    revoke_definition = _blocking(AsyncInstance.revoke_definition)
    purge_definition = _blocking(AsyncInstance.purge_definition)
    checkpoint = _blocking(AsyncInstance.checkpoint)

    def watch(self, id: str, *, after: str | None = None, timeout: float | None = None) -> Iterator[WatchedEntry]:
        """The entries of a loop and its descendants as they come. See `AsyncInstance.watch`."""
        return Passage(self._portal, self._inner.watch(id, after=after, timeout=timeout))

    @contextmanager
    def own(self, *, lease_ms: int | None = None) -> Iterator["Instance"]:
        """Hold the Instance under a renewed lease. Only the handle given may activate or write Skill state."""
        holding = self._inner.own(lease_ms=lease_ms)
        owner = self._portal.call(holding.__aenter__())
        try:
            yield Instance(self._portal, owner)
        finally:
            self._portal.call(holding.__aexit__(None, None, None))


class Runtime:
    """An Agent on a store: a file's path, a `postgresql://` URL or `":memory:"`. It is open until closed."""

    def __init__(self, agent: Agent | None, store: str | os.PathLike[str], **options: Unpack[RuntimeOptions]) -> None:
        self.agent = agent
        self._inner = AsyncRuntime(agent, store, **options)
        self._portal = Portal(self._inner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let operations in flight finish, up to the grace period, and give back the leases."""
        self._portal.close()

    def wait_closed(self) -> None:
        """Wait until the Runtime is closed. Raises `worker_ended` if it closed because its worker failed."""
        self._portal.wait_closed()

    def instance(self, id: str = "default") -> Instance:
        return Instance(self._portal, self._inner.instance(id))

    instances = _blocking(AsyncRuntime.instances)
    loops = _blocking(AsyncRuntime.loops)
    wait_idle = _blocking(AsyncRuntime.wait_idle)
    publish = _blocking(AsyncRuntime.publish)
    candidate = _blocking(AsyncRuntime.candidate)
    candidates = _blocking(AsyncRuntime.candidates)
    replay = _blocking(AsyncRuntime.replay)

    def restore(self, document: Mapping[str, Value] | str | bytes) -> Instance:
        """Load a checkpoint, or its JSON text, as a new Instance whose unfinished loops are paused."""
        return Instance(self._portal, self._portal.call(self._inner.restore(document)))

    def rollout(
        self,
        candidate: Candidate | str,
        *,
        transitions: Transitions | Callable[[Instance], Transitions] = None,
        instances: Iterable[str] | None = None,
        progress: Callable[[RolloutReport], object] | None = None,
        force: bool = False,
    ) -> RolloutReport:
        """Activate a Candidate across Instances. After an interruption, just call it again."""

        async def choose(instance: AsyncInstance) -> Transitions:
            return (
                await asyncio.to_thread(transitions, self.instance(instance.id))
                if callable(transitions)
                else transitions
            )

        return self._portal.call(
            self._inner.rollout(candidate, transitions=choose, instances=instances, progress=progress, force=force)
        )
