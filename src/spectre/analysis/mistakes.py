"""What is legal, and most likely not what its author meant."""

import re
from collections.abc import Iterator
from itertools import count

from spectre.contracts.operations import Registry
from spectre.errors import Problems, join, quote
from spectre.program.expressions import ITEM_SOURCES, Expression, Fixed, List, Object, Source, leaves_of
from spectre.program.program import Program
from spectre.program.script_names import is_from_script
from spectre.program.templates import RootOf, expression_meant_by, formula_meant_by, placeholder_in
from spectre.values.cost import DECIMAL_TEXT
from spectre.values.paths import MISSING, Path
from spectre.values.portable import Value, encode

_NOT_A_KEY = re.compile(r"\[|[<>]|[=!]=| [-+*/] ")
_PERHAPS_NOT_A_KEY = re.compile(r"[*+%(]| (?:and|or|if|in|is|not) ")
"""A key may well hold these, so they are only remarked on where the path is also a valid formula."""
_MOST_SPELT_OUT = 50
"""Only so many paths are tried as formulas, since parsing is dear."""
_TAKE_NUMBERS = {"core.less", "core.add"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def check_mistakes(program: Program, registry: Registry, warnings: Problems) -> None:
    if not is_from_script(program):
        _check_paths_and_texts(program, warnings)
    for node in program.nodes.values():
        place = program.places[node.id]
        for field, operation in node.calls().items():
            if contract := registry.contracts.get(operation):
                if operation in _TAKE_NUMBERS and (given := node.reads().get("input")):
                    _check_numbers(operation, given, join(place, "input"), warnings)
                if contract.side_effect == "reconcilable" and not registry.has_reconciler(operation):
                    message = f"{quote(operation)} has no reconciler, so an unknown outcome will block the loop"
                    warnings.add(join(place, field), "no_reconciler", message)


def _check_paths_and_texts(program: Program, warnings: Problems) -> None:
    """Only the author of a document can make these mistakes."""
    for path in program.mutable_paths:
        _check_written(path, join(program.at, "mutable_paths"), warnings)
    root_of, attempts = _roots_of_names(program).get, count()
    labels = {join("labels", name): label for name, label in program.labels.items()}
    for field, expression in {"initial": program.initial, **labels}.items():
        _check_read(expression, join(program.at, field), warnings, attempts)
        _check_templates(expression, join(program.at, field), root_of, warnings)
    for node in program.nodes.values():
        place = program.places[node.id]
        for field, written in node.writes().items():
            _check_written(written, join(place, field), warnings)
        for field, expression in node.reads().items():
            _check_read(expression, join(place, field), warnings, attempts)
            _check_templates(expression, join(place, field), root_of, warnings)


def _check_written(path: Path, at: str, warnings: Problems) -> None:
    if path and path[0] == "state":
        meant = quote(join(*path[1:])) if path[1:] else "[], for the whole state"
        warnings.add(at, "unlikely_path", f"is already a path inside the state; did you mean {meant}?")


def formula_for(source: Source) -> str | None:
    """The formula that a path such as `input.k * 0.8` was meant to be."""
    return formula_meant_by(str(source), ITEM_SOURCES) if _looks_computed(source) else None


def _looks_computed(source: Source) -> bool:
    return any(_NOT_A_KEY.search(key) or _PERHAPS_NOT_A_KEY.search(key) for key in source.path)


def _check_read(expression: Expression, at: str, warnings: Problems, attempts: Iterator[int]) -> None:
    for source in leaves_of(expression):
        if not isinstance(source, Source):
            continue
        if _looks_computed(source) and next(attempts) < _MOST_SPELT_OUT and (meant := formula_for(source)):
            warnings.add(at, "unlikely_path", f"{quote(str(source))} is read as a path; as a formula, write {meant}")
        elif key := next(filter(_NOT_A_KEY.search, source.path), None):
            message = f"{quote(key)} is read as one key: an index is written `.0`, and a formula begins with `=`"
            warnings.add(at, "unlikely_path", message)


def _roots_of_names(program: Program) -> dict[str, str]:
    """The first keys that the Program itself gives its input and its state."""
    saved = [path[0] for node in program.nodes.values() for path in node.writes().values() if path]
    saved += program.initial.fields if isinstance(program.initial, Object) else ()
    return dict.fromkeys(program.input.schema.get("properties", ()), "input") | dict.fromkeys(saved, "state")


def _check_templates(expression: Expression, at: str, root_of: RootOf, warnings: Problems) -> None:
    for value in _literals_in(expression):
        text = value if type(value) is str else encode(value).decode()
        if placeholder := placeholder_in(text, root_of):
            meant = expression_meant_by(text if type(value) is str else placeholder, root_of)
            message = f"{quote(placeholder)} is passed on as it stands; to fill it in, write {meant} without `fixed`"
            warnings.add(at, "unfilled_placeholder", message)
            return


def _literals_in(expression: Expression) -> Iterator[Value]:
    if isinstance(expression, Fixed):
        yield expression.value
    elif isinstance(expression, Source) and expression.default is not MISSING:
        yield expression.default
    elif isinstance(expression, Object | List):
        for inner in expression.fields.values() if isinstance(expression, Object) else expression.items:
            yield from _literals_in(inner)


def _check_numbers(operation: str, given: Expression, at: str, warnings: Problems) -> None:
    """The operation's type lets any string pass, so data flow cannot tell that one is no number."""
    items = []
    if isinstance(given, List):
        items = [value for item in given.items if not isinstance(item, Object | List) for value in _literals_in(item)]
    elif isinstance(given, Fixed) and type(given.value) is list:
        items = given.value
    for text in dict.fromkeys(item for item in items if type(item) is str):
        if not DECIMAL_TEXT.fullmatch(text):
            message = f"{quote(operation)} takes only numbers and decimal strings, so it will fail on {quote(text)}"
            if _DATE.match(text):
                message += '; use a formula, such as "= date.fromisoformat(input.due) < date(2030, 1, 1)"'
            warnings.add(at, "wrong_type", message)
            return
