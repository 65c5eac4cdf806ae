"""The host's rules on single calls: which are allowed at all, and which need a person's approval."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from spectre.errors import Denied, Invalid, join, quote
from spectre.formulas.evaluation import Surroundings, evaluate
from spectre.formulas.formula import Formula
from spectre.values.fields import a_name
from spectre.values.meter import TooCostly, uncounted
from spectre.values.portable import Value

Rule: TypeAlias = bool | str
"""A constant, or a formula over the call's `input`."""
WrittenRules: TypeAlias = Mapping[str, Rule | Iterable[Rule]]
Rules: TypeAlias = dict[str, tuple[Rule, ...]]
"""By operation. Narrowing can give one operation several."""
NOT_ALLOWED = "the Authority's `allow_if` refuses this call"
Reader: TypeAlias = Literal["rule", "person"]
"""Whom a call's input is for. Only a rule reads secrets."""


def read_rules(written: WrittenRules | None, at: str, idle: bool) -> Rules:
    """`idle` is the constant that asks for nothing, and is left out."""
    if not isinstance(written, Mapping | None):
        raise Invalid.at(at, "wrong_type", "must be a map from operations to rules")
    rules: Rules = {}
    for name, given in (written or {}).items():
        listed = given if isinstance(given, list | tuple) else [given]
        checked = {_checked(rule, join(at, a_name(name, at))) for rule in listed}
        if kept := sorted(checked - {idle}, key=str):
            rules[name] = tuple(kept)
    return dict(sorted(rules.items()))


def _checked(rule: object, at: str) -> Rule:
    if isinstance(rule, bool):
        return rule
    if not (isinstance(rule, str) and rule.startswith("=")):
        raise Invalid.at(at, "wrong_type", 'must be True, False or a formula, such as "= input.amount > 100"')
    formula_of(rule, at)
    return rule


@lru_cache(maxsize=1_024)
def formula_of(rule: str, at: str = "") -> Formula:
    from spectre.formulas.parsing import parse

    with uncounted():  # it is the host's own text, and a charge would depend on the cache
        return parse(rule[1:], ("input",), at)


def condition_of(rule: Rule) -> str:
    """A rule as a message quotes it."""
    return f"`{str(rule).removeprefix('=').strip()}`"


def added(first: Rules, second: Rules) -> Rules:
    return {name: first.get(name, ()) + second.get(name, ()) for name in first | second}


def rules_to_data(rules: Rules) -> dict[str, Value] | None:
    return {name: own[0] if len(own) == 1 else list(own) for name, own in rules.items()} or None


class CallRules(NamedTuple):
    """Those on one operation. A rule that raises, or gives no boolean, counts against the call."""

    operation: str
    allow_if: tuple[Rule, ...]
    require_approval: tuple[Rule, ...]

    def needs_approval(self, input: Value, now: int) -> bool:
        """Raises `Denied` if the call is not allowed at all."""
        for rule in self.allow_if:
            if (answer := _answer(rule, input, now)) is not True:
                cause = "" if answer is False else ", since the rule gives no answer for its input"
                message = f"{NOT_ALLOWED} of {quote(self.operation)}{cause}"
                raise Denied(message, code="authority_denied")
        return any(_answer(rule, input, now) is not False for rule in self.require_approval)


def _answer(rule: Rule, input: Value, now: int) -> Value:
    if isinstance(rule, bool):
        return rule
    try:
        return evaluate(formula_of(rule), {"input": input}, Surroundings(now, str(now)))
    except TooCostly:
        raise
    except Invalid:
        return None
