"""A child is made in the same commit in which its parent records it."""

from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from spectre.store import commits, instances
from spectre.store.database import Transaction
from spectre.store.records import Commit, LoopRow, StoredLoop
from spectre.store.side_writes import SideWrite


class NewChild(SideWrite):
    def __init__(self, parent: LoopRow, first: Commit) -> None:
        self._parent, self._first = parent, first

    @property
    def new_loop(self) -> StoredLoop:
        return self._first.after

    def apply(self, tx: Transaction) -> None:
        self.apply_all(tx, [self])

    @classmethod
    def apply_all(cls, tx: Transaction, writes: Sequence[Self]) -> None:
        parent = writes[0]._parent
        branches = {parent.skill_id: parent.branch_id}
        if parent.generation and any(write._first.after.row.skill_id != parent.skill_id for write in writes):
            for activation in instances.activations(tx, parent.instance, before=parent.generation + 1, limit=1):
                branches = {skill: pointer.branch_id for skill, pointer in activation.bindings.items()} | branches
        firsts = [(write._first.after.row, write._first) for write in writes]
        commits.insert(tx, [(replace(row, branch_id=branches.get(row.skill_id)), first) for row, first in firsts])
