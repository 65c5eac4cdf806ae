"""Why a due loop was passed over.

The reasons stand in the loop's row, as words such as `engine:3`, and loops with the same words share a queue. So a
worker skips a whole queue that it cannot serve, however long it is. A claim or a control clears the words.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from spectre.contracts.operations import Contract
from spectre.engine.events import ENGINE
from spectre.store.records import IN_LINE
from spectre.values.portable import encode


class Needs(NamedTuple):
    engine: int = 0
    memory: int = 0
    """Room for so many bytes. It is stored as a power of two, so that there are few queues."""
    operations: frozenset[str] = frozenset()
    """The `tag` of each operation that some worker lacked."""
    threads: str = ""
    """The `tag` of an operation that had too many overdue calls."""
    refusals: frozenset[str] = frozenset()
    """The `version_of` each operation that refused an input which was meant for another version."""
    line: str = ""
    """The tag of the line in which it stands. No worker takes it until the line calls it."""

    def to_text(self) -> str:
        if self.line:
            return IN_LINE + self.line
        words = [f"operation:{name}" for name in sorted(self.operations)]
        words += [f"refusal:{version}" for version in sorted(self.refusals)]
        if self.engine:
            words.append(f"engine:{self.engine}")
        if self.memory:
            words.append(f"memory:{1 << (self.memory - 1).bit_length()}")
        if self.threads:
            words.append(f"threads:{self.threads}")
        return " ".join(words)


@lru_cache(maxsize=256)
def needs_of(text: str) -> Needs:
    """A word that cannot be read is ignored. The loop is then looked at again."""
    needs = Needs()
    for word in text.split():
        match word.split(":"):
            case "operation", name:
                needs = needs._replace(operations=needs.operations | {name})
            case "refusal", version:
                needs = needs._replace(refusals=needs.refusals | {version})
            case "engine", number if number.isdecimal():
                needs = needs._replace(engine=int(number))
            case "memory", number if number.isdecimal():
                needs = needs._replace(memory=int(number))
            case "threads", name:
                needs = needs._replace(threads=name)
            case "line", name:
                needs = needs._replace(line=name)
    return needs


def can_meet(text: str, operations: Iterable[str]) -> bool:
    """Whether a worker with these operations can run such loops, once it has room."""
    needs = needs_of(text)
    return needs.engine <= ENGINE and (not needs.operations or needs.operations <= set(map(tag, operations)))


def is_refused(text: str, contracts: Iterable[Contract]) -> bool:
    """Whether one of these versions of the operations has refused such loops."""
    refusals = needs_of(text).refusals
    return bool(refusals) and not refusals.isdisjoint(map(version_of, contracts))


def version_of(contract: Contract) -> str:
    return sha256(encode([contract.name, contract.input_schema])).hexdigest()[:12]


@lru_cache(maxsize=4_096)
def tag(operation: str) -> str:
    """A short word for a name, which may be too long for an index."""
    return sha256(operation.encode()).hexdigest()[:12]
