"""The Agent: the host's operations, model profiles and outer Authority."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, asynccontextmanager
from copy import copy as shallow_copy
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, Unpack

from spectre.agent.callee import Callee
from spectre.agent.calling import Returned, call, outcome_of
from spectre.agent.context import Context, Report
from spectre.agent.core import CORE
from spectre.agent.interpreter import no_full_collections
from spectre.agent.operation import Operation, Options
from spectre.agent.threads import Threads
from spectre.contracts.authority import Authority, SideEffect, check_authority
from spectre.contracts.inference import InferenceRequest, Plan, Profile, Selector, cheapest, governed
from spectre.contracts.operations import Contract
from spectre.contracts.rates import NO_QUOTA, Quota, Throttle, check_quota
from spectre.errors import Denied, Invalid, NotFound, OperationError, join, nearest, quote
from spectre.program.nodes import Constraints
from spectre.skills.checking import CheckResult, check, check_script
from spectre.skills.migrations import Migration, OperationRequest, OperationResult, pure_contract
from spectre.values.portable import Value, check_name

P = ParamSpec("P")
R = TypeVar("R")
Lifespan: TypeAlias = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
_MANAGERS = (AbstractContextManager, AbstractAsyncContextManager)


class Agent:
    """The only place with code. Workers drive the loops of the Agent that has their Agent's name.

    `lifespan` makes a context manager, plain or async, whose value operations see as `ctx.deps`.
    `builtins` registers the `core.*` operations. `quota` holds for each Instance that has none of its own.
    """

    def __init__(
        self,
        name: str,
        *,
        authority: Authority | None = None,
        lifespan: Lifespan | None = None,
        builtins: bool = False,
        profiles: Iterable[Profile] = (),
        selector: Selector | None = None,
        quota: Quota | None = None,
    ) -> None:
        self.name = check_name(name, "name")
        self.authority = (check_authority(authority) or Authority()).narrowed_by(None)
        self.quota = check_quota(quota) or NO_QUOTA
        self.throttles: dict[str, Throttle] = {}
        self.profiles = tuple(profiles)
        if not all(isinstance(profile, Profile) for profile in self.profiles):
            raise Invalid.at("profiles", "wrong_type", "must be a list of Profiles")
        if lifespan is not None and (not callable(lifespan) or isinstance(lifespan, _MANAGERS)):
            raise Invalid.at(
                "lifespan", "wrong_type", "must be a function that makes a context manager; do not call it"
            )
        if len({profile.id for profile in self.profiles}) < len(self.profiles):
            raise Invalid.at("profiles", "duplicate_profile", "each Profile needs its own id")
        self._lifespan = lifespan
        self._selector = selector or cheapest
        self._operations: dict[str, Operation[..., Any]] = {}
        self._contracts: dict[str, Contract] = {}
        self._model_backed: set[str] = set()
        self.resources: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        """What Spectre's own operations keep open for as long as the lifespan, such as connections to MCP servers."""
        for core_name, (function, input, output) in CORE.items() if builtins else ():
            options: Options = {"input": input, "output": output, "timeout_ms": 1_000}
            self._put(Operation(core_name, function, "none", options)).callee.is_builtin = True

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} with {len(self._operations)} operations>"

    def operation(
        self, name: str | None = None, *, side_effect: SideEffect, **options: Unpack[Options]
    ) -> Callable[[Callable[P, R]], Operation[P, R]]:
        """Register a plain or async function, under its own name unless given another."""

        def register(function: Callable[P, R]) -> Operation[P, R]:
            own_name = self._unused(name or getattr(function, "__name__", ""))
            return self._put(Operation(own_name, function, side_effect, options))

        return register

    def cognitive(self, name: str, **options: Unpack[Options]) -> Callable[[Callable[P, R]], Operation[P, R]]:
        """Register an operation for `infer` nodes. It calls a model or, used as a decorator, the host's function."""

        async def ask_model(request: InferenceRequest, ctx: Context[Any]) -> Any:
            from spectre.agent.models import ask  # the extra loads when a model is first called

            return await ask(request, operation, ctx)

        def register(function: Callable[P, R]) -> Operation[P, R]:
            self._model_backed.discard(name)
            return self._put(Operation(name, function, "none", options, cognitive=True))

        operation = self._put(
            Operation(self._unused(name), ask_model, "none", {"output": str, **options}, cognitive=True)
        )
        self._model_backed.add(name)
        return register

    def check(self, subject: object, *, authority: Authority | None = None) -> CheckResult:
        """Check a Program, Work class or Skill, or its text, path or data. A bad document never raises."""
        with no_full_collections:
            return check(subject, self, authority)

    def check_script(self, text: str | bytes, *, authority: Authority | None = None) -> CheckResult:
        """Compile and check a script. Each problem has the script's line and column. A bad script never raises."""
        with no_full_collections:
            return check_script(text, self, authority)

    def schema(
        self, kind: Literal["program", "skill"] = "program", *, authority: Authority | None = None
    ) -> dict[str, Value]:
        """A JSON Schema of the documents that this Agent takes, for an editor or a model."""
        from spectre.skills.schema import authoring_schema

        return authoring_schema(kind, self, self.authority.narrowed_by(authority))

    def stubs(self, *, authority: Authority | None = None) -> str:
        """The page on scripts and the allowed operations, as typed Python for an editor or a model's prompt."""
        from spectre.scripts.stubs.writing import stubs

        inputs = {name: next(iter(each.callee.signature.parameters)) for name, each in self._operations.items()}
        return stubs(self, self.authority.narrowed_by(authority), inputs)

    def execute(self, request: OperationRequest | Migration, *, deps: object = None) -> OperationResult:
        """Run a prepared migration's operation once, and wait for it. Its failure is raised as `OperationError`."""
        request = request.request if isinstance(request, Migration) else request
        if not isinstance(request, OperationRequest):
            raise Invalid.at("request", "wrong_type", "must be a prepared Migration, or its request")
        with ThreadPoolExecutor(1) as thread:  # its own event loop, so that this works inside another
            return thread.submit(asyncio.run, self._execute(request, deps)).result()

    async def _execute(self, request: OperationRequest, given_deps: object) -> OperationResult:
        timeout_ms = pure_contract(request.operation_ref, self).timeout_ms
        operation, report, threads = self.find(request.operation_ref), Report(), Threads("spectre-migration")
        argument = operation.input.load(request.input)
        async with self.dependencies(given_deps) as deps:
            context = Context(deps, request.digest[:32], 0, 1, "", "", (), lambda signal: "", report)
            try:
                outcome = await asyncio.wait_for(
                    asyncio.create_task(call(operation, operation.callee, argument, context, threads)),
                    timeout_ms / 1000,
                )
            except TimeoutError:
                raise OperationError("timeout", f"{quote(operation.name)} gave no result in {timeout_ms} ms") from None
            finally:
                threads.close()
        if isinstance(outcome, Returned):
            outcome = outcome_of(operation, outcome.result)
        if outcome.status == "invalid":
            raise Invalid.at("", outcome.code, outcome.message)
        if outcome.status != "ok":
            raise OperationError(outcome.code, outcome.message)
        return OperationResult(request.digest, outcome.value, report.receipt)

    # What follows serves the rest of Spectre, and is not for hosts.

    @property
    def contracts(self) -> Mapping[str, Contract]:
        return self._contracts

    def find(self, name: str) -> Operation[..., Any]:
        if name not in self._operations:
            message = f"the Agent has no operation {quote(name)}{nearest(name, self._operations)}"
            raise NotFound(message, code="unknown_operation")
        return self._operations[name]

    def with_functions(
        self, functions: Mapping[str, Callable[..., Any]], reconcilers: Mapping[str, Callable[..., Any]]
    ) -> "Agent":
        other = shallow_copy(self)
        other._operations, other._contracts = dict(self._operations), dict(self._contracts)
        other._model_backed = self._model_backed - functions.keys()
        for name in {*functions, *reconcilers}:
            operation = other._put(shallow_copy(self.find(name)))
            if name in functions:
                operation.callee, operation.reconcile = Callee(functions[name], name), None
            if name in reconcilers:
                operation.reconciler(reconcilers[name])
        return other

    def has_reconciler(self, operation: str) -> bool:
        return self.find(operation).reconcile is not None

    def check_input(self, operation: str, value: Value) -> None:
        self.find(operation).input.load(value)

    def received_schema(self, operation: str) -> Value:
        return self.find(operation).input.schema("received")

    def received(self, operation: str, value: Value) -> Value:
        declared = self.find(operation).input
        return declared.received(declared.load(value), "rule")

    def check_output(self, operation: str, value: Value) -> Value:
        return self.find(operation).result(value)

    def inference_request(
        self, name: str, plan: Plan, input: Value, constraints: Constraints, authority: Authority
    ) -> InferenceRequest:
        """Choose a profile, and check the choice: a selector is the host's code, but it grants nothing."""
        wanted, profile = governed(constraints, authority), None
        if self.profiles or name in self._model_backed:
            if not (fitting := [profile for profile in self.profiles if profile.fits(wanted)]):
                raise Denied(f"no model profile meets the constraints of {quote(name)}", code="no_profile")
            try:
                choice = self._selector(wanted, list(fitting))
            except Exception as error:
                raise Denied(f"the selector raised {type(error).__name__}", code="no_profile") from None
            if (profile := next((each for each in fitting if choice in (each, each.id)), None)) is None:
                raise Denied("the selector chose no profile that meets the constraints", code="no_profile")
        return InferenceRequest(plan, self.find(name).input.load(input), wanted, profile)

    @asynccontextmanager
    async def dependencies(self, given: object) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            for resource in self.resources:
                await stack.enter_async_context(resource())
            if given is not None or self._lifespan is None:
                yield given
            elif isinstance(manager := self._lifespan(), AbstractAsyncContextManager):
                yield await stack.enter_async_context(manager)
            else:
                yield stack.enter_context(manager)

    def _unused(self, name: str) -> str:
        if name in self._operations or str(name).startswith("core."):
            fault = "is already registered" if name in self._operations else "starts with 'core.', which is reserved"
            raise Invalid.at("name", "duplicate_operation", f"{quote(name)} {fault}")
        return name

    def _put(self, operation: Operation[P, R]) -> Operation[P, R]:
        if (throttle := operation.throttle) and self.throttles.setdefault(throttle.name, throttle) != throttle:
            message = f"another operation has the throttle {quote(throttle.name)} with other limits"
            raise Invalid.at(join(operation.name, "throttle"), "invalid_operation", message)
        self._operations[operation.name], self._contracts[operation.name] = operation, operation.contract
        return operation
