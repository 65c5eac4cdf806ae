"""A script's text: reading it safely, and saying where in it a problem is."""

import ast
import re
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, TypeAlias

from spectre.errors import Invalid, Problem, Problems
from spectre.formulas.screening import Unfit, screen
from spectre.formulas.tree import MAX_NESTING
from spectre.scripts.syntax import parts_of
from spectre.values.meter import charge
from spectre.values.portable import too_large

MAX_SCRIPT_BYTES = 256 * 1024
MAX_DEPTH = 150
"""Of the syntax tree, in which each `elif` is a level. The passes recurse over it."""
_CHARACTER_COST, _PROBLEM_COST = 1_200, 30_000
_NODE_COST = 10_000
_FIELD_COST = 10_000  # each of an f-string is screened and parsed on its own
_FORMULA = re.compile(r"\bformula(?=s?\b)")
_UNKNOWN_DOTTED = re.compile(r"^there is no ('\w+\.[\w.]+') here.*")

Written: TypeAlias = ast.stmt | ast.expr | ast.arg | ast.keyword | ast.pattern | ast.excepthandler | ast.alias


class Place(NamedTuple):
    line: int
    column: int
    last_line: int = 0
    """Of what is written there."""


def normalized(text: str | bytes) -> str:
    """The text as a Skill keeps it, with no byte-order mark, and line feeds alone."""
    if not isinstance(text, str | bytes):
        raise Invalid.at("script", "wrong_type", "a script must be text; read a file with Skill.load")
    if len(text) > MAX_SCRIPT_BYTES:
        raise too_large("script", MAX_SCRIPT_BYTES)
    try:
        text = (text if isinstance(text, bytes) else text.encode()).decode("utf-8-sig")
    except UnicodeError as error:
        raise Invalid.at("", "invalid_encoding", f"the text is not Unicode; save it as UTF-8 ({error})") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


class Source:
    """It gathers the problems of every pass. A helper is compiled at each call, and its problems are noted once."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._lines = text.split("\n")
        self._columns: dict[int, list[int]] = {}
        self.problems: dict[Problem, None] = {}
        self.warnings: dict[Problem, None] = {}
        self.refusals = 0
        """How often anything was refused, with repeats."""
        self.hints = Problems()

    def branch(self) -> "Source":
        """One that has the problems so far, and gathers more of its own."""
        other = copy(self)
        other.problems, other.warnings = dict(self.problems), dict(self.warnings)
        return other

    def place(self, node: Written) -> Place:
        return Place(node.lineno, self._column(node.lineno, node.col_offset), node.end_lineno or node.lineno)

    def _column(self, number: int, offset: int) -> int:
        """`ast` counts columns in bytes, from zero."""
        line = self._lines[number - 1]
        if line.isascii():
            return offset + 1
        if number not in self._columns:
            self._columns[number] = [at for at, letter in enumerate(line + " ", 1) for _ in letter.encode()]
        columns = self._columns[number]
        return columns[min(offset, len(columns) - 1)]

    def refuse(self, where: Written | Place, message: str, code: str = "invalid_script") -> None:
        self.refusals += 1
        self.problems[self._problem(where, code, message)] = None

    def warn(self, where: Written | Place, message: str, code: str) -> None:
        self.warnings[self._problem(where, code, message)] = None

    def refuse_formula(self, where: Written | Place, code: str, message: str) -> None:
        """For what the rules of formulas refuse."""
        message = _UNKNOWN_DOTTED.sub(r"\g<0> (an operation of that name is call(\1, ...))", message)
        self.refuse(where, _FORMULA.sub("script", message), "invalid_script" if code == "invalid_formula" else code)

    def _problem(self, where: Written | Place, code: str, message: str) -> Problem:
        charge(_PROBLEM_COST)
        place = where if isinstance(where, Place) else self.place(where)
        return Problem(code, "", message, place.line, place.column)

    def parse(self) -> ast.Module | None:
        """None if a fault keeps it from being read."""
        charge(len(self.text) * _CHARACTER_COST + self.text.count("{") * _FIELD_COST)
        try:
            screen(self.text, is_script=True)
            module = ast.parse(self.text)
        except Unfit as fault:
            line, start = self.text.count("\n", 0, fault.offset) + 1, self.text.rfind("\n", 0, fault.offset)
            self.refuse_formula(Place(line, fault.offset - start), fault.code, fault.message)
        except SyntaxError as error:
            place = Place(max(error.lineno or 1, 1), max(error.offset or 1, 1))
            self.refuse(place, f"{error.msg[:200].rstrip('?.')}; write valid Python 3.11", "syntax")
        except (RecursionError, MemoryError):  # how the parser refuses a very long chain of `elif`
            self.refuse(Place(1, 1), "the script nests too deeply; use `match`, or look the case up", "too_deep")
        else:
            return module if self.is_shallow(module) else None
        return None

    def is_shallow(self, root: ast.AST) -> bool:
        pending: list[tuple[ast.AST, int, int]] = [(root, 0, 0)]
        while pending:
            node, depth, in_expression = pending.pop()
            charge(_NODE_COST)
            if isinstance(node, ast.stmt | ast.expr) and (depth > MAX_DEPTH or in_expression > MAX_NESTING):
                advice = "save a part of it first" if in_expression > MAX_NESTING else "use `match`, or return early"
                self.refuse(node, f"this is nested too deeply; {advice}", "too_deep")
                return False
            inner = in_expression + 1 if isinstance(node, ast.expr) else in_expression
            pending += [(child, depth + 1, inner) for child in parts_of(node)]
        return True


def in_order(notes: Iterable[Problem]) -> list[Problem]:
    return sorted(notes, key=lambda note: (note.line or 0, note.column or 0))
