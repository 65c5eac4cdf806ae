"""A document once it has been parsed, and the refusals that its JSON and YAML readers share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from spectre.errors import Invalid, Problem, quote
from spectre.values.meter import charge
from spectre.values.paths import MISSING, child
from spectre.values.portable import MAX_DEPTH, Value

_LOCATE_KEY = 2_000  # units of work


@dataclass
class ParsedDocument:
    data: Value = None
    lines: dict[tuple[int, str], int] = field(default_factory=dict)
    """The line of each entry, by the `id` of its map or list and its key."""
    warnings: list[Problem] = field(default_factory=list)
    """Of text that is legal, and most likely not what its author meant."""

    def locate(self, problems: Iterable[Problem]) -> list[Problem]:
        return [replace(problem, line=problem.line or self._line(problem.path)) for problem in problems]

    def _line(self, path: str) -> int | None:
        """The line of the deepest part of a path that was written down."""
        if not self.lines:
            return None
        keys = path.count(".") + 1
        charge((keys + 2) * _LOCATE_KEY + keys * (len(path) + 10 * keys))
        value, pending = self.data, []
        line = 1
        for part in path.split("."):
            pending.append(part)  # a key may itself hold dots
            key = ".".join(pending)
            if child(value, key) is MISSING:
                key = key.removesuffix("_ref")
            if (inner := child(value, key)) is not MISSING:
                value, line, pending = inner, self.lines.get((id(value), key), line), []
        return line


def repeated_key(key: str, line: int | None) -> Invalid:
    return Invalid.at("", "duplicate_key", f"the key {quote(key)} appears twice", line)


def too_deep(line: int | None) -> Invalid:
    return Invalid.at("document", "too_deep", f"is nested deeper than the limit of {MAX_DEPTH}", line)
