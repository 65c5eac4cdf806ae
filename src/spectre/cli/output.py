"""Writing for people, or one JSON document. Text has no markup, and its control characters are shown escaped."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple, TextIO, TypeAlias

from rich.cells import cell_len

from spectre.errors import Invalid
from spectre.values.portable import Value, to_data
from spectre.views.text import clipped, printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Styled(NamedTuple):
    text: str
    style: str = ""


Piece: TypeAlias = str | Styled


def brief(value: Value, width: int = 80) -> str:
    """A value as JSON on one line, cut to a width."""
    return clipped(json.dumps(value, ensure_ascii=False), width)


def as_json(data: object) -> str:
    """JSON in ASCII, so that it is the same under every locale and holds no terminal control codes."""
    return json.dumps(to_data(data), indent=2) + "\n"


class Output:
    """With `json`, `document` writes and `say` and `table` do nothing. Without it, the reverse."""

    def __init__(self, stream: TextIO, json: bool = False) -> None:
        self.stream, self.json = stream, json
        self.answered = False
        """Something was written, so no other document may follow."""
        self.is_closed = False
        """Its reader has left."""
        self._coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    @property
    def aside(self) -> "Output":
        """Standard error, for what is not the answer."""
        return Output(sys.stderr)

    def document(self, data: object) -> None:
        if self.json:
            self.write(as_json(data))

    def json_line(self, data: object) -> None:
        if self.json:
            self.write(json.dumps(to_data(data)) + "\n")

    def say(self, *pieces: Piece) -> None:
        if not self.json:
            self.write("".join(map(self._paint, pieces)) + "\n")

    def table(self, rows: Iterable[Sequence[Piece]], header: Sequence[str] = (), indent: str = "") -> None:
        """Columns are aligned and never wrapped, so that ids can be copied and lines searched."""
        if self.json:
            return
        heading = [[Styled(name, "dim") for name in header]] if header else []
        lines = [[_styled(piece) for piece in row] for row in (*heading, *rows)]
        sizes = [[cell_len(printable(cell.text)) for cell in line] for line in lines]
        widths = [max(column) for column in zip_longest(*sizes, fillvalue=0)]
        for line, size in zip(lines, sizes, strict=True):
            cells = (self._paint(cell) + " " * (widths[index] - size[index]) for index, cell in enumerate(line))
            self.write(indent + "  ".join(cells).rstrip() + "\n")

    def write(self, text: str) -> None:
        """Write text as it is. The caller must have escaped its control characters."""
        self.answered = True
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError as error:
            self.is_closed = True
            with open(os.devnull, "w") as nowhere:  # discard the buffer, or flushing it at exit would fail again
                os.dup2(nowhere.fileno(), self.stream.fileno())
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` may leave early
                raise Invalid(f"cannot write the output: {error.strerror}", code="unwritable") from None

    def _paint(self, piece: Piece) -> str:
        text, style = _styled(piece)
        text = printable(text)
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if text and style and self._coloured else text


def _styled(piece: Piece) -> Styled:
    return Styled(piece) if isinstance(piece, str) else piece
