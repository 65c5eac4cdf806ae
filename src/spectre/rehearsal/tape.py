"""Recordings, found by what they answer. Each is used once."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TypeAlias, TypeVar

from spectre.engine.state import Loop
from spectre.errors import Invalid, Problems, join, quote
from spectre.program.nodes import CallNode, EachWork, StepWork
from spectre.program.program import Program
from spectre.rehearsal.recordings import (
    Call,
    Computation,
    Decision,
    Intervention,
    RecordedChild,
    RecordedSignal,
    Recording,
    Resolution,
    Start,
    Timeout,
    refuse,
)

R = TypeVar("R", bound=Recording)
OfVisit = Call | Resolution
Numbered = TypeVar("Numbered", bound=OfVisit | RecordedChild)
_AMBIGUOUS = "ambiguous_recording"
Owner: TypeAlias = str | None
"""What a recording is `within`."""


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
    """What a visit asks, or which Work a child runs. `item` tells apart the equal items of an `each`."""

    name: str
    input_digest: str
    item: int | None


def name_of(target: CallNode | StepWork | EachWork) -> str:
    return target.work if isinstance(target, StepWork | EachWork) else target.operation_ref


def item_of(program: Program, loop: Loop, item: int) -> int | None:
    """A step has no items, though it keeps its child as one."""
    return item if loop.fan and not isinstance(program.nodes[loop.node], StepWork) else None


class Tape:
    """A whole tree's. Where a method takes several `owners`, it answers from the first that has anything."""

    def __init__(self, recordings: Iterable[Recording]) -> None:
        self._recordings = list(recordings)
        self._positions = {id(recording): position for position, recording in enumerate(self._recordings)}
        self._used: set[int] = set()
        self._starts: dict[Owner, deque[Start]] = defaultdict(deque)
        self._visits: dict[tuple[Owner, Question], deque[OfVisit]] = defaultdict(deque)
        self._visits_of_any_item: dict[tuple[Owner, str, str], deque[OfVisit]] = defaultdict(deque)
        self._visits_of_any_loop: dict[tuple[str, str], deque[OfVisit]] = defaultdict(deque)
        self._children: dict[tuple[Owner, Question], deque[RecordedChild]] = defaultdict(deque)
        self._children_of_any_item: dict[tuple[Owner, str, str], deque[RecordedChild]] = defaultdict(deque)
        self._children_by_place: dict[tuple[Owner, str | None, int, int | None], deque[RecordedChild]] = defaultdict(
            deque
        )
        self._child_ids: set[str] = set()
        self._waits: dict[tuple[Owner, str], deque[RecordedSignal | Timeout]] = defaultdict(deque)
        self._decisions: dict[Owner, deque[Decision]] = defaultdict(deque)
        self._interventions: dict[tuple[Owner, Place], deque[Intervention]] = defaultdict(deque)
        self._computations: dict[tuple[Owner, str, int, int | None], Computation] = {}
        for recording in sorted(self._recordings, key=_queue_order):
            self._enqueue(recording)
        self.exported = {each.within for each in self._recordings if _is_exported(each)}
        """The owners whose recordings say all that they did."""

    def __len__(self) -> int:
        return len(self._recordings)

    def start(self, owner: Owner = None) -> Start | None:
        return next(self._unused(self._starts.get(owner)), None)

    def answers(self, owners: Iterable[Owner], question: Question) -> Iterator[OfVisit]:
        """A visit's unused recordings, in order: those for its own item, or else those that name no item."""
        return self._answering(self._visits, owners, question)

    def answer_elsewhere(self, owner: Owner, question: Question, in_any_loop: bool) -> OfVisit | None:
        """The first for the same operation and input, whatever its item."""
        own = self._visits_of_any_item.get((owner, *question[:2]))
        others = self._visits_of_any_loop.get(question[:2]) if in_any_loop else None
        return next(chain(self._unused(own), self._unused(others)), None)

    def child(self, owners: Iterable[Owner], question: Question) -> RecordedChild | None:
        return next(self._answering(self._children, owners, question), None)

    def child_elsewhere(self, owner: Owner, question: Question, place: Place) -> RecordedChild | None:
        """The one with the same Work and input, whatever its item, or else whichever was started at this place."""
        alike = self._children_of_any_item.get((owner, *question[:2]))
        here = self._children_by_place.get((owner, place.node, place.arrival, question.item))
        return next(chain(self._unused(alike), self._unused(here)), None)

    def end_of_wait(self, owners: Iterable[Owner], signals: Collection[str]) -> RecordedSignal | Timeout | None:
        """The earliest for any of these signals."""
        for owner in owners:
            firsts = (next(self._unused(self._waits.get((owner, name))), None) for name in signals)
            if endings := list(filter(None, firsts)):
                return min(endings, key=lambda ending: (_queue_order(ending), self._positions[id(ending)]))
        return None

    def decision(self, owners: Iterable[Owner]) -> Decision | None:
        return next((each for owner in owners for each in self._unused(self._decisions.get(owner))), None)

    def computation(self, owner: Owner, node: str, arrival: int, item: int | None) -> Computation | None:
        return self._computations.get((owner, node, arrival, item))

    def intervention(self, owner: Owner, place: Place) -> Intervention | None:
        return next(self._unused(self._interventions.get((owner, place))), None)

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
        owner = recording.within
        match recording:
            case Call() | Resolution():
                question = Question(recording.operation_ref, recording.input_digest, recording.item)
                self._append_in_order(self._visits[owner, question], recording, question)
                self._visits_of_any_item[owner, *question[:2]].append(recording)
                self._visits_of_any_loop[question[:2]].append(recording)
            case RecordedChild():
                if recording.id in self._child_ids:
                    raise self.fault(recording, f"several children have the id {quote(recording.id)}", _AMBIGUOUS)
                self._child_ids.add(recording.id)
                question = Question(recording.work, recording.input_digest, recording.item)
                self._append_in_order(self._children[owner, question], recording, question)
                self._children_of_any_item[owner, *question[:2]].append(recording)
                self._children_by_place[owner, recording.node, recording.arrival, recording.item].append(recording)
            case RecordedSignal() | Timeout():
                for name in _signals(recording):
                    self._waits[owner, name].append(recording)
            case Computation():
                place = owner, recording.node, recording.arrival, recording.item
                if self._computations.setdefault(place, recording) is not recording:
                    message = f"several are for one computation at {quote(recording.node)}; give each an `arrival`"
                    raise self.fault(recording, message, _AMBIGUOUS)
            case Decision():
                self._decisions[owner].append(recording)
            case Start():
                self._starts[owner].append(recording)
            case _:
                self._interventions[owner, Place(recording.node, recording.arrival, recording.arrived)].append(
                    recording
                )

    def _append_in_order(self, queue: deque[Numbered], recording: Numbered, question: Question) -> None:
        if queue and queue[-1].occurrence in (None, recording.occurrence):
            message = f"several answer {quote(question.name)} for one input; give each an `occurrence`"
            raise self.fault(recording, message, _AMBIGUOUS)
        queue.append(recording)

    def _answering(
        self, queues: dict[tuple[Owner, Question], deque[R]], owners: Iterable[Owner], question: Question
    ) -> Iterator[R]:
        for owner in owners:
            for asked in (question, question._replace(item=None)):
                if any(self._unused(queue := queues.get((owner, asked)))):
                    return self._unused(queue)
        return iter(())

    def _unused(self, queue: deque[R] | None) -> Iterator[R]:
        while queue and id(queue[0]) in self._used:
            queue.popleft()
        return (recording for recording in queue or () if id(recording) not in self._used)


def _queue_order(recording: Recording) -> int:
    """A recording's order among those that answer the same thing. One with no number comes first."""
    number = recording.occurrence if isinstance(recording, OfVisit | RecordedChild) else recording.moment
    return -1 if number is None else number


def _is_exported(recording: Recording) -> bool:
    """A child that was written by hand may have a moment, to say when it reports."""
    return (recording.began if isinstance(recording, RecordedChild) else recording.moment) is not None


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
        case RecordedChild():
            return f"a child of {quote(recording.work)} with the input digest {recording.input_digest}"
        case Decision():
            return "an approval"
        case Start():
            return "a second start" if recording.within is None else f"this start of {quote(recording.within)}"
        case _:
            return f"this {recording.__struct_config__.tag} at {quote(recording.node)}"
