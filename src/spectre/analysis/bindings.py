"""Whether each operation that a Program names exists, suits its node, and is allowed."""

from collections.abc import Iterator
from functools import cache

from msgspec.structs import asdict

from spectre.analysis.declared import shape_of
from spectre.analysis.shapes import Shapes
from spectre.contracts.authority import NO_FORMULAS, Authority
from spectre.contracts.inference import governed
from spectre.contracts.operations import Contract, Registry
from spectre.errors import Problems, join, quote
from spectre.program.expressions import formulas_in
from spectre.program.nodes import Infer
from spectre.program.outline import Outline
from spectre.values.meter import charge

_PROGRAM, _OPERATION, _BINDING = 100_000, 400, 10_000  # units of work


def check_bindings(program: Outline, registry: Registry, authority: Authority, problems: Problems) -> None:
    charge(_PROGRAM + len(registry.contracts) * _OPERATION)
    allowed = [name for name, known in registry.contracts.items() if not authority.objection(name, known.side_effect)]

    fault_of = cache(lambda name, use: unsuitable(registry.contracts[name], use))

    def bind(name: str, use: str, at: str) -> None:
        charge(_BINDING)
        if not name:
            return
        if (contract := registry.contracts.get(name)) is None:
            hint = problems.nearest(name, allowed)
            if name.startswith("core.") and "core.value" not in registry.contracts:
                hint = "; the host registers core operations with Agent(..., builtins=True)"
            problems.add(at, "unknown_operation", f"the Agent has no operation {quote(name)}{hint}")
        elif objection := authority.objection(name, contract.side_effect):
            problems.add(at, "authority_denied", objection)
        elif fault := fault_of(name, use):
            problems.add(at, *fault)

    for node in program.nodes.values():
        place = program.places[node.id]
        for field, operation in node.calls().items():
            bind(operation, node.kind, join(place, field))
        if isinstance(node, Infer) and registry.profiles:
            wanted = governed(node.constraints, authority)
            if not any(profile.fits(wanted) for profile in registry.profiles):
                message = f"no model profile meets these constraints with privacy {wanted.privacy}"
                problems.add(join(place, "constraints"), "no_profile", message)
    if not authority.formulas:
        for at in _formula_places(program):
            problems.add(at, "authority_denied", NO_FORMULAS)
    for migration in program.migrations:
        bind(migration.operation_ref, "migration", join(program.at, "migrations"))
    for name, most in asdict(authority.limits).items():
        if (asked := getattr(program.budget, name)) is not None and asked > most:
            message = f"asks for {asked}, and the Authority allows {most}"
            problems.add(join(program.at, "budget", name), "budget_exceeds_authority", message)


def _formula_places(program: Outline) -> Iterator[str]:
    if program.has_initial_formulas:
        yield join(program.at, "initial")
    yield from (join(program.at, "labels", name) for name, label in program.labels.items() if any(formulas_in(label)))
    for node in program.nodes.values():
        for field, expression in node.reads().items():
            if field == "when" or any(formulas_in(expression)):
                yield join(program.places[node.id], field)


def misuse(contract: Contract, use: str) -> tuple[str, str] | None:
    """The code and message of why an operation cannot serve a kind of node, or a migration."""
    name = quote(contract.name)
    if contract.cognitive != (use == "infer"):
        advice = "is cognitive, so it needs an `infer` node" if contract.cognitive else "is not cognitive; use `step`"
        return "wrong_operation_kind", f"{name} {advice}"
    if use in ("decide", "migration") and contract.side_effect != "none":
        return "not_pure", f"{name} is {contract.side_effect}, and a {use} needs side_effect none"
    if use in ("decide", "migration", "each", "parallel") and contract.skill_state == "write":
        return "not_pure", f"{name} writes Skill state, which only a `step` may do"
    return None


def unsuitable(contract: Contract, use: str) -> tuple[str, str] | None:
    """Its misuse, or a declared result that could never decide anything."""
    if (fault := misuse(contract, use)) or use != "decide":
        return fault
    if (returned := shape_of(contract.output_schema, Shapes(10**9))).kinds.isdisjoint(("boolean", "any")):
        return "not_a_predicate", f"{quote(contract.name)} returns {returned}, and a predicate returns a boolean"
    return None
