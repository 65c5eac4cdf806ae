"""The Works that a rehearsed loop may run as children."""

from collections.abc import Iterable, Mapping

from spectre.analysis.trees import WorkName, Works
from spectre.contracts.authority import Authority, Limits
from spectre.contracts.operations import DEFAULT_TIMEOUT_MS, Contract, Registry, Retry
from spectre.engine.funding import Funding
from spectre.engine.transitions import check_start
from spectre.errors import Invalid, Problems, quote
from spectre.program.program import Program
from spectre.skills import prompts
from spectre.skills.skill import Skill
from spectre.values.cost import ZERO
from spectre.values.portable import Value


class ChildWorks:
    def __init__(
        self,
        skills: Mapping[str, Skill],
        works: Works,
        root: WorkName,
        authority: Authority,
        registry: Registry | None,
        context: Mapping[str, Value],
    ) -> None:
        """`context` has what the root's start kept for its descendants' prompts."""
        self.skills, self.works, self.root, self._authority, self._context = skills, works, root, authority, context
        known = registry.contracts if registry else {}
        unknown = {name: _free_contract(name) for name in works.operations(root) if name not in known}
        self._contracts = {**known, **unknown}

    def funding(self, parent: WorkName) -> Funding:
        return Funding(self.works, parent, self._contracts)

    def budget(self, name: WorkName) -> Limits:
        return self._authority.limits.overridden_by(self.works.programs[name].budget)

    def check_input(self, name: WorkName, input: Value) -> None:
        """Raise `Invalid` if the Work, or one of its prompts, cannot use this input."""
        program, skill = self.works.programs[name], self.skills[name.partition("/")[0]]
        check_start(program, input)
        for ref in sorted(program.prompt_refs):
            fragment = skill.prompts[ref]
            context = dict.fromkeys(fragment.placeholders, "") | dict(self._context)
            prompts.render(ref, fragment, prompts.resolve(ref, fragment, input, context), self._authority)


def child_works(
    root: Program,
    skills: Iterable[Skill],
    authority: Authority,
    registry: Registry | None,
    context: Mapping[str, Value],
) -> ChildWorks:
    """From Skills that were never mounted. The root stands in for the Work of its id, in the first that has one."""
    by_id: dict[str, Skill] = {}
    for skill in skills:
        if by_id.setdefault(skill.id, skill).digest != skill.digest:
            raise Invalid.at("skills", "duplicate_id", f"has two Skills with the id {quote(skill.id)}")
    homes = [skill for skill in by_id.values() if skill.programs.get(root.id) == root]
    homes += [skill for skill in by_id.values() if root.id in skill.programs]
    home = homes[0].id if homes else root.id
    programs = {id: dict(skill.programs) for id, skill in by_id.items()}
    programs.setdefault(home, {})[root.id] = root
    works, name, problems = Works(programs), f"{home}/{root.id}", Problems()
    for each in dict.fromkeys([name, *works.below(name)]):
        works.check(each, problems)
    if problems:
        message = f"{problems[0]}; a rehearsal finds children in its subject, if that is a Skill, and in `skills`"
        raise Invalid(message, code=problems[0].code, problems=problems)
    return ChildWorks(by_id, works, name, authority, registry, context)


def _free_contract(name: str) -> Contract:
    """Stands in for an operation when there is no Agent, so that a child's share can be worked out."""
    return Contract(
        name=name,
        description="",
        side_effect="none",
        cost=ZERO,
        timeout_ms=DEFAULT_TIMEOUT_MS,
        retry=Retry(1),
        input_schema={},
        output_schema={},
    )
