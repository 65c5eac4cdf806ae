"""What an Instance records of itself: its Activation, its Definitions' lifecycle, and its owner."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spectre.contracts.rates import Quota
from spectre.errors import Conflict, Denied, NotFound, quote
from spectre.generations.bindings import StateBinding, refuse_if_held, unpurged
from spectre.values.portable import Record, Value, check_integer

Lifecycle: TypeAlias = Literal["active", "draining", "revoked", "purged"]


class BindingPointer(Record, frozen=True):
    branch_id: str
    state_generation: int
    state_schema_ref: str

    @classmethod
    def to(cls, binding: StateBinding) -> Self:
        return cls(binding.branch_id, binding.state_generation, binding.state_schema_ref)


class Activation(Record, frozen=True, kw_only=True):
    """An Instance's current Definition, and the state that each of its Skills sees."""

    generation: int
    definition_ref: str
    candidate_ref: str
    agent: str
    bindings: dict[str, BindingPointer] = {}
    """The selected branch of each Skill that has one."""
    without_state: list[str] = []
    fencing_token: int
    activated_at: datetime
    provenance: Value = None


class Claimant(Struct, frozen=True):
    """Who asks to write: a Runtime, which has no token, or a handle from `own()`, which has its fencing token."""

    id: str
    token: int | None = None


class InstanceRecord(Struct, frozen=True, omit_defaults=True):
    id: str
    activation: Activation | None = None
    lifecycle: dict[str, Lifecycle] = {}
    owner: str | None = None
    fencing_token: int = 0
    held_until: int = 0
    """When the lease of `own()` ends. Without a lease, the next claimant simply becomes the owner."""
    quota: Quota | None = None
    """In place of its Agent's."""

    @property
    def generation(self) -> int:
        return self.activation.generation if self.activation else 0

    def expect_generation(self, expected: int | None) -> None:
        if expected is not None and check_integer(expected, "expected_generation", least=0) != self.generation:
            message = f"{quote(self.id)} is at generation {self.generation}, not {expected}"
            raise Conflict(message, code="stale_generation", details={"generation": self.generation})

    def require_activation(self) -> Activation:
        if self.activation is None:
            message = f"the Instance {quote(self.id)} has no active Definition; check its id, or install a Skill on it"
            raise NotFound(message, code="no_activation")
        return self.activation

    def require(self, definition_ref: str, *allowed: Lifecycle | None) -> None:
        """Refuse unless a Definition's lifecycle here is one of these. None stands for one never activated."""
        if (status := self.lifecycle.get(definition_ref)) not in allowed:
            message = f"the Definition {definition_ref[:12]} is {status or 'not active'} on {quote(self.id)}"
            raise Denied(message, code=f"definition_{status or 'inactive'}")


def owned(record: InstanceRecord, claimant: Claimant, now: int, hold_ms: int | None = None) -> InstanceRecord:
    """The record with the claimant as its owner. With `hold_ms`, others are refused for that long."""
    is_held = record.held_until > now
    # A lapsed lease is lost even if nobody took the Instance, because a step may have written in the gap.
    if claimant.token is not None and not (is_held and claimant == Claimant(record.owner or "", record.fencing_token)):
        raise Conflict(f"this handle no longer owns {quote(record.id)}; call own() again", code="ownership_lost")
    if record.owner != claimant.id:
        if is_held:
            message = f"{quote(record.id)} is held by an owner; wait, or write through the handle that own() gave"
            raise Conflict(message, code="instance_owned")
        record = replace(record, owner=claimant.id, fencing_token=record.fencing_token + 1, held_until=0)
    return record if hold_ms is None else replace(record, held_until=now + hold_ms)


def released(record: InstanceRecord, claimant: Claimant) -> InstanceRecord:
    return replace(record, owner=None, held_until=0) if record.owner == claimant.id else record


def revoked(record: InstanceRecord, definition_ref: str) -> InstanceRecord:
    record.require(definition_ref, None, "active", "draining", "revoked")
    return replace(record, lifecycle=record.lifecycle | {definition_ref: "revoked"})


def purged(
    record: InstanceRecord, definition_ref: str, bindings: Iterable[StateBinding], loops: list[str]
) -> InstanceRecord:
    """`loops` names the Definition's loops that are not pruned."""
    record.require(definition_ref, "active", "draining", "revoked", "purged")
    refuse_if_held(
        f"the Definition {definition_ref[:12]}",
        "definition_held",
        activation=record.activation is not None and record.activation.definition_ref == definition_ref,
        branches=[each.branch_id for each in unpurged(bindings) if each.definition_ref == definition_ref],
        loops=loops,
    )
    return replace(record, lifecycle=record.lifecycle | {definition_ref: "purged"})


def require_writable(record: InstanceRecord, binding: StateBinding) -> None:
    """Only the selected branch of the active Definition takes a write."""
    record.require(binding.definition_ref, "active", "draining")
    if binding.status != "active":
        message = f"the branch {quote(binding.branch_id)} of {quote(binding.skill_id)} is no longer the active one"
        raise Denied(message, code="definition_superseded")
