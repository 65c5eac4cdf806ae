"""Starting a loop from the middle of a finished one, without repeating an effect."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from spectre.agent.hints import to_portable
from spectre.contracts.rates import Quota
from spectre.engine.controls import require_safe_to_continue
from spectre.engine.events import Event, Origin
from spectre.errors import Conflict, Denied, NotFound, quote
from spectre.generations.instances import InstanceRecord
from spectre.runtime import scripting
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.runtime.starting import Begun, begun, existing, first_commit
from spectre.skills.definitions import Definition
from spectre.skills.successors import carried_over, what_changed
from spectre.store import commits, instances, loops, quotas
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Commit, Key, LoopRow, StoredLoop
from spectre.values.paths import MISSING
from spectre.values.portable import MAX_VALUE_BYTES, ValueLimit
from spectre.views.reruns import rerun_origin, risky_ahead, risky_calls, would_repeat
from spectre.views.supplying import PastStep
from spectre.worker.sidelane import UNLIMITED, Account

_RACES, _DRAINING = 5, "definition_draining"


class Rerun(Struct, frozen=True, kw_only=True):
    """What a host asks for."""

    from_step: int | str | None = None
    new_id: str | None = None
    repeat_effects: bool = False
    result: object = MISSING
    by: str | None = None
    asks_again: bool = False


class _Prepared(NamedTuple):
    origin: LoopRow
    first: Commit
    risky: set[str]
    """The operations that no other rerun may have called."""
    change: str | None
    """What keeps it from the active Definition, if its own is draining."""

    def explained(self, refusal: Denied) -> Denied:
        if not (self.change and refusal.code == _DRAINING):
            return refusal
        message = f"{refusal.message}, and the active one {self.change}; start the Work anew, or activate the old one"
        return Denied(message, code=refusal.code)


class _Found(NamedTuple):
    """The new id was taken, perhaps in the same millisecond by a process that made the same rerun."""

    row: LoopRow


async def rerun(backend: Backend, key: Key, asked: Rerun) -> Begun:
    for races_left in reversed(range(_RACES)):
        prepared = await _prepare(backend, key, asked)
        answer = await _start(backend, prepared)
        if not isinstance(answer, Denied):
            return answer
        is_overtaken = answer.code == _DRAINING and not prepared.change  # by another Activation
        if not (is_overtaken and races_left):
            raise prepared.explained(answer)
    raise AssertionError


async def foresee(backend: Backend, key: Key, asked: Rerun, earlier: Mapping[str, set[str]]) -> set[str]:
    """Raise what `rerun` would, and write no loop. It gives the risky operations that the rerun could call.

    `earlier` has those of the reruns that would have been made before it, by their origins' ids.
    """
    prepared = await _prepare(backend, key, asked)

    def read(tx: Transaction) -> tuple[InstanceRecord, list[LoopRow], Quota, float]:
        record = instances.read(tx, key[0])
        others = list(loops.other_reruns(tx, prepared.origin)) if prepared.risky else []
        quota = record.quota or prepared.first.quota
        return record, others, quota, quotas.room_to_start(tx, key[0], quota)

    record, others, quota, room = await backend.read(read, long=True)
    for other in others:
        theirs = await _calls_of(backend, other, prepared.risky)
        _require_apart(other.id, prepared.risky, theirs | earlier.get(other.id, set()))
    if isinstance(answer := commits.admit(record, prepared.first), Denied):
        raise prepared.explained(answer)
    if len(earlier) >= room:
        refusal = quotas.exceeded(key[0], quota)
        raise Denied(f"{refusal.message} by then, unless some end meanwhile", code=refusal.code)
    return prepared.risky


async def _prepare(backend: Backend, key: Key, asked: Rerun) -> _Prepared:
    stored, instance = await backend.loader.loop(key), key[0]
    if root := stored.row.root:
        raise Conflict(f"a child cannot be rerun alone; rerun its root, {quote(root)}", code="is_child")
    definition, generation, change = await _home(backend, stored)
    origin = await _origin(backend, stored, asked, definition)
    starter = await backend.input_types.starter(backend.agent, definition)

    def make() -> Commit:
        sealed, started = stored.materialization(), stored.started
        if definition.ref != stored.definition.ref:
            sealed = carried_over(sealed, starter.registry, definition, generation)
        return first_commit(
            backend,
            starter,
            instance,
            definition,
            sealed,
            asked.new_id,
            origin,
            labels=started.labels,
            scheduled_at=started.scheduled_at,
            by=asked.by,
        )

    first = await backend.sidelane.run(Account(instance, UNLIMITED), make)
    risky = set() if asked.repeat_effects else risky_ahead(definition.tree, stored.name, origin.node, backend.agent)
    return _Prepared(stored.row, first, risky, change)


async def _home(backend: Backend, stored: StoredLoop) -> tuple[Definition, int, str | None]:
    """The Definition for a rerun, the Instance's generation, and what keeps the rerun from the active Definition."""
    own, instance = stored.definition, stored.row.instance
    record = await backend.read(partial(instances.read, instance=instance))
    if own.shortcut:
        return await scripting.for_rerun(backend, stored), record.generation, None
    if record.lifecycle.get(own.ref) != "draining":
        return own, record.generation, None
    active = await backend.loader.definition(record.require_activation().definition_ref)
    change = await backend.sidelane.run(Account(instance, UNLIMITED), partial(what_changed, own, active, stored.name))
    return own if change else active, record.generation, change


