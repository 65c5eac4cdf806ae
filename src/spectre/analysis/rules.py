"""The host's rules: whether they fit its operations, and which of a Program's calls they may hold up."""

from spectre.analysis.declared import shape_of
from spectre.analysis.expectations import Expectations
from spectre.analysis.expressions import Expressions, Scope
from spectre.analysis.shapes import ANY, BOOLEAN, NULL, Shapes, TooIntricate
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.contracts.rules import Rule, condition_of, formula_of
from spectre.errors import Problems, join, quote
from spectre.program.program import Program
from spectre.values.meter import charge, uncounted
from spectre.values.portable import Value

APPROVAL_CODES = ("needs_approval", "may_need_approval")
_ALLOWANCE = 200_000
_NODE = 2_000  # units of work


def check_rules(authority: Authority, registry: Registry, problems: Problems) -> None:
    """A rule with a misspelt name would guard nothing, or everything."""
    for kind, rules in (("require_approval", authority.require_approval), ("allow_if", authority.allow_if)):
        for name, own in rules.items():
            at = join("authority", kind, name)
            if name not in registry.contracts:
                hint = problems.nearest(name, registry.contracts)
                problems.add(at, "unknown_operation", f"the Agent has no operation {quote(name)}{hint}")
            elif formulas := [rule for rule in own if isinstance(rule, str)]:
                with uncounted():  # an author's allowance does not pay for the host's rules
                    _check_formulas(formulas, registry.received_schema(name), at, problems)


def require_sound_rules(authority: Authority, registry: Registry) -> None:
    problems = Problems()
    check_rules(authority, registry, problems)
    problems.refuse("the Authority")


def _check_formulas(rules: list[str], schema: Value, at: str, problems: Problems) -> None:
    shapes = Shapes(_ALLOWANCE)
    try:
        expectations = Expectations(
            Expressions(shapes, shape_of(_as_named(schema), shapes)), shapes, problems, Problems()
        )
        for rule in rules:
            expectations.expect(formula_of(rule), Scope(ANY, NULL), BOOLEAN, at, "a rule")
    except TooIntricate:
        pass  # at run time a rule that fails still counts against the call


def _as_named(schema: Value) -> Value:
    """A schema that lists its fields, and says nothing of others, has named all that a rule may read."""
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def report_rules(program: Program, authority: Authority, warnings: Problems) -> None:
    """Note each call that may wait for a person, and each threshold that smaller calls could get round."""
    if not (authority.require_approval or authority.allow_if):
        return
    warned = set(authority.max_calls)
    for node in program.nodes.values():
        charge(_NODE)
        for field, name in node.calls().items():
            if (rules := authority.rules_on(name)) is None:
                continue
            at = join(program.places[node.id], field)
            if True in rules.require_approval:
                warnings.add(at, "needs_approval", f"a person must approve each call of {quote(name)}")
            elif rules.require_approval:
                conditions = " or ".join(map(condition_of, rules.require_approval))
                warnings.add(at, "may_need_approval", f"a person must approve a call of {quote(name)} if {conditions}")
            if name not in warned and any(map(_is_threshold, rules.allow_if + rules.require_approval)):
                warned.add(name)
                message = (
                    f"the Authority has a threshold on {quote(name)} and no `max_calls` for it, "
                    "so an amount could be split into calls that each stay below it; "
                    "the host can set `max_calls` to bound the total"
                )
                warnings.add(at, "threshold_without_max_calls", message)


def _is_threshold(rule: Rule) -> bool:
    from spectre.formulas.tree import Compare, Part, children

    parts: list[Part] = [formula_of(rule).tree] if isinstance(rule, str) else []
    for part in parts:
        if isinstance(part, Compare) and not {"<", "<=", ">", ">="}.isdisjoint(part.operators):
            return True
        parts += children(part)
    return False
