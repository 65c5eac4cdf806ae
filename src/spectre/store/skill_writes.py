"""An operation's write of Skill state, which lands in the same commit as its result."""

from dataclasses import dataclass

from spectre.errors import Conflict, Denied
from spectre.generations.bindings import with_state
from spectre.generations.instances import require_writable
from spectre.store import instances
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import LoopRow
from spectre.store.side_writes import Refusal, SideWrite
from spectre.values.moments import moment
from spectre.values.portable import Value


@dataclass
class SkillWrite(SideWrite):
    """A new state, from an operation that read `revision`. It takes no ownership of the Instance."""

    row: LoopRow
    item: int
    revision: int
    state: Value

    def prepare(self, tx: Transaction) -> Refusal | None:
        row = self.row
        try:
            record = instances.lock(tx, row.instance)
            binding = instances.pinned_branch(tx, row.instance, row.skill_id, row.branch_id or "")
            require_writable(record, binding)
            if record.held_until > tx.now:
                return Refusal("wait", self.item, "instance_owned", "the Instance is held by an owner")
            binding.expect(revision=self.revision)
        except (Denied, Corrupt) as error:
            return Refusal("hold", self.item, error.code, error.message)
        except Conflict as error:  # another loop wrote first
            return Refusal("repeat", self.item, error.code, error.message)
        self._written = with_state(binding, self.state, record.fencing_token, moment(tx.now))
        return None

    def apply(self, tx: Transaction) -> None:
        instances.save_bindings(tx, self.row.instance, [self._written])
