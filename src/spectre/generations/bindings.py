"""A branch of a Skill's state, and the changes that may be made to one."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, TypeAlias, get_args

from msgspec.structs import replace

from spectre.errors import Conflict, Invalid, quote
from spectre.values.canonical import digest_of
from spectre.values.fields import one_of
from spectre.values.portable import Record, Value, copy, measure

Retention: TypeAlias = Literal["retained", "gc_eligible", "abandoned", "purged"]
RETENTIONS: tuple[Retention, ...] = get_args(Retention)


class StateBinding(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Its Skill, schema, generation, lineage and Definition never change."""

    skill_id: str
    state_schema_ref: str
    state_generation: int
    branch_id: str
    parent_branch_id: str | None
    definition_ref: str
    revision: int
    fencing_token: int
    status: Literal["active", "dormant"]
    retention: Retention
    state: Value
    created_at: datetime
    updated_at: datetime
    provenance: Value
    receipt: str = ""
    """The digest of every other field."""

    def changed(self, **changes: Any) -> "StateBinding":
        binding = replace(self, **changes, receipt="")
        return replace(binding, receipt=digest_of(binding.to_data()))

    def verified(self) -> "StateBinding":
        if self.changed().receipt != self.receipt:
            raise Invalid.at("", "digest_mismatch", f"the branch {quote(self.branch_id)} does not match its receipt")
        return self

    def expect(self, **expected: object) -> None:
        for name, value in expected.items():
            if getattr(self, name) != value:
                message = f"the {name} of {quote(self.skill_id)} is {quote(getattr(self, name))}, not {quote(value)}"
                raise Conflict(message, code=f"stale_{name.removeprefix('state_').removesuffix('_ref')}")


def with_state(binding: StateBinding, state: Value, fencing_token: int, now: datetime) -> StateBinding:
    measure(state, "state")
    return binding.changed(
        state=copy(state), revision=binding.revision + 1, fencing_token=fencing_token, updated_at=now
    )


def with_retention(
    binding: StateBinding,
    retention: Retention,
    siblings: Iterable[StateBinding],
    loops: list[str],
    fencing_token: int,
    now: datetime,
) -> StateBinding:
    """Move a dormant branch toward collection. `loops` names retained loops of the branch's Definition."""
    name, retention = quote(binding.branch_id), one_of(RETENTIONS)(retention, "retention")
    if binding.status == "active":
        message = f"the branch {name} is held by the present Activation"
        raise Conflict(message, code="branch_held", details={"activation": True})
    if RETENTIONS.index(retention) <= RETENTIONS.index(binding.retention):
        raise Conflict(
            f"the branch {name} is {binding.retention}, and retention only goes forward", code="invalid_retention"
        )
    if (binding.retention, retention) == ("retained", "purged"):
        raise Conflict(f"make the branch {name} gc_eligible before purging it", code="invalid_retention")
    if retention != "abandoned":
        children = [
            each.branch_id
            for each in siblings
            if each.parent_branch_id == binding.branch_id and each.retention != "purged"
        ]
        refuse_if_held(f"the branch {name}", "branch_held", loops=loops, children=children)
    state = None if retention == "purged" else binding.state
    return binding.changed(
        retention=retention, state=state, revision=binding.revision + 1, fencing_token=fencing_token, updated_at=now
    )


_ADVICE = {
    "loops": "loops (finish and prune them)",
    "children": "child branches (purge them)",
    "branches": "branches (purge them)",
}


def refuse_if_held(subject: str, code: str, **holders: list[str]) -> None:
    if held := {kind: names for kind, names in holders.items() if names}:
        listed = " and by ".join(
            f"{_ADVICE[kind]}: {', '.join(map(quote, names[:20]))}" for kind, names in held.items()
        )
        raise Conflict(f"{subject} is held by {listed}", code=code, details=held)
