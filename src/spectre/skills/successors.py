"""Carrying a loop's Materialization over to a later Definition that would run it alike."""

from spectre.analysis.trees import WorkName
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.errors import quote
from spectre.program.program import Program
from spectre.skills import prompts
from spectre.skills.definitions import Definition
from spectre.skills.materialization import Materialization, materialize_selection
from spectre.values.canonical import digest_of
from spectre.values.portable import Value

_ONLY_FOR_PEOPLE = ("version", "description", "digest")


def what_changed(old: Definition, new: Definition, name: WorkName) -> str | None:
    """The first difference in a Work, in those that it can run, or in their prompts."""
    if old.agent != new.agent or name not in new.works():
        return f"has no Work {quote(name)}"
    for work in (name, *old.tree.below(name)):
        program, successor, skill_id = old.tree.programs[work], new.tree.programs.get(work), work.partition("/")[0]
        if not (successor and _runs_alike(program, successor) and old.tree.callees(work) == new.tree.callees(work)):
            return f"has changed the Program of {quote(work)}"
        for ref in sorted(program.prompt_refs):
            if old.skills[skill_id].prompts[ref] != new.skills[skill_id].prompts[ref]:
                return f"has changed the prompt {quote(ref)} of {quote(skill_id)}"
    return None


def _runs_alike(old: Program, new: Program) -> bool:
    def essence(program: Program) -> str:
        return digest_of({key: part for key, part in program.to_data().items() if key not in _ONLY_FOR_PEOPLE})

    return old.digest == new.digest or essence(old) == essence(new)


def carried_over(sealed: Materialization, registry: Registry, new: Definition, generation: int) -> Materialization:
    """With the same input, context and narrowing. Raises `Invalid` if the new Definition would not start it."""
    context: dict[str, Value] = dict(sealed.context)
    for plan in sealed.plans.values():
        context |= prompts.from_context(plan.values)
    name = f"{sealed.mount['skill_id']}/{sealed.program.id}"
    narrowing = Authority.from_data(sealed.narrowing) if sealed.narrowing else None
    return materialize_selection(registry, new, generation, name, sealed.input, context, narrowing)
