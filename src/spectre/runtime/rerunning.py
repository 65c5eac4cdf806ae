"""Starting a loop from the middle of a finished one, without repeating an effect."""

from functools import partial

from spectre.engine.controls import require_no_twin
from spectre.engine.events import Origin
from spectre.engine.reruns import rerun_origin, risky_ahead, risky_calls
from spectre.engine.views import LoopView
from spectre.errors import Conflict, Denied, quote
from spectre.runtime.starting import Starting
from spectre.store import commits, instances, loops
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, LoopRow, StoredLoop
from spectre.values.portable import Value


class Rerunning(Starting):
    async def rerun_loop(
        self, id: str, *, from_step: int | str | None = None, new_id: str | None = None, repeat_effects: bool = False
    ) -> LoopView:
        """A new loop from the state before a step of a finished one: a step's number, or a node's last visit."""
        host, key = self._host, self._key(id)

        def read(tx: Transaction) -> tuple[StoredLoop, Origin, list[Value]]:
            stored = loops.load(tx, loops.row_of(tx, key))
            return stored, *rerun_origin(stored.program, id, loops.journal(tx, key), from_step)

        stored, origin, effects = await host.read(read, long=True)
        if effects and not repeat_effects:
            listed = ", ".join(f"{quote(effect['operation'])} at step {effect['step']}" for effect in effects[:20])
            message = f"a rerun from step {origin.step} would repeat {listed}; choose a later step, or repeat_effects"
            raise Conflict(message, code="would_repeat_effects", details={"effects": effects})
        if not repeat_effects:
            require_no_twin(stored.program, stored.loop, host.registered)
        first = self._first_commit(stored.definition, stored.materialization(), new_id, origin)
        risky = set() if repeat_effects else risky_ahead(stored.program, origin.node, host.agent)
        require_alone = partial(self._require_alone, stored, first.before, risky, set())

        def write(tx: Transaction) -> LoopRow | Denied:
            instances.lock(tx, self.id)  # so that of two reruns asked for at once, the second sees the first
            require_alone(tx)
            return commits.start(tx, [first], {})[0]

        await host.read(require_alone, long=True)  # long journals are better read before the lock is taken
        return await self._shown(self._begun(first, await host.write(write, long=True)))

    def _require_alone(
        self, stored: StoredLoop, new: LoopRow, risky: set[str], cleared: set[str], tx: Transaction
    ) -> None:
        """Refuse if another rerun has called one of the `risky` operations, or may. Others are added to `cleared`."""
        if not risky or loops.find(tx, new.key):
            return
        for other in loops.other_reruns(tx, stored.row):
            if other.id in cleared:
                continue
            journal = loops.journal(tx, other.key)
            calls = risky if other.status == PRUNED else risky_calls(stored.program, journal, self._host.agent)
            if shared := sorted(risky & calls):
                raise Conflict(
                    f"this work was already rerun as {quote(other.id)}, and both could call "
                    f"{', '.join(map(quote, shared[:20]))}; go on with that loop, or pass repeat_effects",
                    code="would_repeat_effects",
                    details={"rerun": other.id, "operations": shared},
                )
            cleared.add(other.id)
