"""Recordings: what crossed a loop's boundary, as data that a person may also write by hand.

Exported ones have a `moment`, which gives their order, so their position in the list does not matter.
"""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import astuple

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine.computing import Identity, identity
from spectre.engine.events import Origin, OutcomeStatus
from spectre.errors import Invalid, Problems, join
from spectre.values.canonical import digest_of
from spectre.values.cost import to_cost
from spectre.values.portable import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    Value,
    check_integer,
    check_name,
    decode,
    encode,
    measure,
)

DISCARDED = "result_discarded"
"""The code of an attempt whose result could not be committed, and that ran again."""
EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
"""The range of a rehearsal's clock."""

_Time = Annotated[datetime, Meta(tz=True)]
_Count = Annotated[int, Meta(ge=0, lt=2**53)]
_Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
CallSource: TypeAlias = Literal["attempt", "reconciler", "late"]
"""What gave a Call's ending: the attempt, its reconciler, or the attempt after it had timed out."""


class RecordedError(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    code: str
    message: str | None = None
    retryable: bool = False
    details: Value = None

    @property
    def text(self) -> str:
        return self.code if self.message is None else self.message


class RecordedUsage(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    cost: Decimal | None = None
    duration_ms: _Count = 0
    jitter: Annotated[int, Meta(ge=0, le=50)] = 0


class _Recording(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind"):
    moment: _Count | None = None
    within: str | None = None
    """The id of the child that it belongs to. Each loop of a tree counts its own moments."""


class _OfVisit(_Recording, frozen=True, kw_only=True):
    operation_ref: str
    input_digest: _Digest
    occurrence: _Count | None = None
    item: _Count | None = None
    value: Value = None
    error: RecordedError | None = None


class Call(_OfVisit, frozen=True, kw_only=True, tag="call"):
    """The end of an attempt or, after an unknown one of a reconcilable operation, the reconciler's answer."""

    status: OutcomeStatus
    receipt: Value = None
    usage: RecordedUsage = RecordedUsage()
    terms: Terms | None = None
    source: CallSource | None = None
    began: _Count | None = None
    """The moment of its intent. It is needed to know which other items of an `each` were in flight with it."""


class Resolution(_OfVisit, frozen=True, kw_only=True, tag="resolution"):
    status: Literal["ok", "error", "retry"]


class RecordedChild(_Recording, frozen=True, kw_only=True, tag="child"):
    """A child, whose own recordings are `within` its id. Its `moment` is when its parent took its report."""

    id: str
    work: str
    input_digest: _Digest
    occurrence: _Count | None = None
    item: _Count | None = None
    node: str | None = None
    arrival: _Count = 1
    began: _Count | None = None
    dismissed: bool = False
    """Its parent was stopping, or had a winner, by the time of its report."""


class RecordedSignal(_Recording, frozen=True, kw_only=True, tag="signal"):
    name: str
    payload: Value = None


class Timeout(_Recording, frozen=True, kw_only=True, tag="timeout"):
    """A wait for this signal, or for these, timed out. A plain timer needs no recording."""

    name: str | Annotated[list[str], Meta(min_length=1)]


class Computation(_Recording, frozen=True, kw_only=True, tag="computation"):
    """What the formulas read at the loop's nth `arrival` at a node or, with an `item`, for that item's input."""

    node: str
    arrival: _Count = 1
    item: _Count | None = None
    now: _Time | None = None
    seed: str | None = None
    loop: Identity = {}
    error: RecordedError | None = None
    """Why the worker refused to evaluate them."""


class _Placed(_Recording, frozen=True, kw_only=True):
    """A recording that applies just before the loop's nth `arrival` at a node or, with `arrived`, during it."""

    node: str
    arrival: _Count = 1
    arrived: bool = False
    before_item: _Count | None = None
    """In an `each` that was still computing its items' inputs, the first that it had not."""


class Amendment(_Placed, frozen=True, kw_only=True, tag="amendment"):
    changes: dict[str, Value]


class Stop(_Placed, frozen=True, kw_only=True, tag="stop"):
    pass


class EarlySignal(_Placed, frozen=True, kw_only=True, tag="early_signal"):
    """A signal that the loop held when checking its early signals became too costly."""

    name: str
    payload: Value = None


class Refusal(_Placed, frozen=True, kw_only=True, tag="refusal"):
    """A dispatch that the host's Authority, a contract or the budget did not allow."""

    arrived: bool = True
    item: _Count = 0
    error: RecordedError
    fatal: bool = True


class Request(_Placed, frozen=True, kw_only=True, tag="request"):
    """The host's rules held these items for an approval. A node that has no items has item 0."""

    arrived: bool = True
    items: Annotated[list[_Count], Meta(min_length=1)]


class Decision(_Recording, frozen=True, kw_only=True, tag="decision"):
    """A person's answer for all the calls that a loop holds."""

    approved: bool
    by: str | None = None
    reason: str | None = None


class Start(_Recording, frozen=True, kw_only=True, tag="start"):
    """Where a rerun began, the Authority's limits, and what formulas read until a Computation says otherwise."""

    origin: Origin | None = None
    limits: Limits | None = None
    is_child: bool = False
    """Its `limits` are then its share, which the Program's own budget cannot raise."""
    max_value_bytes: Annotated[int, Meta(ge=1, le=MAX_VALUE_BYTES)] | None = None
    now: _Time | None = None
    seed: str | None = None
    loop: Identity = {}


Intervention: TypeAlias = Amendment | Stop | Refusal | Request | EarlySignal
Recording: TypeAlias = (
    Call | Resolution | RecordedChild | RecordedSignal | Timeout | Decision | Intervention | Computation | Start
)
_decoder = msgspec.json.Decoder(Recording)


def recording_to_data(recording: Recording) -> dict[str, Value]:
    data: dict[str, Value] = decode(encode(recording))
    if isinstance(recording, Call | Resolution) and recording.status == "ok":
        data.setdefault("value", None)
    return data


def read_recordings(data: Value) -> list[Recording]:
    if not isinstance(data, list | tuple):
        raise Invalid.at("recordings", "malformed_recording", "must be a list")
    problems, recordings = Problems(), []
    for position, raw in enumerate(data):
        try:
            recordings.append(_read(raw))
        except (Invalid, msgspec.ValidationError) as error:
            problems.add(join("recordings", position), "malformed_recording", str(error))
    refuse(problems)
    return recordings


def refuse(problems: Problems) -> None:
    if problems:
        raise Invalid(str(problems[0]), code=problems[0].code, problems=problems)


def _read(raw: Value) -> Recording:
    if type(raw) is not dict:
        raise Invalid("must be a map")
    measure(raw, limit=4 * MAX_VALUE_BYTES, depth=2 * MAX_DEPTH)
    recording: Recording = _decoder.decode(encode(_without_shorthands(raw)))
    if isinstance(recording, Call | Resolution):
        _check_ending(recording, has_value="value" in raw)
    if isinstance(recording, Call | Resolution | Refusal | Computation) and recording.error:
        check_name(recording.error.code, "error.code")
        measure(recording.error.details, "error.details")
    if isinstance(recording, Start | Computation):
        _check_setting(recording)
    if isinstance(recording, Call):
        _check_call(recording)
    if isinstance(recording, RecordedChild):
        check_name(recording.id, "id")
    if isinstance(recording, EarlySignal):
        measure(recording.payload, "payload")
    if isinstance(recording, Start):
        _check_start(recording)
    return recording


def _without_shorthands(raw: dict[str, Value]) -> dict[str, Value]:
    """Expand the shorthands: no `kind` for a call, `input` for its digest, and a string for an error."""
    data = {"kind": "call", **raw}
    if "input" in data:
        input_digest = digest_of(data.pop("input"))
        if data.setdefault("input_digest", input_digest) != input_digest:
            raise Invalid("its `input_digest` is not the digest of its `input`")
    if type(error := data.get("error")) is str:
        # The report shows codes and no content, so only a single word is taken as the code.
        data["error"] = {"code": error} if len(error.split()) == 1 else {"code": "operation_error", "message": error}
    return data


def _check_ending(recording: Call | Resolution, has_value: bool) -> None:
    if has_value != (recording.status == "ok"):
        raise Invalid("it has a `value` if, and only if, its status is ok")
    if (recording.status == "ok" and recording.error) or (recording.status == "error" and not recording.error):
        raise Invalid("it has an `error` if its status is error, and none if that is ok")
    measure(recording.value, "value")


def _check_call(call: Call) -> None:
    if call.source == "late" and call.status not in ("ok", "invalid"):
        raise Invalid("only a result can come late")
    if call.usage.cost is not None:
        to_cost(call.usage.cost, "usage.cost")
    _check_amounts(call.terms, "terms")


def _check_setting(recording: Start | Computation) -> None:
    if recording.now and not EARLIEST <= recording.now <= LATEST:
        raise Invalid(f"`now` must be between the years {EARLIEST.year} and {LATEST.year}")
    known = identity("", "")
    if not all(name in known and isinstance(value, str | None) for name, value in recording.loop.items()):
        raise Invalid(f"`loop` may give a string for each of {', '.join(known)}")


def _check_start(start: Start) -> None:
    _check_amounts(start.limits, "limits")
    if origin := start.origin:
        measure(origin.state, "origin.state")
        measure(origin.last_result, "origin.last_result")
        for _, result in origin.kept.results if origin.kept else ():
            measure(result, "origin.kept")
        measure(origin.kept and origin.kept.items, "origin.kept")
        for counter in origin.counters.values():
            check_integer(counter.passes, "origin.counters", least=0)


def _check_amounts(amounts: Terms | Limits | None, at: str) -> None:
    for amount in astuple(amounts) if amounts else ():
        if type(amount) is int:
            check_integer(amount, at, least=0)
        elif type(amount) is Decimal:
            to_cost(amount, at)
