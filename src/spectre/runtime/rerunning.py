"""Starting a loop from the middle of a finished one, without repeating an effect."""

from contextlib import suppress

from spectre.engine.controls import require_safe_to_continue
from spectre.errors import Conflict, Denied, NotFound, quote
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.runtime.starting import Begun, begun, first_commit
from spectre.store import commits, instances, loops
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Key, LoopRow
from spectre.views.reruns import rerun_origin, risky_ahead, risky_calls
from spectre.worker.sidelane import UNLIMITED, Account


async def rerun(
    backend: Backend, key: Key, from_step: int | str | None, new_id: str | None, repeat_effects: bool
) -> Begun:
    instance, id = key

    stored = await backend.loader.loop(key)
    if root := stored.row.root:
        raise Conflict(f"a child cannot be rerun alone; rerun its root, {quote(root)}", code="is_child")
    journal = Journal(backend, stored.row, stored.definition)
    origin, effects = await journal.through(lambda events: rerun_origin(stored.program, id, events, from_step))
    if effects and not repeat_effects:
        listed = ", ".join(f"{quote(effect['operation'])} at step {effect['step']}" for effect in effects[:20])
        message = f"a rerun from step {origin.step} would repeat {listed}; choose a later step, or repeat_effects"
        raise Conflict(message, code="would_repeat_effects", details={"effects": effects})
    if not repeat_effects:
        require_safe_to_continue(stored.loop, stored.operations_ahead, backend.registered)
    starter = await backend.input_types.starter(backend.agent, stored.definition)
    first = await backend.sidelane.run(
        Account(instance, UNLIMITED),
        lambda: first_commit(
            backend,
            starter,
            instance,
            stored.definition,
            stored.materialization(),
            new_id,
            origin,
            labels=stored.started.labels,
            scheduled_at=stored.started.scheduled_at,
        ),
    )
    risky = set() if repeat_effects else risky_ahead(stored.definition.tree, stored.name, origin.node, backend.agent)
    cleared: set[str] = set()

    def write(tx: Transaction) -> LoopRow | Denied | list[LoopRow]:
        """Start the loop, or give the other reruns whose journals must be read first."""
        instances.lock(tx, instance)  # so that of two reruns asked for at once, the second sees the first
        others = loops.other_reruns(tx, stored.row) if risky and not loops.find(tx, first.before.key) else ()
        return [other for other in others if other.id not in cleared] or commits.start(tx, [first], {})[0]

    while isinstance(answer := await backend.write(write, long=True), list):
        for other in answer:
            await _require_no_rival(backend, other, risky)
            cleared.add(other.id)
    return begun(backend, first, answer)


async def _require_no_rival(backend: Backend, other: LoopRow, risky: set[str]) -> None:
    """Refuse if another rerun has called one of the `risky` operations, or may."""
    calls = risky  # for all that is known of one that was pruned or is damaged
    if other.status != PRUNED and not other.damage:
        with suppress(Corrupt, NotFound):
            journal = await Journal.of(backend, other)
            works, name = (await backend.loader.definition_of(other)).tree, f"{other.skill_id}/{other.work}"
            calls = await journal.through(lambda events: risky_calls(works, name, events, backend.agent))
    if shared := sorted(risky & calls):
        raise Conflict(
            f"this work was already rerun as {quote(other.id)}, and both could call "
            f"{', '.join(map(quote, shared[:20]))}; go on with that loop, or pass repeat_effects",
            code="would_repeat_effects",
            details={"rerun": other.id, "operations": shared},
        )
