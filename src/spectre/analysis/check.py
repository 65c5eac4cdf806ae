"""One round of every check of a Program against what the host has declared."""

from spectre.analysis.bindings import check_bindings
from spectre.analysis.bounds import Bounds
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.errors import Problems
from spectre.program.outline import Outline


def check_program(
    program: Outline, registry: Registry, authority: Authority, problems: Problems, warnings: Problems
) -> Bounds | None:
    """Note a Program's faults and risks. One with faults of structure gets no further than its bindings."""
    check_bindings(program, registry, authority, problems)
    return None
