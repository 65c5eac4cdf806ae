"""Finding what an erasure covers, and removing it."""

from collections.abc import Sequence
from itertools import starmap

from spectre.engine.state import FINISHED
from spectre.store import commits, instances, loops
from spectre.store.database import Transaction, marks
from spectre.store.records import COLUMNS, PRUNED, LoopRow
from spectre.values.labels import Labels

_WITH_LABEL = "SELECT id FROM spectre.labels WHERE instance = ? AND name = ? AND text = ? AND created_us <> -1"


def labelled(tx: Transaction, instance: str, labels: Labels) -> list[LoopRow]:
    """Roots and children alike, oldest first."""
    query = f"""SELECT {COLUMNS} FROM ({" INTERSECT ".join([_WITH_LABEL] * len(labels))}) AS found
                CROSS JOIN spectre.loops AS loops WHERE loops.instance = ? AND loops.id = found.id"""
    values = [value for label in labels.items() for value in (instance, *label)]
    return sorted(starmap(LoopRow, tx.rows(query, *values, instance)), key=lambda row: row.created_us)


def with_reruns(tx: Transaction, roots: Sequence[LoopRow]) -> dict[str, LoopRow]:
    """By id. A tombstone's reruns count too."""
    found, pending = {row.id: row for row in roots}, list(roots)
    for row in pending:
        new = [rerun for rerun in loops.reruns(tx, row.key) if rerun.id not in found]
        found |= {rerun.id: rerun for rerun in new}
        pending += new
    return found


def erase(tx: Transaction, instance: str, ids: Sequence[str]) -> set[str]:
    """Prune those of these trees that have finished. A tombstone loses its input's digest, which could be guessed."""
    instances.lock(tx, instance)  # a rerun either comes first, or finds its origin gone
    for id in sorted(ids):
        commits.prune(tx, instance, FINISHED, None, id=id)
    query = f"""UPDATE spectre.loops SET input_digest = 'erased', needs = ''
                WHERE instance = ? AND id IN ({marks(ids)}) AND status = '{PRUNED}' RETURNING id"""
    return {id for (id,) in tx.rows(query, instance, *ids)}