async def _origin(backend: Backend, stored: StoredLoop, asked: Rerun, home: Definition) -> Origin:
    journal, may_repeat = Journal(backend, stored.row, stored.definition), asked.repeat_effects
    find = partial(rerun_origin, stored.program, stored.row.id)
    origin, effects = await journal.through(
        lambda events: find(events, asked.from_step, not may_repeat, asked.asks_again)
    )

    def after_the_step(events: Iterator[Event]) -> Origin:
        step = PastStep(stored.definition.tree, stored.name, origin, events)
        step.require_allowed([backend.agent.authority, stored.authority, home.authority])
        with ValueLimit(stored.loop.max_value_bytes or MAX_VALUE_BYTES):
            return step.after(to_portable(asked.result, "result"), backend.agent)

    if asked.result is not MISSING:
        origin = await journal.through(after_the_step)
        effects = [effect for effect in effects if effect["step"] > origin.step]
    if not may_repeat:
        if effects:
            raise would_repeat(origin.step, effects)
        require_safe_to_continue(stored.loop, stored.operations_ahead, backend.registered)
    return origin


async def _start(backend: Backend, prepared: _Prepared) -> Begun | Denied:
    origin, first, risky, _ = prepared
    cleared: set[str] = set()

    def write(tx: Transaction) -> LoopRow | Denied | _Found | list[LoopRow]:
        """Start the loop, or give the other reruns whose journals must be read first."""
        instances.lock(tx, origin.instance)  # so that it sees any rerun or erasure that was asked for at the same time
        loops.row_of(tx, origin.key)
        if row := loops.find(tx, first.before.key):
            return _Found(row)
        others = loops.other_reruns(tx, origin) if risky else ()
        return [other for other in others if other.id not in cleared] or commits.start(tx, [first], {})[0]

    while isinstance(answer := await backend.write(write, long=True), list):
        for other in answer:
            _require_apart(other.id, risky, await _calls_of(backend, other, risky))
            cleared.add(other.id)
    if isinstance(answer, _Found):
        return existing(backend, answer.row, first.before.work, first.before.input_digest)
    return answer if isinstance(answer, Denied) else begun(backend, first, answer)


async def _calls_of(backend: Backend, other: LoopRow, if_unknown: set[str]) -> set[str]:
    """The risky operations that another rerun has called, or may. Nothing is known of one that is pruned or damaged."""
    if other.status != PRUNED and not other.damage:
        with suppress(Corrupt, NotFound):
            journal = await Journal.of(backend, other)
            works, name = journal.definition.tree, f"{other.skill_id}/{other.work}"
            return await journal.through(lambda events: risky_calls(works, name, events, backend.agent))
    return if_unknown


def _require_apart(rival: str, risky: set[str], theirs: set[str]) -> None:
    if shared := sorted(risky & theirs):
        raise Conflict(
            f"this work was already rerun as {quote(rival)}, and both could call "
            f"{', '.join(map(quote, shared[:20]))}; go on with that loop, or pass repeat_effects",
            code="would_repeat_effects",
            details={"rerun": rival, "operations": shared},
        )
