"""Text that is marked as a decimal or a time. As text, "9.50" is more than "10.00", and "0.00" is true."""

from spectre.analysis.formulas.faults import Fault, Operand, Point, Words, is_or_may_be
from spectre.analysis.shapes import PLAIN, Shape
from spectre.formulas import tree
from spectre.formulas.tree import Part

_TYPES = {"decimal": "Decimal", "date-time": "datetime", "date": "date", "time": "time", "duration": "timedelta"}
_MAY_BE_ZERO = {"decimal", "duration"}
_MOST_LEVELS = 3


def marks_of(shape: Shape) -> frozenset[str]:
    return shape.formats - PLAIN if "string" in shape.kinds else frozenset()


def require_converted(point: Point, operand: Operand, use: str, *, inside: bool = False) -> bool:
    """Report marked text in a use that needs its value, and say whether there was any.

    With `inside`, the items of sequences count too.
    """

    def misread(shape: Shape) -> frozenset[str]:
        """Dates are in the same order as their texts."""
        marks = marks_of(shape)
        return frozenset() if use == "ordering" and marks == {"date"} else marks

    shape, level = operand.shape, 0
    while not misread(shape):
        if not (inside and shape.list) or level == _MOST_LEVELS:
            return False
        # Each position is taken apart from the others, so that `(total, name)` is certain to hold marked text.
        items = [*shape.list.listed().values(), shape.list.rest]
        point.shapes.spend(len(items))
        shape, level = next(filter(misread, items), None) or point.shapes.item(shape), level + 1
    mark, certain = min(marks_of(shape)), shape.formats.isdisjoint(PLAIN) and "any" not in shape.kinds

    def message(words: Words) -> str:
        verb = ("holds" if certain else "may hold") if level else is_or_may_be(certain)
        subject = tree.Local("x") if level else operand.part
        advice = _advice(words, mark, subject) + (" for each such x" if level else "")
        if use == "a truth test" and not level:
            presence = tree.Compare(("is not",), (subject, tree.NONE))  # type: ignore[arg-type]
            advice += f"; to test that there is one, write {words.show(presence)}"
        return f"{words.show(operand.part)} {verb} a {_TYPES[mark]} as text, which {use} would misread; {advice}"

    point.findings.add(Fault("unconverted_text", message, breaks_rule=certain))
    return True


def require_testable(point: Point, operand: Operand) -> None:
    """A date or a time is always true, and so is its text."""
    if marks_of(operand.shape) & _MAY_BE_ZERO:
        require_converted(point, operand, "a truth test")


def conversion_hint(words: Words, operand: Operand) -> str:
    """To append to a message about a str, or nothing."""
    if not (marks := marks_of(operand.shape)):
        return ""
    return f"; it is a {_TYPES[min(marks)]} as text, so {_advice(words, min(marks), operand.part)}"


def _advice(words: Words, mark: str, part: Part) -> str:
    def called(function: str) -> str:
        return words.show(tree.Call(function, (part,)))  # type: ignore[arg-type]

    if mark == "duration":
        return f"have it given as a number of seconds, or keep it as text with {called('str')}"
    return f"write {called('Decimal' if mark == 'decimal' else f'{_TYPES[mark]}.fromisoformat')}"
