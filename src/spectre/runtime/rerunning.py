"""Starting a loop from the middle of a finished one, without repeating an effect."""

from functools import partial

from spectre.contracts.operations import Registry
from spectre.engine.controls import require_safe_to_continue
from spectre.engine.events import Origin
from spectre.errors import Conflict, Denied, quote
from spectre.runtime.backend import Backend
from spectre.runtime.starting import Begun, begun, first_commit
from spectre.store import commits, instances, loops
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Key, LoopRow, StoredLoop
from spectre.values.portable import Value
from spectre.views.reruns import rerun_origin, risky_ahead, risky_calls


async def rerun(
    backend: Backend, key: Key, from_step: int | str | None, new_id: str | None, repeat_effects: bool
) -> Begun:
    instance, id = key

    def read(tx: Transaction) -> tuple[StoredLoop, Origin, list[Value]]:
        stored = loops.load(tx, loops.row_of(tx, key))
        return stored, *rerun_origin(stored.program, id, loops.journal(tx, key), from_step)

    stored, origin, effects = await backend.read(read, long=True)
    if effects and not repeat_effects:
        listed = ", ".join(f"{quote(effect['operation'])} at step {effect['step']}" for effect in effects[:20])
        message = f"a rerun from step {origin.step} would repeat {listed}; choose a later step, or repeat_effects"
        raise Conflict(message, code="would_repeat_effects", details={"effects": effects})
    if not repeat_effects:
        require_safe_to_continue(stored.program, stored.loop, backend.registered)
    first = first_commit(backend, instance, stored.definition, stored.materialization(), new_id, origin)
    risky = set() if repeat_effects else risky_ahead(stored.program, origin.node, backend.agent)
    require_alone = partial(_require_alone, backend.agent, stored, first.before, risky, set())

    def write(tx: Transaction) -> LoopRow | Denied:
        instances.lock(tx, instance)  # so that of two reruns asked for at once, the second sees the first
        require_alone(tx)
        return commits.start(tx, [first], {})[0]

    await backend.read(require_alone, long=True)  # long journals are better read before the lock is taken
    return begun(backend, first, await backend.write(write, long=True))


def _require_alone(
    registry: Registry, stored: StoredLoop, new: LoopRow, risky: set[str], cleared: set[str], tx: Transaction
) -> None:
    """Refuse if another rerun has called one of the `risky` operations, or may. Others are added to `cleared`."""
    if not risky or loops.find(tx, new.key):
        return
    for other in loops.other_reruns(tx, stored.row):
        if other.id in cleared:
            continue
        calls = risky if other.status == PRUNED else risky_calls(stored.program, loops.journal(tx, other.key), registry)
        if shared := sorted(risky & calls):
            raise Conflict(
                f"this work was already rerun as {quote(other.id)}, and both could call "
                f"{', '.join(map(quote, shared[:20]))}; go on with that loop, or pass repeat_effects",
                code="would_repeat_effects",
                details={"rerun": other.id, "operations": shared},
            )
        cleared.add(other.id)
