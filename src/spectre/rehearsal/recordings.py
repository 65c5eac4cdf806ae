"""Recordings: what crossed a loop's boundary, as data that a person may also write by hand."""

from collections import deque
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from spectre.contracts.operations import Terms
from spectre.engine.events import Origin
from spectre.errors import Invalid, Problems, join, quote
from spectre.values.canonical import digest_of
from spectre.values.cost import to_cost
from spectre.values.paths import MISSING, Path
from spectre.values.portable import MAX_DEPTH, MAX_VALUE_BYTES, Value, decode, encode, measure

_Count = Annotated[int, Meta(ge=0, lt=2**53)]


class RecordedError(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    code: str
    message: str = ""
    retryable: bool = False


class RecordedUsage(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    cost: Decimal | None = None
    duration_ms: _Count = 0
    jitter: Annotated[int, Meta(ge=0, le=50)] = 0


class _Recording(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind"):
    pass


class _OfVisit(_Recording, frozen=True, kw_only=True):
    operation_ref: str
    input_digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    occurrence: _Count | None = None
    item: _Count | None = None
    value: Value = None
    error: RecordedError | None = None


class Call(_OfVisit, frozen=True, kw_only=True, tag="call"):
    """The end of an attempt or, after an unknown one of a reconcilable operation, the reconciler's answer."""

    status: Literal["ok", "error", "unknown", "invalid", "not_applied"]
    receipt: Value = None
    usage: RecordedUsage = RecordedUsage()
    terms: Terms | None = None
    source: Literal["attempt", "reconciler", "late"] | None = None


class Resolution(_OfVisit, frozen=True, kw_only=True, tag="resolution"):
    status: Literal["ok", "error", "retry"]


class Answer(_Recording, frozen=True, kw_only=True, tag="signal"):
    name: str
    payload: Value = None


class Timeout(_Recording, frozen=True, kw_only=True, tag="timeout"):
    """A wait for this signal timed out. A plain timer needs no recording."""

    name: str


class Amendment(_Recording, frozen=True, kw_only=True, tag="amendment"):
    """It came once `step` steps had been reached: at the last of them if `arrived`, and otherwise just after it."""

    step: _Count
    changes: list[tuple[Path, Value]]
    arrived: bool = False


class Stop(_Recording, frozen=True, kw_only=True, tag="stop"):
    step: _Count
    arrived: bool = False


class Refusal(_Recording, frozen=True, kw_only=True, tag="refusal"):
    """A dispatch that the host's Authority, contract or budget did not allow."""

    step: _Count
    item: _Count = 0
    error: RecordedError
    fatal: bool = True


class Rerun(_Recording, frozen=True, kw_only=True, tag="origin"):
    origin: Origin


Recording: TypeAlias = Call | Resolution | Answer | Timeout | Amendment | Stop | Refusal | Rerun
_decoder = msgspec.json.Decoder(Recording)


def read_recordings(data: Value) -> list[Recording]:
    if not isinstance(data, list | tuple):
        raise Invalid.at("recordings", "malformed_recording", "must be a list")
    problems, recordings = Problems(), []
    for index, raw in enumerate(data):
        try:
            recordings.append(_read(raw))
        except (Invalid, msgspec.ValidationError) as error:
            problems.add(join("recordings", index), "malformed_recording", str(error))
    if problems:
        raise Invalid(str(problems[0]), code="malformed_recording", problems=problems)
    return recordings


def _read(raw: Value) -> Recording:
    if type(raw) is not dict:
        raise Invalid("must be a map")
    measure(raw, limit=4 * MAX_VALUE_BYTES, depth=2 * MAX_DEPTH)
    data = {"kind": "call", **raw}
    if (input := data.pop("input", MISSING)) is not MISSING and data.setdefault(
        "input_digest", digest_of(input)
    ) != digest_of(input):
        raise Invalid("its `input_digest` is not the digest of its `input`")
    if type(data.get("error")) is str:
        data["error"] = {"code": data["error"]}
    recording: Recording = _decoder.decode(encode(data))
    if isinstance(recording, Call | Resolution):
        if ("value" in data) != (recording.status == "ok"):
            raise Invalid("it has a `value` if, and only if, its status is ok")
        if (recording.error is None and recording.status == "error") or (recording.error and recording.status == "ok"):
            raise Invalid("it has an `error` if its status is error, and none if that is ok")
        measure(recording.value, "value")
    if isinstance(recording, Call):
        for cost in (recording.usage.cost, recording.terms and recording.terms.cost):
            to_cost(cost or 0, "usage.cost")
    return recording


def recording_to_data(recording: Recording) -> dict[str, Value]:
    data: dict[str, Value] = decode(encode(recording))
    if isinstance(recording, Call | Resolution) and recording.status == "ok":
        data["value"] = data.get("value")
    return data


class Tape:
    """Recordings, found by what they answer. Each is used once, and its position says what happened first."""

    def __init__(self, recordings: Iterable[Recording]) -> None:
        self.recordings = list(recordings)
        self.unused = set(range(len(self.recordings)))
        queues: dict[tuple[object, ...], list[int]] = {}
        for position, recording in enumerate(self.recordings):
            queues.setdefault(_key(recording), []).append(position)
        self._queues = {key: deque(self._in_order(positions)) for key, positions in queues.items()}
        self._any_item: dict[tuple[object, ...], deque[int]] = {}
        for position, recording in enumerate(self.recordings):
            if isinstance(recording, Call | Resolution):
                self._any_item.setdefault(_key(recording)[:-1], deque()).append(position)

    def _in_order(self, positions: list[int]) -> list[int]:
        first = self.recordings[positions[0]]
        if len(positions) == 1 or not isinstance(first, Call | Resolution):
            return positions
        numbers = {getattr(self.recordings[position], "occurrence", None): position for position in positions}
        if None in numbers or len(numbers) < len(positions):
            message = (
                f"several recordings answer {quote(first.operation_ref)} for one input; give each its own `occurrence`"
            )
            raise Invalid.at(join("recordings", positions[1]), "ambiguous_recording", message)
        return [numbers[number] for number in sorted(number for number in numbers if number is not None)]

    def peek(self, *key: object) -> int | None:
        return self._first(self._queues.get(key))

    def peek_visit(self, operation: str, input_digest: str, item: int | None, any_item: bool) -> int | None:
        found = self.peek("visit", operation, input_digest, item)
        if found is None:
            found = self.peek("visit", operation, input_digest, None)
        if found is None and any_item:
            found = self._first(self._any_item.get(("visit", operation, input_digest)))
        return found

    def take(self, position: int) -> Recording:
        self.unused.remove(position)
        return self.recordings[position]

    def _first(self, queue: deque[int] | None) -> int | None:
        while queue and queue[0] not in self.unused:
            queue.popleft()
        return queue[0] if queue else None


def _key(recording: Recording) -> tuple[object, ...]:
    match recording:
        case Call() | Resolution():
            return "visit", recording.operation_ref, recording.input_digest, recording.item
        case Answer() | Timeout():
            return "wait", recording.name
        case Amendment() | Stop():
            return "control", recording.step, recording.arrived
        case Refusal():
            return "refusal", recording.step
        case Rerun():
            return ("origin",)
