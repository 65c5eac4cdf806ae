"""A host's function: which of its parameters get the input and the Context, and what its annotations name."""

import inspect
import re
import sys
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from functools import partial
from itertools import islice
from types import AsyncGeneratorType, GeneratorType, GenericAlias, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from spectre.agent.context import Context
from spectre.errors import Invalid
from spectre.values.portable import MAX_VALUE_BYTES

_YIELDING = (Iterator, AsyncIterator, AsyncIterable, AsyncGenerator)
"""The hints of a generator that pydantic does not know."""
_MOST_YIELDS = MAX_VALUE_BYTES // 2
"""A list of so many items is past the limit, so an endless generator is refused as too large."""


class Callee:
    """A function of one input and, optionally, a Context. A generator's result is the list of what it yields."""

    def __init__(self, function: Callable[..., Any], at: str) -> None:
        self.function = function
        self.is_async = any(
            inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
            for each in (function, type(function).__call__)
        )
        self.is_builtin = False
        """It is pure and metered, so it needs neither a thread of its own nor a timeout."""
        self.signature = inspect.signature(function)
        parameters = list(self.signature.parameters.values())
        if not parameters or _names_context(self._resolved(parameters[0].annotation)):
            message = "an operation takes one input, as its first parameter; if it needs none, call that `_`"
            raise Invalid.at(at, "invalid_operation", message)
        self._context = next((each for each in parameters[1:] if self._is_context(each, each is parameters[1])), None)
        self.takes_context = self._context is not None
        self._by_keyword = self._context is not None and (
            self._context.kind is self._context.KEYWORD_ONLY or self._context is not parameters[1]
        )
        try:
            self._apply(self.signature.bind, None, None)
        except TypeError:
            message = (
                "an operation takes one input and, optionally, a Context; put several values in one model, "
                "dataclass or TypedDict, whose fields a script then gives as keywords"
            )
            raise Invalid.at(at, "invalid_operation", message) from None

    def __call__(self, argument: Any, context: Context[Any] | None) -> Any:
        returned = self._apply(self.function, argument, context)
        if type(returned) is GeneratorType and not inspect.isawaitable(returned):
            return list(islice(returned, _MOST_YIELDS))
        return _collected(returned) if type(returned) is AsyncGeneratorType else returned

    def _apply(self, function: Callable[..., Any], argument: Any, context: Context[Any] | None) -> Any:
        if self._context is None:
            return function(argument)
        return function(argument, **{self._context.name: context}) if self._by_keyword else function(argument, context)

    def hint(self, position: str, at: str) -> Any:
        """The annotation of the `input` or the `output`. Others may name what exists only for type checkers."""
        first = next(iter(self.signature.parameters.values()))
        annotation = first.annotation if position == "input" else self.signature.return_annotation
        if annotation is inspect.Signature.empty:
            return Any
        try:
            hint = self._evaluated(annotation)
        except NameError as error:
            advice = f"define the type at module level, above this operation, or pass {position}="
            raise Invalid.at(at, "invalid_type", f"cannot read its type hint ({error}); {advice}") from None
        if position == "output" and (get_origin(hint) or hint) in _YIELDING:
            return GenericAlias(list, get_args(hint)[:1] or (Any,))
        return hint

    def _evaluated(self, annotation: Any) -> Any:
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        return get_type_hints(holder, _globals_of(self.function), {}, include_extras=True)["it"]

    def _resolved(self, annotation: Any) -> Any:
        """What an annotation names, or its text if that exists only for type checkers."""
        try:
            return self._evaluated(annotation)
        except Exception:
            return annotation

    def _is_context(self, parameter: inspect.Parameter, is_second: bool) -> bool:
        annotation, is_required = self._resolved(parameter.annotation), parameter.default is parameter.empty
        if parameter.annotation is parameter.empty or parameter.annotation is Any:
            is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            return (is_second and is_required and is_positional) or parameter.name in ("ctx", "context")
        if _names_context(annotation) or (is_required and (parameter.name == "ctx" or annotation is Any)):
            return True
        if not isinstance(annotation, str) and not any(map(_is_structural, _alternatives(annotation))):
            return False
        # Its type says nothing for certain, so go by its words.
        text = str(parameter.annotation)
        if is_required:
            return "Context" in text
        return parameter.name == "ctx" or bool(re.search(r"\bContext\b", text))


async def _collected(generator: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in generator:
        items.append(item)
        if len(items) == _MOST_YIELDS:
            break
    return items


def _globals_of(function: Any) -> dict[str, Any]:
    """Where its annotations were written: it may be a partial, a wrapper, a callable object or a class."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    if isinstance(function, type):
        return vars(sys.modules[function.__module__])
    if not inspect.isroutine(function):
        function = inspect.unwrap(type(function).__call__)
    return getattr(function, "__globals__", {})


def _alternatives(annotation: Any) -> list[Any]:
    """The classes that an annotation allows, through aliases, unions and `Annotated`."""
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        inner = get_args(annotation)[:1] if origin is Annotated else get_args(annotation)
        return [each for argument in inner for each in _alternatives(argument)]
    named = origin or annotation
    return _alternatives(named.__value__) if type(named).__name__ == "TypeAliasType" else [named]


def _names_context(annotation: Any) -> bool:
    return any(isinstance(each, type) and issubclass(each, Context) for each in _alternatives(annotation))


def _is_structural(kind: Any) -> bool:
    return kind is object or getattr(kind, "_is_protocol", False)
