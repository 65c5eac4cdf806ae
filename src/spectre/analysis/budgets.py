"""Where a Program's bounds pass its budget, or the Authority's limit on calls."""

from collections.abc import Mapping
from decimal import Decimal

from spectre.analysis.bounds import FIGURES, MOST_COST, MOST_COUNT, WorstCase
from spectre.analysis.cycles import most_items
from spectre.contracts.authority import Authority
from spectre.contracts.operations import DEFAULT_TIMEOUT_MS, Contract
from spectre.errors import Problems, join, quote
from spectre.program.graph import postorder
from spectre.program.nodes import Budget, Decide, Each, EachWork, Infer, Repeat, Step
from spectre.program.program import Program

_UNITS = {"steps": "steps", "attempts": "attempts", "retries": "retries", "cost": "in cost", "duration_ms": "ms"}


def check_calls(program: Program, worst: WorstCase, authority: Authority, problems: Problems) -> None:
    reported = set()
    for name in program.graph.order:
        for field, operation in worst.called_by(name):
            most = authority.max_calls.get(operation)
            if most is not None and operation not in reported and worst.calls(operation, name) > most:
                reported.add(operation)
                message = f"{quote(operation)} can be called {_amount(worst.calls(operation))} times"
                at = join(program.places[name], field)
                problems.add(at, "too_many_calls", f"{message}, and the Authority allows {most:,}")


def check_limited_names(
    program: Program, contracts: Mapping[str, Contract], authority: Authority, warnings: Problems
) -> None:
    """A misspelt name in `max_calls` limits nothing, and would otherwise pass for a proof."""
    for name in sorted(authority.max_calls.keys() - contracts.keys()):
        message = f"the Authority's `max_calls` limits {quote(name)}, and the Agent has no such operation"
        warnings.add(join(program.at, "nodes"), "unknown_operation", message + warnings.nearest(name, contracts))


def check_budget(
    program: Program,
    worst: WorstCase,
    contracts: Mapping[str, Contract],
    authority: Authority,
    problems: Problems,
    warnings: Problems,
) -> None:
    limits = authority.limits.overridden_by(program.budget)
    # With `budget: auto` the author chose no figure, so one warning covers them all and says what to change instead.
    is_auto, shortfalls = program.budget == Budget(), []
    for figure, unit in _UNITS.items():
        limit, most = getattr(limits, figure), worst.figure(figure)
        # An attempt that times out on the budget's last millisecond has used it up.
        allowed = limit - 1 if figure == "duration_ms" else limit
        if most <= allowed:
            continue
        owner = "the budget is" if getattr(program.budget, figure) is not None else "the Authority's budget is"
        code, message = "budget_may_run_out", f"a loop can use {_amount(most)} {unit}, and {owner} {limit:,}"
        if stranded := _after_an_effect(program, worst, contracts, figure, allowed):
            code = "budget_may_run_out_after_effect"
            message += f"; it can run out at {quote(stranded[0])}, after {quote(stranded[1])} may have taken effect"
        if figure == "duration_ms" and worst.figure("declared_ms") <= allowed:
            # Most Programs mean such a budget as a deadline. It is news only where the deadline can strand an effect.
            slow = sorted(name for name in worst.operations if contracts[name].timeout_ms == DEFAULT_TIMEOUT_MS)
            theirs = [name for name in slow if not name.startswith("core.")]
            if not (authority.require_sufficient_budget or (stranded and theirs and not is_auto)):
                continue
            code = "default_timeout"
            message += (
                f". That takes a call of minutes to {' or '.join(map(quote, (theirs or slow)[:5]))}: "
                "the host can give each a `timeout_ms` in place of the default five minutes"
            )
        if authority.require_sufficient_budget:
            advice = _longest_loop(program) if is_auto else ""
            problems.add(join(program.at, "budget", figure), "insufficient_budget", message + advice)
        elif is_auto:
            shortfalls.append((code, message, figure))
        else:
            warnings.add(join(program.at, "budget", figure), code, message)
    if shortfalls:
        code, message, figure = max(shortfalls, key=lambda found: found[0] == "budget_may_run_out_after_effect")
        if others := [other for _, _, other in shortfalls if other != figure]:
            message += f"; it can also use too much of: {', '.join(others)}"
        warnings.add(join(program.at, "budget"), code, message + _longest_loop(program))


def _longest_loop(program: Program) -> str:
    """Advice to append to a message, or nothing."""
    loops = [node for node in program.nodes.values() if isinstance(node, Each | EachWork | Repeat)]
    if not loops or most_items(longest := max(loops, key=most_items)) < 2:
        return ""
    return f". Its longest loop is at {quote(longest.id)}, and its limit of {most_items(longest):,} could be lower"


def _after_an_effect(
    program: Program, worst: WorstCase, contracts: Mapping[str, Contract], figure: str, allowed: int | Decimal
) -> tuple[str, str] | None:
    """A node at which the budget can run out once an effect may have been made, and that effect's operation."""
    graph, slot = program.graph, FIGURES.index(figure)
    effects = {
        name: operation
        for name in graph.order
        for _, operation in worst.called_by(name)
        if contracts[operation].side_effect != "none"
    }
    later = set(postorder(graph.successors, [target for name in effects for target in graph.successors[name]]))
    for name in graph.order:
        if not worst.own[name][slot] or worst.figure(figure, name) <= allowed:
            continue
        if name in later:
            earlier = set(postorder(graph.predecessors, graph.predecessors[name]))
            return name, next(operation for other, operation in effects.items() if other in earlier)
        if effect := effects.get(name):
            # Steps are taken on arrival. The rest can run out between two dispatches, and time during one.
            several = (
                not isinstance(program.nodes[name], Step | Infer | Decide) or contracts[effect].retry.max_attempts > 1
            )
            if figure == "duration_ms" or (several and figure != "steps"):
                return name, effect
    return None


def _amount(figure: int | Decimal) -> str:
    return f"{figure:,} or more" if figure in (MOST_COUNT, MOST_COST) else f"{figure:,}"
