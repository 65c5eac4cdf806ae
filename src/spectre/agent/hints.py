"""An operation's declared types: how a value becomes its argument, and its result a value."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from spectre.contracts.operations import Caveat
from spectre.contracts.rules import Reader
from spectre.errors import Invalid
from spectre.values.caching import cached_property
from spectre.values.canonical import canonical
from spectre.values.meter import TooCostly
from spectre.values.portable import Value, copy, measure
from spectre.values.types import HostType, Type

if TYPE_CHECKING:
    from spectre.agent.python_types import Hint

Mode: TypeAlias = Literal["validation", "serialization", "answer", "received"]
"""What a schema describes: an input, a stored result, what a model is asked for, or an argument as a value."""
_SCALARS: dict[type, str] = {int: "integer", str: "string", bool: "boolean"}


class Declared:
    """The type of an operation's input or output."""

    type_keys: frozenset[str] = frozenset()
    """Of the Python types in it."""
    is_exact = True
    """Every value comes back equal from JSON."""
    caveats: tuple[Caveat, ...] = ()
    runs_hosts_code = False
    """`dump` may call the host's validators and serializers or use up an iterator, so it must not be begun twice."""
    is_foreign = False
    """Its schema is not the host's, so checking even a small value must be metered."""

    def schema(self, mode: Mode) -> Value:
        raise NotImplementedError

    def load(self, value: Value) -> Any:
        raise NotImplementedError

    def load_as_shown(self, value: Value, shown: Value) -> Any:
        """Like `load`, but what the type makes anew each time is as in `shown`, which `received` once gave a person."""
        return self.load(value)

    def received(self, argument: Any, reader: Reader) -> Value:
        """What `load` gave, as a value."""
        return argument

    def dump(self, result: Any, at: str = "result", passed_on: frozenset[str] = frozenset()) -> Value:
        """`passed_on` has the keys of the types that a later step takes from this result. Those must arrive equal."""
        raise NotImplementedError


class Plain(Declared):
    """A type name or a JSON Schema: values pass as they are."""

    def __init__(self, spec: Value, at: str) -> None:
        self._type = Type(spec, at) if self.is_foreign else HostType(spec, at)

    def schema(self, mode: Mode) -> Value:
        return self._type.schema

    def load(self, value: Value) -> Any:
        self._type.check(value, "input")
        return copy(value)

    def dump(self, result: Any, at: str = "result", passed_on: frozenset[str] = frozenset()) -> Value:
        measure(result, at)
        self._type.check(result, at)
        return copy(result)


class Foreign(Plain):
    """A JSON Schema from a server. It has the limits and the charges of an author's."""

    is_foreign = True


class Scalar(Declared):
    """`int`, `str` or `bool`, which travel as they are. Only a value of another type needs pydantic's verdict."""

    def __init__(self, kind: type, at: str) -> None:
        self._kind, self._at = kind, at

    def schema(self, mode: Mode) -> Value:
        return {"type": _SCALARS[self._kind]}

    def load(self, value: Value) -> Any:
        return value if type(value) is self._kind else self._hint.load(value)

    def dump(self, result: Any, at: str = "result", passed_on: frozenset[str] = frozenset()) -> Value:
        if type(result) is not self._kind:
            return self._hint.dump(result, at)
        measure(result, at)
        return result

    @cached_property
    def _hint(self) -> "Hint":
        return _hint(self._kind, self._at)


def declared_type(declared: Any, at: str) -> Declared:
    if isinstance(declared, Declared):
        return declared
    if declared is Any or declared is object:
        return Plain("any", at)
    if type(declared) is type and declared in _SCALARS:
        return Scalar(declared, at)
    return Plain(declared, at) if isinstance(declared, str | dict) else _hint(declared, at)


def _hint(annotation: Any, at: str) -> "Hint":
    from spectre.agent.python_types import Hint  # only an Agent whose type hints need pydantic pays for its import

    return Hint(annotation, at)


@cache
def _anything() -> "Hint":
    return _hint(Any, "")


def to_portable(thing: object, at: str) -> Value:
    """A value, or a model, dataclass or the like as one."""
    return copy(thing) if is_portable(thing) else _anything().dump(thing, at)


class Domain:
    """The only results that an operation may give."""

    def __init__(self, values: Iterable[object]) -> None:
        self.values = [to_portable(value, "domain") for value in values]
        self._forms = set(map(canonical, self.values))

    def check(self, value: Value) -> None:
        if canonical(value) not in self._forms:
            raise Invalid.at("result", "wrong_type", "is not in the operation's domain")


def is_portable(thing: object) -> bool:
    try:
        measure(thing)
    except TooCostly:
        raise
    except Invalid:
        return False
    return True
