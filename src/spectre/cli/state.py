"""The `state` commands: a Skill's state and its branches."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

from typer import Argument, Option

from spectre import Invalid, StateBinding
from spectre.cli.definitions import SHORT
from spectre.cli.files import json_argument
from spectre.cli.invocation import Invocation
from spectre.cli.options import Generation, Revision
from spectre.cli.output import Output, Piece, Styled, brief
from spectre.generations.bindings import Retention

SkillId = Annotated[str, Argument(metavar="SKILL", help="The Skill's id.")]
AnySkill = Annotated[str | None, Argument(metavar="[SKILL]", help="A Skill's id; every Skill by default.")]


def show(
    cli: Invocation,
    skill: AnySkill = None,
    branch: Annotated[str | None, Option(metavar="ID", help="This branch, and not the selected one.")] = None,
) -> None:
    """Show a Skill's selected state."""
    if skill is None and branch is not None:
        raise Invalid("--branch needs the SKILL that it belongs to", code="usage")
    with cli.instance() as instance:
        if skill is None:
            bindings = [binding for binding in instance.skill_state_branches() if binding.status == "active"]
        else:
            bindings = [instance.skill_state(skill, branch_id=branch)]
    cli.out.document(bindings if skill is None else bindings[0])
    for binding in bindings:
        _show_binding(cli.out, binding)
    if not bindings:
        cli.out.say(f"No Skill has selected state on {cli.instance_id}.")


def branches(
    cli: Invocation,
    skill: AnySkill = None,
    include_purged: Annotated[bool, Option("--include-purged", help="Purged branches too.")] = False,
) -> None:
    """Draw the branches of a Skill's state as a tree."""
    with cli.instance() as instance:
        bindings = instance.skill_state_branches(skill, include_purged=include_purged)
    cli.out.document(bindings)
    if bindings:
        show_branches(cli.out, bindings)
    else:
        cli.out.say(f"There are no branches on {cli.instance_id}.")


def update(
    cli: Invocation,
    skill: SkillId,
    state: Annotated[str, Option(metavar="JSON", help="The whole new value.")],
    expected_revision: Revision = None,
    expected_generation: Generation = None,
    schema_ref: Annotated[str | None, Option(metavar="SCHEMA", help="Refuse unless it has this schema.")] = None,
) -> None:
    """Replace the value of a Skill's selected branch."""
    value = json_argument(state, "--state")
    with cli.instance() as instance:
        current = instance.skill_state(skill)
        binding = instance.update_skill_state(
            skill,
            value,
            expected_generation=current.state_generation if expected_generation is None else expected_generation,
            expected_revision=current.revision if expected_revision is None else expected_revision,
            state_schema_ref=current.state_schema_ref if schema_ref is None else schema_ref,
        )
    cli.out.document(binding)
    _show_binding(cli.out, binding)


def retention(
    cli: Invocation,
    skill: SkillId,
    branch: Annotated[str, Argument(metavar="BRANCH", help="A dormant branch's id.")],
    to: Annotated[Retention, Argument(metavar="RETENTION", help="gc_eligible, abandoned or purged.")],
    expected_revision: Revision = None,
) -> None:
    """Move a dormant branch on towards being purged."""
    with cli.instance() as instance:
        if expected_revision is None:
            expected_revision = instance.skill_state(skill, branch_id=branch).revision
        binding = instance.transition_skill_state_retention(skill, branch, to, expected_revision=expected_revision)
    cli.out.document(binding)
    _show_binding(cli.out, binding)


def show_branches(out: Output, bindings: Sequence[StateBinding], indent: str = "") -> None:
    out.table(_tree(bindings), ("branch", "status", "definition", "schema", "revision", "state"), indent)


def _tree(bindings: Sequence[StateBinding]) -> Iterator[Sequence[Piece]]:
    """The rows of each Skill's tree. A branch whose parent is not listed is drawn directly under its Skill."""
    listed = {(binding.skill_id, binding.branch_id) for binding in bindings}
    children: dict[tuple[str, str | None], list[StateBinding]] = defaultdict(list)
    for each in bindings:
        parent = each.skill_id, each.parent_branch_id
        children[parent if parent in listed else (each.skill_id, None)].append(each)

    def below(skill: str, branch: str | None, stem: str) -> list[tuple[StateBinding, str, bool]]:
        return [(child, stem, index == 0) for index, child in enumerate(reversed(children[skill, branch]))]

    for skill in sorted({binding.skill_id for binding in bindings}):
        yield [Styled(skill, "bold")]
        pending = below(skill, None, "")  # a stack, since a lineage may be deeper than the recursion limit
        while pending:
            binding, stem, is_last = pending.pop()
            yield (
                f"{stem}{'└─' if is_last else '├─'} {binding.branch_id}",
                _status_word(binding),
                binding.definition_ref[:SHORT],
                binding.state_schema_ref,
                str(binding.revision),
                brief(binding.state, 60),
            )
            pending += below(skill, binding.branch_id, stem + ("   " if is_last else "│  "))


def _status_word(binding: StateBinding) -> Styled:
    word = binding.status if binding.retention == "retained" else binding.retention
    return Styled(word, "green" if word == "active" else "dim")


def _show_binding(out: Output, binding: StateBinding) -> None:
    about = f"{binding.state_schema_ref}, generation {binding.state_generation}, revision {binding.revision}"
    out.say(Styled(binding.skill_id, "bold"), " ", _status_word(binding), f" on branch {binding.branch_id} ({about})")
    for line in json.dumps(binding.state, indent=2, ensure_ascii=False).split("\n"):
        out.say("  ", line)
