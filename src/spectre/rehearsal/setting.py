"""What a rehearsal's formulas read beyond the loop's values: the clock, the seed of their ids, and `loop`."""

from datetime import UTC, datetime

from spectre.engine.computing import identity
from spectre.engine.state import derive
from spectre.formulas.surroundings import Surroundings
from spectre.rehearsal.recordings import LATEST, Computation, Start
from spectre.values.moments import microseconds

NAME = "rehearsal"
_FIRST_MS = microseconds(datetime(2030, 1, 1, tzinfo=UTC)) // 1000
_LATEST_MS = microseconds(LATEST) // 1000


class Setting:
    """The clock and `loop` stay as a recording last set them, except that a timeout moves the clock to its deadline."""

    def __init__(self) -> None:
        self.now, self.identity, self._seed = _FIRST_MS, identity(NAME, NAME), NAME

    def of_child(self, id: str, node: str, arrival: int, item: int) -> "Setting":
        child = Setting()
        child.now, child.identity = self.now, self.identity | {"id": id}
        child._seed = derive(self._seed, f"child {arrival} {item} {node}")
        return child

    def take(self, recording: Start | Computation) -> None:
        if recording.now is not None:
            self.now = microseconds(recording.now) // 1000
        if isinstance(recording, Start) and recording.seed is not None:
            self._seed = recording.seed
        self.identity = self.identity | recording.loop

    def pass_until(self, deadline: int) -> None:
        self.now = min(max(self.now, deadline), _LATEST_MS)

    def of_start(self) -> Surroundings:
        return Surroundings(self.now, self._seed)

    def of_computation(self, node: str, arrival: int, item: int | None, seed: str | None) -> Surroundings:
        """With no recorded seed, the ids follow from the place, so a change elsewhere in the Program keeps them."""
        return Surroundings(self.now, derive(self._seed, f"{arrival} {item} {node}") if seed is None else seed)
