"""The formulas of a Skill's routes, against the message that they read and the input that their Work takes."""

from collections.abc import Iterable
from typing import NamedTuple

from spectre.analysis.declared import shape_of
from spectre.analysis.expectations import Expectations
from spectre.analysis.expressions import Expressions, Scope
from spectre.analysis.shapes import ANY, ANY_MAP, NULL, STRING, Shape, Shapes, TooIntricate, record
from spectre.errors import Problems, quote
from spectre.program.expressions import Expression, formulas_in
from spectre.program.program import Program

_ALLOWANCE = 50_000


class RouteInput(NamedTuple):
    expression: Expression
    placeholders: list[str]
    work: Program
    at: str


def check_routes(routes: Iterable[RouteInput], problems: Problems, warnings: Problems) -> None:
    """A route with no formula is only checked as a message takes it."""
    shapes, scope = Shapes(_ALLOWANCE), Scope(ANY, NULL)
    wanted: dict[str, Shape] = {}
    for route in routes:
        if not any(formulas_in(route.expression)):
            continue
        message = record(text=STRING, meta=ANY_MAP, params=record(**dict.fromkeys(route.placeholders, STRING)))
        try:
            if route.work.id not in wanted:
                wanted[route.work.id] = shape_of(route.work.input.schema, shapes)
            Expectations(Expressions(shapes, message), shapes, problems, warnings).expect(
                route.expression, scope, wanted[route.work.id], route.at, f"the input of {quote(route.work.id)}"
            )
        except TooIntricate:
            warnings.add(route.at, "data_flow_unchecked", "the routes are too intricate to follow to their end")
            return
