"""A registered operation: the host's function, with its contract."""

import inspect
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from decimal import Decimal
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Self, TypedDict, TypeVar

from spectre.agent.callee import Callee
from spectre.agent.hints import Domain, Mode, declared_type
from spectre.contracts.authority import SIDE_EFFECTS, SideEffect
from spectre.contracts.operations import DEFAULT_TIMEOUT_MS, SKILL_STATE_ACCESS, Contract, Retry, SkillStateAccess
from spectre.contracts.rates import Throttle
from spectre.errors import Invalid, join, nearest
from spectre.values.caching import cached_property
from spectre.values.cost import to_cost
from spectre.values.fields import one_of
from spectre.values.portable import Value, check_integer, check_name

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])
_WORKS_REMEMBERED = 1_000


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
    throttle: Throttle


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
        given: dict[str, Any] = {"input": Any, **options} if cognitive else dict(options)
        self.input, self.output = (
            declared_type(given[side] if side in given else self.callee.hint(side, name), join(name, side))
            for side in ("input", "output")
        )
        self._passed_on: frozenset[str] = frozenset()
        self._passed_on_by_work: dict[Hashable, frozenset[str]] = {}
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
        self.throttle = options.get("throttle")
        if not isinstance(self.throttle, Throttle | None):
            message = 'must be a Throttle, such as Throttle("mail", calls=5)'
            raise Invalid.at(join(name, "throttle"), "wrong_type", message)
        if self.throttle and access == "write":
            message = "a writer of Skill state is run again on a conflict, so no throttle could count its calls"
            raise Invalid.at(name, "invalid_operation", message)
        self.contract = Contract(
            name=name,
            description=options.get("description") or inspect.getdoc(function) or "",
            side_effect=side_effect,
            cost=to_cost(options.get("cost", 0), join(name, "cost")),
            timeout_ms=check_integer(options.get("timeout_ms", DEFAULT_TIMEOUT_MS), join(name, "timeout_ms")),
            retry=retry,
            input_schema=self.input.schema("validation"),
            output_schema=self._output_schema("serialization"),
            cognitive=cognitive,
            skill_state=access,
            input_types=self.input.type_keys,
            inexact_output_types=frozenset() if self.output.is_exact else self.output.type_keys,
            caveats=self.output.caveats,
        )
        self.is_paid = bool(self.contract.cost) or cognitive  # a model's price is known only afterwards
        is_list = "array" in self.contract.output_schema.get("type", "array")
        if not is_list and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
            message = "is a generator, whose result is the list of what it yields; use `return`, or declare a list"
            raise Invalid.at(name, "invalid_operation", message)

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

    @cached_property
    def answer_schema(self) -> dict[str, Value]:
        """What a model is asked for. Its answer is validated, so this has the keys that the output type reads."""
        return self._output_schema("answer")

    def _output_schema(self, mode: Mode) -> dict[str, Value]:
        schema: dict[str, Value] = self.output.schema(mode)
        return schema | {"enum": self._domain.values} if self._domain else schema

    def within(self, work: Hashable, find_passed_on: Callable[[], frozenset[str]]) -> Self:
        """The operation as it serves a Work, where the types of a result that are passed on must arrive equal."""
        if not self.contract.inexact_output_types:
            return self
        known = self._passed_on_by_work
        if (passed_on := known.get(work)) is None:
            if len(known) >= _WORKS_REMEMBERED:
                known.clear()
            passed_on = known[work] = find_passed_on()
        bound = copy(self)
        bound._passed_on = passed_on
        return bound

    def result(self, returned: object) -> Value:
        """A result as a value that nothing else holds. Raises `Invalid` if it breaks the contract or a limit."""
        value = self.output.dump(returned, "result", self._passed_on)
        if self._domain:
            self._domain.check(value)
        return value
