"""One expression against what is wanted of it. What must fail is refused, and what may fail is warned of."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from spectre.analysis.expressions import Expressions, Scope
from spectre.analysis.fitting import Fitting, Misfit
from spectre.analysis.mistakes import formula_for
from spectre.analysis.shapes import ANY, Shape, Shapes
from spectre.errors import Problems, join, quote
from spectre.formulas.formula import Formula
from spectre.program.expressions import Expression, List, Object, Source, leaves_of
from spectre.values.fields import PATH_BYTE
from spectre.values.meter import charge
from spectre.values.paths import MISSING

if TYPE_CHECKING:
    from spectre.formulas.tree import Part

Naming: TypeAlias = Callable[["Part"], str]
"""Writes a part of a formula for a message, in backticks. A compiler gives its own, to use its source's names."""
_MOST_HINTS = 100
_EVERYTHING = -1
_READ, _NOTE = 3_000, 15_000  # units of work


class Expectations:
    def __init__(
        self, scopes: Expressions, shapes: Shapes, problems: Problems, warnings: Problems, naming: Naming | None = None
    ) -> None:
        self.scopes, self.shapes, self.naming = scopes, shapes, naming
        self.problems, self.warnings = problems, warnings
        self.fitting = Fitting(shapes, problems)
        self.warned: set[tuple[str, str]] = set()
        self.bits: dict[str, int] = {}
        self.tested = 0
        """A bit for each name that a decide or switch looked at, on the way to the branch that is being checked."""

    def expect(
        self,
        expression: Expression,
        scope: Scope,
        wanted: Shape,
        at: str,
        subject: str,
        always: bool = True,
        as_timeout: bool = False,
    ) -> None:
        """Check an expression's paths, and its value against what is wanted. `always` says that it is always read."""
        self.check_reads(expression, scope, at, always, as_timeout)
        if wanted is ANY:
            return
        for misfit in self.fitting.misfits(self.scopes.value(expression, scope, as_timeout), wanted):
            part, place = expression, at
            for key in misfit.path:
                inner = _inner(part)
                charge(len(inner) * _READ // 20)
                if key in inner:
                    part, place = inner[key], join(place, key)
                else:
                    break
            if misfit.text.startswith("a map, and") and isinstance(part, Object) and len(part.fields) == 1:
                (key,) = part.fields  # as when a script names the parameter of an operation that takes a string
                misfit = misfit._replace(text=f"{misfit.text}; give the value alone, without the name {quote(key)}")
            if misfit.certain or not any(map(self.is_tested, sources_of(part))):
                self.note_misfit(misfit, place, subject, always)

    def check_reads(
        self, expression: Expression, scope: Scope, at: str, always: bool, as_timeout: bool = False
    ) -> None:
        charge(_READ + len(at))
        if isinstance(expression, Formula):
            self.check_formula(expression, scope, at, always, as_timeout)
        for key, inner in _inner(expression).items():
            self.check_reads(inner, scope, join(at, key), always)
        if not isinstance(expression, Source) or expression.default is not MISSING:
            return
        found, doubt = self.scopes.root(expression.source, scope), None
        for depth, key in enumerate(expression.path):
            charge(_READ)
            parent, found = found, self.shapes.child(found, key)
            if not found.can_exist:
                reason = self.absence(expression, depth, parent, "has no")
                if always and len(self.problems) < _MOST_HINTS and (meant := formula_for(expression)):
                    reason = f"it is read as a path; as a formula, write {meant}"
                self.note(at, "path_missing", f"nothing is at {quote(str(expression))}: {reason}", always)
                return
            if doubt is None and "missing" in found.kinds:
                doubt = depth, parent
        if doubt and not self.is_tested(expression):
            reason = self.absence(expression, *doubt, "may have no")
            self.note(at, "path_missing", f"there may be nothing at {quote(str(expression))}: {reason}", False)

    def check_formula(self, formula: Formula, scope: Scope, at: str, always: bool, as_timeout: bool) -> None:
        from spectre.analysis.formulas.faults import Words

        for fault in self.scopes.followed(formula, scope, as_timeout).faults:
            doubted = (source for part in fault.doubted for source in _sources_in_part(part))
            if not (self.tested and any(map(self.is_tested, doubted))):
                message = fault.message(Words(self.show, self.problems.nearest))
                self.note(at, fault.code, message, fault.breaks_rule or (always and fault.fails))

    def show(self, part: "Part") -> str:
        from spectre.analysis.formulas.places import size_of
        from spectre.formulas.printing import excerpt

        self.shapes.spend(size_of(part))
        return (self.naming or excerpt)(part)

    def absence(self, source: Source, depth: int, parent: Shape, verb: str) -> str:
        holder, key = quote(join(source.source, *source.path[:depth])), source.path[depth]
        unlisted = parent.map if parent.map and parent.map[key] is parent.map.rest else None
        if not unlisted and (scalar := Shape(parent.kinds - {"any"})).can_exist:
            return f"{holder} {'may be' if parent.map or parent.list else 'is'} {scalar}"
        hint = ""
        if unlisted and len(self.problems) + len(self.warnings) < _MOST_HINTS:
            known = unlisted.listed()
            hint = self.problems.nearest(key, known) or f"; it has {', '.join(map(quote, list(known)[:12])) or 'none'}"
        return f"{holder} {verb} {quote(key)}{hint}"

    def note_misfit(self, misfit: Misfit, at: str, subject: str, always: bool) -> None:
        part = f"{quote(join(*misfit.path))} in {subject}" if misfit.path else subject
        message = f"{part} {'is' if misfit.certain else 'may be'} {misfit.text}"
        self.note(at, misfit.code, message, always and misfit.certain)

    def note(self, at: str, code: str, message: str, certain: bool) -> None:
        charge(_NOTE + len(at) * PATH_BYTE)
        if certain:
            self.problems.add(at, code, message)
        elif (code, message) not in self.warned:
            self.warned.add((code, message))
            self.warnings.add(at, code, message)

    def bit(self, source: Source) -> int:
        charge(_READ + len(self.bits) // 8)
        if source.source in ("input", "state") and not source.path:
            return _EVERYTHING
        name = source.path[0] if source.source in ("input", "state") else f".{source.source}"
        return 1 << self.bits.setdefault(name, len(self.bits))

    def is_tested(self, source: Source) -> bool:
        return bool(self.tested & self.bit(source))


def _inner(expression: Expression) -> Mapping[str, Expression]:
    if isinstance(expression, List):
        return {str(index): inner for index, inner in enumerate(expression.items)}
    return expression.fields if isinstance(expression, Object) else {}


def sources_of(expression: Expression) -> Iterator[Source]:
    """What it reads. In a formula, a key that is read with `get` or tested with `in` counts as a part of the path."""
    for leaf in leaves_of(expression):
        if isinstance(leaf, Source):
            yield leaf
        elif isinstance(leaf, Formula):
            yield from _sources_in_part(leaf.tree)


def _sources_in_part(part: "Part") -> Iterator[Source]:
    from spectre.analysis.formulas.places import roots_read

    return (Source(root, path) for root, path in roots_read(part))
