"""The shapes of expressions, given those of what they read."""

from typing import TYPE_CHECKING, NamedTuple

from spectre.analysis.declared import shape_of
from spectre.analysis.shapes import ABSENT, ANY, INTEGER, MAX_DEPTH, MISSING, STRING, Shape, Shapes, parts, record
from spectre.formulas.formula import Formula
from spectre.program.expressions import Expression, Fixed, List, Object, Source
from spectre.values.caching import cached_property
from spectre.values.paths import MISSING as NO_DEFAULT
from spectre.values.portable import Value

if TYPE_CHECKING:
    from spectre.analysis.formulas.walking import Followed, Formulas

_LOOP = record(
    id=STRING, instance=STRING, scheduled_at=Shape(frozenset(["string", "null"]), formats=frozenset(["date-time"]))
)
_FIXED_ROOTS = {"index": INTEGER, "loop": _LOOP}


class Scope(NamedTuple):
    state: Shape
    last_result: Shape
    item: Shape = ANY


class Expressions:
    def __init__(self, shapes: Shapes, input: Shape) -> None:
        self._shapes, self._input = shapes, input
        # By identity: the Program and the contracts keep their schemas, literals and formulas alive.
        self._schemas: dict[int, Shape] = {}
        self._literals: dict[int, Shape] = {}
        self._followed: dict[tuple[object, ...], Followed] = {}

    def declared(self, schema: Value) -> Shape:
        if id(schema) not in self._schemas:
            self._schemas[id(schema)] = shape_of(schema, self._shapes)
        return self._schemas[id(schema)]

    def _literal(self, value: Value) -> Shape:
        if id(value) not in self._literals:
            self._literals[id(value)] = self._shapes.literal(value)
        return self._literals[id(value)]

    def root(self, source: str, scope: Scope) -> Shape:
        return self._roots(scope)[source]

    def _roots(self, scope: Scope) -> dict[str, Shape]:
        state, last_result, item = scope
        return {"input": self._input, "state": state, "last_result": last_result, "item": item} | _FIXED_ROOTS

    @cached_property
    def _formulas(self) -> "Formulas":
        from spectre.analysis.formulas.walking import Formulas

        return Formulas(self._shapes)

    def followed(self, formula: Formula, scope: Scope, as_timeout: bool = False) -> "Followed":
        """A formula is followed again only when something that it reads has changed."""
        roots = self._roots(scope)
        read = [roots[root] for root in dict.fromkeys(root for root, _ in formula.reads)]
        self._shapes.spend(len(formula.reads) // 20)
        if (key := (id(formula), as_timeout, *read)) not in self._followed:
            self._followed[key] = self._formulas.follow(formula, roots, as_timeout)
        return self._followed[key]

    def value(self, expression: Expression, scope: Scope, as_timeout: bool = False) -> Shape:
        """What an expression gives, if it gives anything."""
        self._shapes.spend(1)
        match expression:
            case Source():
                return self._read(expression, scope)
            case Fixed(value):
                return self._literal(value)
            case Formula():
                return self.followed(expression, scope, as_timeout).shape
            case Object(fields):
                built = Shape(map=parts(((key, self.value(inner, scope)) for key, inner in fields.items()), MISSING))
            case List(items):
                built = self._shapes.sequence([self.value(inner, scope) for inner in items], MISSING)
        return built if built.depth <= MAX_DEPTH else ANY

    def _read(self, source: Source, scope: Scope) -> Shape:
        found = self.root(source.source, scope)
        self._shapes.spend(len(source.path) // 4)
        for key in source.path:
            found = self._shapes.child(found, key)
        if source.default is not NO_DEFAULT and found.kinds & ABSENT:
            # Where no type says that the default is ever needed, it is allowed for but not warned of.
            needed = "missing" in found.kinds or not found.can_exist
            return self._shapes.union(found.present, self._literal(source.default) if needed else ANY)
        return found.present if found.can_exist else ANY  # a refusal here should not cause more further on
