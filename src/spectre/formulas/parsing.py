"""From a formula's text to a Formula."""

import ast
from bisect import bisect
from collections.abc import Collection
from itertools import accumulate

from spectre.errors import Invalid, Problems
from spectre.formulas.formula import Formula
from spectre.values.meter import charge

MAX_LENGTH = 10_000
_CHARACTER_COST = 5_000
_SYNTAX_HINTS = {
    "&&": "write `and` for &&",
    "||": "write `or` for ||",
    "===": "write == for ===",
    "=>": "use a comprehension, as in [x.id for x in state.orders if x.open]",
    "?.": "write x.get('key') for a key that may be missing",
    "?": "write `a if test else b` for a choice, and x.get('key') for a key that may be missing",
    "{{": "write the expression without braces, or in an f-string",
    "!": "write `not` for !",
}


def parse(text: str, names: Collection[str], at: str) -> Formula:
    """`text` comes without its `=`, and `names` are the roots that it may read. Raises `Invalid`."""
    from spectre.formulas.conversion import convert
    from spectre.formulas.printing import shorten
    from spectre.formulas.tree import Root

    if len(text) > MAX_LENGTH:
        raise Invalid.at(at, "too_large", f"a formula may have at most {MAX_LENGTH:,} characters; save a part first")
    charge((len(text) + 5) * _CHARACTER_COST)
    source = _Source(text)
    expression = source.parse(at)
    found: list[tuple[int, str, str]] = []

    def report(place: ast.expr, code: str, message: str) -> None:
        start, end = source.span(place)
        found.append((start, code, f"{shorten(source.text[start:end])} at {source.place(start)}: {message}"))

    tree = convert(expression, lambda name: Root(name.id) if name.id in names else None, report, names)
    problems = Problems()
    for _, code, message in sorted(found):
        problems.add(at, code, message)
    problems.refuse("the formula")
    return Formula(tree)


class _Source:
    """A formula's text. Its first character is in column 1, whatever space comes before it."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
        self._lines = self.text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    def parse(self, at: str) -> ast.expr:
        from spectre.formulas.printing import shorten
        from spectre.formulas.screening import Unfit, screen

        if not self.text:
            raise Invalid.at(at, "invalid_formula", "the formula is empty; write a Python expression after the =")
        try:
            screen(self.text)
            # In brackets a formula may run over several lines, as YAML's block strings do.
            return ast.parse(f"(\n{self.text}\n)", mode="eval").body
        except Unfit as fault:
            offset, code, message = fault.offset, fault.code, fault.message
        except SyntaxError as error:
            line = min(max((error.lineno or 0) - 2, 0), len(self._lines))
            offset = min(self._starts[line] + max((error.offset or 0) - 1, 0), len(self.text) - 1)
            hints = (hint for sign, hint in _SYNTAX_HINTS.items() if sign in self.text[max(offset - 2, 0) : offset + 3])
            code, message = (
                "invalid_formula",
                f"{error.msg[:200].rstrip('?.')}; {next(hints, 'write one Python expression')}",
            )
        raise Invalid.at(at, code, f"{shorten(self.text[offset : offset + 20])} at {self.place(offset)}: {message}")

    def span(self, node: ast.expr) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, byte: int) -> int:
        """`ast` counts columns in bytes, and its first and last lines hold only our brackets."""
        if not 0 <= line - 2 < len(self._lines):
            return 0 if line < 2 else len(self.text)
        return self._starts[line - 2] + len(self._lines[line - 2].encode()[:byte].decode(errors="ignore"))

    def place(self, offset: int) -> str:
        column = offset - self.text.rfind("\n", 0, offset)
        if len(self._lines) == 1:
            return f"column {column}"
        return f"column {column} of the formula's line {bisect(self._starts, offset)}"
