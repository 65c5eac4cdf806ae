"""What an Instance offers: the Works of its active Definition."""

from collections.abc import Mapping

from spectre.analysis.bounds import Bounds
from spectre.contracts.operations import Contract
from spectre.program.program import Program
from spectre.skills.definitions import Definition
from spectre.skills.skill import Skill
from spectre.values.meter import pace
from spectre.values.portable import Record, Value, copy

_COPY_BYTE = 20  # units of work


class WorkView(Record, frozen=True, kw_only=True):
    name: str
    """`skill/work`, as `start` takes it."""
    skill_id: str
    id: str
    version: int | str
    description: str
    """The Work's own, or else its Skill's."""
    input: Value
    """A JSON Schema, as is `output`."""
    output: Value
    bounds: Bounds | None
    """None if the contract of an operation that it calls is not known."""
    source: str | dict[str, Value] | None
    """The whole script of its Skill, or else its Program's document. None if it was not asked for."""


def work_view(
    definition: Definition, skill: Skill, program: Program, contracts: Mapping[str, Contract], with_source: bool
) -> WorkView:
    name, tree = f"{skill.id}/{program.id}", definition.tree
    pace(program.size * _COPY_BYTE)
    has_bounds = tree.is_sound(name) and tree.operations(name) <= contracts.keys()
    return WorkView(
        name=name,
        skill_id=skill.id,
        id=program.id,
        version=program.version,
        description=program.description or skill.description,
        input=copy(program.input.schema),
        output=copy(program.output.schema),
        bounds=tree.worst(name, contracts).bounds() if has_bounds else None,
        source=_source(skill, program) if with_source else None,
    )


def _source(skill: Skill, program: Program) -> str | dict[str, Value]:
    return skill.script.source if skill.script else program.to_data()
