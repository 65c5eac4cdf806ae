"""The JSON that the API takes and gives, where that is not one of the Runtime's own records."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from spectre.errors import Problem
from spectre.generations import activation
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation, Lifecycle
from spectre.schedules.rules import Overlap
from spectre.schedules.views import ScheduleView
from spectre.skills.works import WorkView
from spectre.values.portable import MAX_NAME_LENGTH, Record, Value
from spectre.views.history import HistoryEntry

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class Body(Struct, forbid_unknown_fields=True, kw_only=True):
    def given(self) -> dict[str, Any]:
        """The fields as keyword arguments for the Runtime's method, which uses the same names."""
        return {name: value for name in self.__struct_fields__ if (value := getattr(self, name)) is not UNSET}


class Start(Body):
    work: str
    input: Value = field(default_factory=dict)
    id: Name | None = None
    labels: dict[str, str] | None = None
    context: dict[str, Value] | None = None


class Scheduling(Body):
    """Exactly one of `cron` and `every_ms`."""

    work: str
    input: Value = field(default_factory=dict)
    cron: str | None = None
    every_ms: int | None = None
    timezone: str = "UTC"
    overlap: Overlap = "skip"
    catch_up: bool = True
    labels: dict[str, str] | None = None
    context: dict[str, Value] | None = None


class Message(Body):
    text: str
    id: Name | None = None
    labels: dict[str, str] | None = None
    meta: dict[str, Value] | None = None
    context: dict[str, Value] | None = None
    scope: Name | None = None
    expected_generation: int | None = None


class QuotaLimits(Body):
    running: int | None = None
    unfinished: int | None = None
    cost: float | int | str | None = None
    per_ms: int | UnsetType = UNSET


class OwnQuota(Body):
    quota: QuotaLimits | None


class Control(Body, kw_only=True):
    expected_revision: int | None = None


class Resumption(Control, kw_only=True):
    repeat_effects: bool = False


class Amendment(Resumption, kw_only=True):
    changes: dict[str, Value]


class Resolution(Control, kw_only=True):
    """Exactly one of `result`, `error` and `retry`."""

    result: Value | UnsetType = UNSET
    error: str | dict[str, str] | None = None
    retry: bool = False
    attempt_id: Name | None = None


class Signalling(Control, kw_only=True):
    name: Name
    payload: Value = None
    signal_id: Name | None = None
    wait_id: Name | None = None


class Approval(Control, kw_only=True):
    wait_id: Name | None = None


class Rejection(Approval, kw_only=True):
    reason: str | None = None


class Rerun(Body):
    from_step: int | str | None = None
    new_id: Name | None = None
    repeat_effects: bool = False
    result: Value | UnsetType = UNSET


class Reruns(Body):
    status: list[Literal["failed", "stopped"]] | None = None
    work: str | None = None
    labels: dict[str, str] | None = None
    id_prefix: str | None = None
    error_code: str | None = None
    created_after: datetime | None = None
    created_before: datetime | None = None
    limit: int | None = None
    repeat_effects: bool = False
    dry_run: bool = False


class Erasure(Body):
    """Either `id` or `labels`."""

    id: Name | None = None
    labels: dict[str, str] | None = None
    dry_run: bool = False


class Publication(Body):
    """Each of `skills` is a Skill or Program document, as data or as text."""

    skills: list[dict[str, Value] | str]
    provenance: Value = None


class Init(activation.Init, frozen=True, tag="init", tag_field="kind", forbid_unknown_fields=True): ...


class Fork(activation.Fork, frozen=True, tag="fork", tag_field="kind", forbid_unknown_fields=True): ...


class Carry(activation.Carry, frozen=True, tag="carry", tag_field="kind", forbid_unknown_fields=True): ...


class Migrate(activation.Migrate, frozen=True, tag="migrate", tag_field="kind", forbid_unknown_fields=True): ...


class Resume(activation.Resume, frozen=True, tag="resume", tag_field="kind", forbid_unknown_fields=True): ...


class Abandon(activation.Abandon, frozen=True, tag="abandon", tag_field="kind", forbid_unknown_fields=True): ...


class ActivationOptions(Body, kw_only=True):
    expected_generation: int | None = None
    skill_state_transitions: dict[str, Init | Fork | Carry | Migrate | Resume | Abandon] = {}
    provenance: Value = None
    force: bool = False


class Activating(ActivationOptions, kw_only=True):
    candidate: Name


class Installation(ActivationOptions, kw_only=True):
    """Each of `skills` is a Skill or Program document, as data or as text. A script is `{id, version, script}`."""

    skills: list[dict[str, Value] | str] = []
    remove: list[Name] = []


class StateUpdate(Body):
    state: Value
    expected_generation: int
    expected_revision: int
    state_schema_ref: str


class History(Record, frozen=True):
    history: list[HistoryEntry]


class SchedulePage(Record, frozen=True):
    schedules: list[ScheduleView]
    next: str | None
    """Pass it as `after`. It is null on the last page."""


class Removed(Record, frozen=True):
    removed: str


class Works(Record, frozen=True):
    works: list[WorkView]


class Definitions(Record, frozen=True):
    definitions: dict[str, Lifecycle]


class Branches(Record, frozen=True):
    branches: list[StateBinding]


class Error(Struct):
    code: str
    message: str
    problems: list[Problem]
    details: dict[str, Value] = {}


class Refusal(Struct):
    error: Error


class Activations(Record, frozen=True):
    activations: list[Activation]
