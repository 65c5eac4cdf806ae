"""A branch of a Skill's state, and the changes that may be made to one."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias, get_args

from msgspec.structs import replace

from spectre.errors import Conflict, Invalid, quote
from spectre.values.canonical import digest_of
from spectre.values.fields import one_of
from spectre.values.portable import Record, Value, copy, measure

Retention: TypeAlias = Literal["retained", "gc_eligible", "abandoned", "purged"]
RETENTIONS: tuple[Retention, ...] = get_args(Retention)

_STALE = {"state_generation": "stale_generation", "revision": "stale_revision", "state_schema_ref": "stale_schema"}
_HOLDERS = {
    "loops": "loops (finish and prune them)",
    "children": "child branches (purge them)",
    "branches": "branches (purge them)",
}
_NAMES_IN_MESSAGE = 20


class StateBinding(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One branch of a Skill's state. Its Skill, schema, generation, lineage and Definition never change."""

    skill_id: str
    state_schema_ref: str
    state_generation: int
    branch_id: str
    parent_branch_id: str | None
    definition_ref: str
    revision: int
    """Starts at 0, and rises with each change of `state` or `retention`, but not of `status`."""
    fencing_token: int
    """The Instance's fencing token when the branch last changed."""
    status: Literal["active", "dormant"]
    retention: Retention
    state: Value
    created_at: datetime
    updated_at: datetime
    provenance: Value
    receipt: str = ""
    """The digest of the binding with this field empty."""

    def sealed(self) -> Self:
        return replace(self, receipt=digest_of(replace(self, receipt="").to_data()))

    def verified(self) -> Self:
        if self.sealed().receipt != self.receipt:
            raise Invalid.at("", "digest_mismatch", f"the branch {quote(self.branch_id)} does not match its receipt")
        return self

    def changed(self, fencing_token: int, now: datetime, **changes: Any) -> Self:
        revision = self.revision + 1 if "state" in changes or "retention" in changes else self.revision
        return replace(self, **changes, revision=revision, fencing_token=fencing_token, updated_at=now).sealed()

    def expect(self, **expected: object) -> None:
        for name, value in expected.items():
            if (actual := getattr(self, name)) != value:
                message = f"the {name} of {quote(self.skill_id)} is {quote(actual)}, not {quote(value)}"
                raise Conflict(message, code=_STALE[name], details={name: actual})


def with_state(binding: StateBinding, state: Value, fencing_token: int, now: datetime) -> StateBinding:
    measure(state, "state")
    return binding.changed(fencing_token, now, state=copy(state))


def with_retention(
    binding: StateBinding,
    retention: Retention,
    branches: Iterable[StateBinding],
    loops: list[str],
    fencing_token: int,
    now: datetime,
) -> StateBinding:
    """Move a dormant branch toward being purged. `branches` are its Skill's, and `loops` its Definition's."""
    subject, retention = f"the branch {quote(binding.branch_id)}", one_of(RETENTIONS)(retention, "retention")
    refuse_if_held(subject, "branch_held", activation=binding.status == "active")
    if RETENTIONS.index(retention) <= RETENTIONS.index(binding.retention):
        raise Conflict(f"{subject} is {binding.retention}, and retention only goes forward", code="invalid_retention")
    if (binding.retention, retention) == ("retained", "purged"):
        raise Conflict(f"make {subject} gc_eligible before purging it", code="invalid_retention")
    if retention != "abandoned":  # abandoning keeps the value, so loops and children that need it are no obstacle
        children = [each.branch_id for each in unpurged(branches) if each.parent_branch_id == binding.branch_id]
        refuse_if_held(subject, "branch_held", loops=loops, children=children)
    state = None if retention == "purged" else binding.state
    return binding.changed(fencing_token, now, retention=retention, state=state)


def unpurged(branches: Iterable[StateBinding]) -> list[StateBinding]:
    return [branch for branch in branches if branch.retention != "purged"]


def refuse_if_held(subject: str, code: str, activation: bool = False, **holders: list[str]) -> None:
    """Refuse to retire a branch or a Definition that something still needs, and name what needs it."""
    if activation:
        raise Conflict(f"{subject} is held by the present Activation", code=code, details={"activation": True})
    if held := {kind: names for kind, names in holders.items() if names}:
        reasons = " and by ".join(f"{_HOLDERS[kind]}: {listed(names)}" for kind, names in held.items())
        raise Conflict(f"{subject} is held by {reasons}", code=code, details=held)


def listed(names: list[str]) -> str:
    shown = ", ".join(map(quote, names[:_NAMES_IN_MESSAGE]))
    return f"{shown} and more" if len(names) > _NAMES_IN_MESSAGE else shown
