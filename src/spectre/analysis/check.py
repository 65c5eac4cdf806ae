"""One round of every check of a Program against what the host has declared."""

from spectre.analysis.bindings import check_bindings
from spectre.analysis.bounds import Bounds
from spectre.analysis.budgets import check_budget, check_calls, check_limited_names
from spectre.analysis.cycles import nest
from spectre.analysis.dataflow import check_data_flow
from spectre.analysis.expectations import Naming
from spectre.analysis.mistakes import check_mistakes
from spectre.analysis.passing import check_passing
from spectre.analysis.rules import report_rules
from spectre.analysis.trees import WorkName, Works
from spectre.analysis.unenforced import check_unenforced
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.errors import Problems


def check_program(
    works: Works,
    name: WorkName,
    registry: Registry,
    authority: Authority,
    problems: Problems,
    warnings: Problems,
    naming: Naming | None = None,
) -> Bounds | None:
    """Note a Program's faults and risks. One with faults of structure gets no further than its bindings."""
    program = works.programs[name]
    check_bindings(program, registry, authority, problems)
    works.check(name, problems)
    if not program.digest:
        return None
    check_mistakes(program, registry, warnings)
    check_unenforced(program, warnings)
    report_rules(program, authority, warnings)
    whole, contracts = nest(program.graph), registry.contracts
    callees = {written: works.programs[callee] for written, callee in works.callees(name).items()}
    check_data_flow(program, whole, contracts, callees, problems, warnings, naming)
    if not (works.is_sound(name) and works.operations(name) <= contracts.keys()):
        return None
    check_passing(works, name, contracts, warnings)
    worst = works.worst(name, contracts, whole)
    check_calls(program, worst, authority, problems)
    check_limited_names(program, contracts, authority, warnings)
    check_budget(program, worst, contracts, authority, problems, warnings)
    return worst.bounds()
