"""A registered operation: the host's function, with its contract."""

import inspect
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, get_origin, get_type_hints

from spectre.agent.context import Context
from spectre.agent.hints import Domain, shape_of
from spectre.contracts.authority import SIDE_EFFECTS, SideEffect
from spectre.contracts.operations import DEFAULT_TIMEOUT_MS, SKILL_STATE_ACCESS, Contract, Retry, SkillStateAccess
from spectre.errors import Invalid, join, nearest
from spectre.values.cost import to_cost
from spectre.values.fields import one_of
from spectre.values.portable import Value, check_integer, check_name

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    input: Any
    """In place of the type hint: a Python type, a type name such as "map", or a JSON Schema. Likewise `output`."""
    output: Any
    domain: Iterable[object]
    cost: Decimal | float | str
    timeout_ms: int
    retry: Retry
    description: str
    skill_state: SkillStateAccess


class Callee:
    """A function of one input and, optionally, a Context."""

    def __init__(self, function: Callable[..., Any], at: str) -> None:
        self.function = function
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.is_quick = False
        """It never blocks, so it needs no thread."""
        self.signature = inspect.signature(function)
        parameters = list(self.signature.parameters.values())
        self._context = next(
            (each for index, each in enumerate(parameters) if index and _is_context(each, index)), None
        )
        if not parameters or get_origin(parameters[0].annotation) is Context or parameters[0].annotation is Context:
            message = "an operation takes one input, as its first parameter; if it needs none, call that `_`"
            raise Invalid.at(at, "invalid_operation", message)
        try:
            self.signature.bind(None, *self._positional(None), **self._keyword(None))
        except TypeError:
            message = "an operation takes one input and, optionally, a Context; put several values in one model"
            raise Invalid.at(at, "invalid_operation", message) from None

    @property
    def takes_context(self) -> bool:
        return self._context is not None

    def __call__(self, argument: Any, context: Context[Any] | None) -> Any:
        if self._context is None:
            return self.function(argument)
        return self.function(argument, *self._positional(context), **self._keyword(context))

    def _positional(self, context: object) -> tuple[object, ...]:
        return (context,) if self._context and self._context.kind is not self._context.KEYWORD_ONLY else ()

    def _keyword(self, context: object) -> dict[str, object]:
        return (
            {self._context.name: context} if self._context and self._context.kind is self._context.KEYWORD_ONLY else {}
        )

    def hint(self, position: str, at: str) -> Any:
        """The annotation of the `input` or the `output`. Others may name what exists only for type checkers."""
        first = next(iter(self.signature.parameters.values()))
        annotation = first.annotation if position == "input" else self.signature.return_annotation
        if annotation is inspect.Signature.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        names = getattr(inspect.unwrap(getattr(self.function, "func", self.function)), "__globals__", {})
        try:
            return get_type_hints(holder, names, {}, include_extras=True)["it"]
        except NameError as error:
            message = f"cannot read its type hint ({error}); define the type at module level, or pass {position}="
            raise Invalid.at(at, "invalid_type", message) from None


def _is_context(parameter: inspect.Parameter, index: int) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        return "Context" in annotation
    if annotation is parameter.empty or annotation is Any:
        unnamed = (
            index == 1 and parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        )
        return unnamed or parameter.name in ("ctx", "context")
    return (get_origin(annotation) or annotation) is Context or parameter.name == "ctx"


class Operation(Generic[P, R]):
    """What `@agent.operation` returns. It can still be called as the function it wraps."""

    def __init__(
        self, name: str, function: Callable[P, R], side_effect: SideEffect, options: Options, cognitive: bool = False
    ) -> None:
        update_wrapper(self, function, updated=())
        self.name = check_name(name, "name")
        for option in options.keys() - Options.__annotations__.keys():
            raise Invalid.at(
                join(name, option), "unknown_field", f"unknown option{nearest(option, Options.__annotations__)}"
            )
        self._function = function
        self.callee = Callee(function, name)
        self.reconcile: Callee | None = None
        declared = {"input": Any} if cognitive else {}
        self.input, self.output = (
            shape_of(given[side] if side in given else self.callee.hint(side, name), join(name, side))
            for given in [declared | dict(options)]
            for side in ("input", "output")
        )
        self._domain = Domain(options["domain"]) if "domain" in options else None
        side_effect = one_of(SIDE_EFFECTS)(side_effect, join(name, "side_effect"))
        retry = options.get("retry") or Retry(3 if cognitive or side_effect in ("idempotent", "reconcilable") else 1)
        if not isinstance(retry, Retry):
            raise Invalid.at(join(name, "retry"), "wrong_type", "must be a Retry, such as Retry(max_attempts=3)")
        access = options.get("skill_state")
        if (
            access
            and one_of(SKILL_STATE_ACCESS)(access, join(name, "skill_state")) == "write"
            and side_effect != "none"
        ):
            message = 'a writer of Skill state is run again on a conflict, so it must be side_effect="none"'
            raise Invalid.at(name, "invalid_operation", message)
        self.contract = Contract(
            name=name,
            description=options.get("description") or inspect.getdoc(function) or "",
            side_effect=side_effect,
            cost=to_cost(options.get("cost", 0), join(name, "cost")),
            timeout_ms=check_integer(options.get("timeout_ms", DEFAULT_TIMEOUT_MS), join(name, "timeout_ms")),
            retry=retry,
            input_schema=self.input.schema("validation"),
            output_schema=self.output.schema("serialization") | ({"enum": self._domain.values} if self._domain else {}),
            cognitive=cognitive,
            skill_state=access,
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} {self.contract.side_effect}>"

    def reconciler(self, function: F) -> F:
        """Register the function that finds what became of an attempt: it returns the result, or `NotApplied()`."""
        if self.contract.side_effect != "reconcilable":
            raise Invalid.at(
                self.name, "invalid_operation", 'only a side_effect="reconcilable" operation has a reconciler'
            )
        self.reconcile = Callee(function, self.name)
        return function

    def result(self, returned: object) -> Value:
        """A result as a value that nothing else holds. Raises `Invalid` if it breaks the contract or a limit."""
        value = self.output.dump(returned)
        if self._domain:
            self._domain.check(value)
        return value
