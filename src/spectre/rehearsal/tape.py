"""Recordings, found by what they answer. Each is used once."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from spectre.engine.state import Loop
from spectre.errors import Invalid, Problems, join, quote
from spectre.rehearsal.recordings import (
    Call,
    Computation,
    Intervention,
    RecordedSignal,
    Recording,
    Resolution,
    Start,
    Timeout,
    refuse,
)

R = TypeVar("R", bound=Recording)
OfVisit = Call | Resolution


class Place(NamedTuple):
    """A point in a loop's run. It counts arrivals at one node, so adding or removing other nodes does not move it."""

    node: str
    arrival: int
    arrived: bool

    @classmethod
    def of(cls, loop: Loop, arrivals: Counter[str]) -> "Place":
        arrival = arrivals[loop.node] if loop.arrived else arrivals[loop.node] + 1
        return cls(loop.node, arrival, loop.arrived)


class Question(NamedTuple):
    """What a visit asks. `item` tells apart the equal items of an `each`."""

    operation: str
    input_digest: str
    item: int | None


class Tape:
    def __init__(self, recordings: Iterable[Recording]) -> None:
        self._recordings = list(recordings)
        self._positions = {id(recording): position for position, recording in enumerate(self._recordings)}
        self._used: set[int] = set()
        self._starts: deque[Start] = deque()
        self._visits: dict[Question, deque[OfVisit]] = defaultdict(deque)
        self._visits_of_any_item: dict[tuple[str, str], deque[OfVisit]] = defaultdict(deque)
        self._waits: dict[str, deque[RecordedSignal | Timeout]] = defaultdict(deque)
        self._interventions: dict[Place, deque[Intervention]] = defaultdict(deque)
        self._computations: dict[tuple[str, int, int | None], Computation] = {}
        for recording in sorted(self._recordings, key=_queue_order):
            self._enqueue(recording)

    def __len__(self) -> int:
        return len(self._recordings)

    def start(self) -> Start | None:
        return next(self._unused(self._starts), None)

    def answers(self, question: Question) -> Iterator[OfVisit]:
        """A visit's unused recordings, in order: those for its own item, or else those that name no item."""
        own = self._visits.get(question)
        return self._unused(own if any(self._unused(own)) else self._visits.get(question._replace(item=None)))

    def answers_for_any_item(self, question: Question) -> Iterator[OfVisit]:
        return self._unused(self._visits_of_any_item.get(question[:2]))

    def end_of_wait(self, signals: Iterable[str]) -> RecordedSignal | Timeout | None:
        """The earliest for any of these signals."""
        endings = [ending for name in signals if (ending := next(self._unused(self._waits.get(name)), None))]
        return min(endings, key=lambda ending: (_queue_order(ending), self._positions[id(ending)]), default=None)

    def computation(self, node: str, arrival: int, item: int | None) -> Computation | None:
        return self._computations.get((node, arrival, item))

    def intervention(self, place: Place) -> Intervention | None:
        return next(self._unused(self._interventions.get(place)), None)

    def use(self, recording: Recording) -> None:
        self._used.add(id(recording))

    def fault(self, recording: Recording, message: str, code: str = "malformed_recording") -> Invalid:
        return Invalid.at(join("recordings", self._positions[id(recording)]), code, message)

    def require_all_used(self) -> None:
        problems = Problems()
        for position, recording in enumerate(self._recordings):
            if id(recording) not in self._used:
                message = f"the loop never asked for {_describe(recording)}"
                problems.add(join("recordings", position), "extra_recording", message)
        refuse(problems)

    def _enqueue(self, recording: Recording) -> None:
        match recording:
            case Call() | Resolution():
                queue = self._visits[Question(recording.operation_ref, recording.input_digest, recording.item)]
                if queue and queue[-1].occurrence in (None, recording.occurrence):
                    message = (
                        f"several answer {quote(recording.operation_ref)} for one input; give each an `occurrence`"
                    )
                    raise self.fault(recording, message, "ambiguous_recording")
                queue.append(recording)
                self._visits_of_any_item[recording.operation_ref, recording.input_digest].append(recording)
            case RecordedSignal() | Timeout():
                for name in _signals(recording):
                    self._waits[name].append(recording)
            case Computation():
                place = recording.node, recording.arrival, recording.item
                if self._computations.setdefault(place, recording) is not recording:
                    message = f"several are for one computation at {quote(recording.node)}; give each an `arrival`"
                    raise self.fault(recording, message, "ambiguous_recording")
            case Start():
                self._starts.append(recording)
            case _:
                self._interventions[Place(recording.node, recording.arrival, recording.arrived)].append(recording)

    def _unused(self, queue: deque[R] | None) -> Iterator[R]:
        while queue and id(queue[0]) in self._used:
            queue.popleft()
        return (recording for recording in queue or () if id(recording) not in self._used)


def _queue_order(recording: Recording) -> int:
    """A recording's order among those that answer the same thing. One with no number comes first."""
    number = recording.occurrence if isinstance(recording, OfVisit) else recording.moment
    return -1 if number is None else number


def _signals(ending: RecordedSignal | Timeout) -> list[str]:
    return [ending.name] if isinstance(ending.name, str) else ending.name


def describe_signals(names: Iterable[str]) -> str:
    return f"the signal {' or '.join(map(quote, islice(names, 10)))}"


def _describe(recording: Recording) -> str:
    match recording:
        case Call() | Resolution():
            return f"{quote(recording.operation_ref)} with the input digest {recording.input_digest}"
        case RecordedSignal() | Timeout():
            return describe_signals(_signals(recording))
        case Start():
            return "a second start"
        case _:
            return f"this {recording.__struct_config__.tag} at {quote(recording.node)}"
