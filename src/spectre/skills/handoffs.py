"""Handoffs between Flows and Works. A handoff is only data until `instance.admit` acts on it."""

from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

from spectre.errors import Invalid, quote
from spectre.skills.materialization import Materialization
from spectre.values.canonical import digest_of, sealed
from spectre.values.portable import MAX_DEPTH, MAX_VALUE_BYTES, Record, Value, check_name, copy, measure

Direction: TypeAlias = Literal["flow_to_work", "work_to_work", "work_to_flow"]


class FlowEvent(Record, frozen=True):
    """An admitted handoff to a Flow, as `instance.events` gives it. `handoff` is what `Handoff.event` returned."""

    sequence: int
    at: datetime
    handoff: dict[str, Value]


class Handoff(Record, frozen=True, forbid_unknown_fields=True):
    """`source` and `target` are a Flow's name, or a Work as `skill/work` or its id. The digest is computed."""

    direction: Direction
    definition_ref: str
    source: str
    target: str
    input: Value = None
    parent_id: str | None = None
    correlation_id: str | None = None
    provenance: Value = None
    digest: str = ""

    def __post_init__(self) -> None:
        if self.direction not in ("flow_to_work", "work_to_work", "work_to_flow"):
            raise Invalid.at("direction", "unknown_value", "must be flow_to_work, work_to_work or work_to_flow")
        for name in ("definition_ref", "source", "target"):
            check_name(getattr(self, name), name)
        for name in ("parent_id", "correlation_id"):
            if getattr(self, name) is not None:
                check_name(getattr(self, name), name)
        for name in ("input", "provenance"):
            measure(getattr(self, name), name)
            msgspec.structs.force_setattr(self, name, copy(getattr(self, name)))
        if not self.digest:
            msgspec.structs.force_setattr(self, "digest", sealed(self.to_data())["digest"])
        self.verify()

    @classmethod
    def from_data(cls, data: Value) -> "Handoff":
        measure(data, limit=2 * MAX_VALUE_BYTES, depth=MAX_DEPTH + 1)
        try:
            handoff = msgspec.convert(data, cls)
        except msgspec.ValidationError as error:
            raise Invalid.at("", "invalid_handoff", f"not a Handoff: {error}") from None
        if data.get("digest") != handoff.digest:
            raise Invalid.at("digest", "missing_field", "a stored Handoff has its digest")
        return handoff

    def verify(self) -> None:
        if sealed(self.to_data())["digest"] != self.digest:
            raise Invalid.at("digest", "digest_mismatch", "the Handoff does not match its digest")

    def validate_target(self, materialization: Materialization) -> None:
        """Raise `Invalid` unless the Materialization has the Definition, Work and input that the handoff names."""
        self.verify()
        materialization.verify()
        work = materialization.program.id
        for part, same in [
            ("direction", self.direction != "work_to_flow"),
            ("definition_ref", self.definition_ref == materialization.definition_ref),
            ("target", self.target in (work, f"{materialization.mount['skill_id']}/{work}")),
            ("input", digest_of(self.input) == materialization.projection["input_digest"]),
        ]:
            if not same:
                raise Invalid.at(part, "handoff_mismatch", "the Materialization is not this handoff's target")

    def event(self) -> dict[str, Value]:
        """The event for the target Flow. Nothing is called or started."""
        self.verify()
        if self.direction != "work_to_flow":
            raise Invalid.at(
                "target", "handoff_mismatch", f"{quote(self.target)} is a Work, and only a Flow gets events"
            )
        return self.to_data()
