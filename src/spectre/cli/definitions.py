"""Commands that publish Definitions, activate them and retire them."""

from collections.abc import Iterator
from typing import Annotated, get_args

from msgspec import ValidationError, convert
from typer import Argument, Option

from spectre import Abandon, Candidate, Carry, Conflict, Fork, Init, Invalid, NotFound, Resume, Runtime
from spectre.cli.files import AuthoredFile, assignment, json_argument, optional_json
from spectre.cli.invocation import Invocation
from spectre.cli.options import Generation, Provenance
from spectre.cli.output import Output, Styled, as_json, brief
from spectre.cli.progress import status_line
from spectre.cli.views import DONE, REFUSED
from spectre.errors import Problems, join, quote
from spectre.generations.activation import Transition
from spectre.generations.instances import Activation
from spectre.runtime.runtime import RolloutReport
from spectre.skills.works import WorkView
from spectre.values.fields import Fields, a_map, one_of
from spectre.values.portable import Value
from spectre.views.text import clipped, when

SHORT = 12
"""How much of a ref is shown in tables."""

_KINDS = {kind.__name__.lower(): kind for kind in get_args(Transition)}
_PANEL = "Skill state: a SKILL may be *, for all that the transition fits"


def _transition_option(flag: str, metavar: str, help: str) -> object:
    return Option(flag, metavar=metavar, help=help, rich_help_panel=_PANEL)


Ref = Annotated[str, Argument(metavar="REF", help="A Candidate: its ref, the start of it, or SKILL@VERSION.")]
DefinitionRef = Annotated[str, Argument(metavar="REF", help="A Definition's ref, or a Candidate that publishes it.")]
Inits = Annotated[list[str] | None, _transition_option("--init", "SKILL:SCHEMA=JSON", "Begin with this state.")]
Forks = Annotated[list[str] | None, _transition_option("--fork", "SKILL:SCHEMA=JSON", "Branch off with this state.")]
Carries = Annotated[list[str] | None, _transition_option("--carry", "SKILL", "Branch off with the state as it is.")]
Resumes = Annotated[list[str] | None, _transition_option("--resume", "SKILL[=BRANCH]", "Go back to a dormant branch.")]
Abandons = Annotated[list[str] | None, _transition_option("--abandon", "SKILL[=BRANCH]", "Give a dormant branch up.")]
OtherTransitions = Annotated[
    str | None, _transition_option("--transitions", "JSON", "Any transitions, such as migrate, by Skill.")
]
Force = Annotated[bool, Option("--force", help="Although unfinished loops may still write Skill state.")]


def publish(
    cli: Invocation,
    files: Annotated[list[str], Argument(metavar="FILE...", help="The scripts and documents of one Definition.")],
    provenance: Provenance = None,
) -> None:
    """Mount Skills as a Candidate. Nothing is activated."""
    skills, origin = [AuthoredFile(name).load(cli.agent) for name in files], optional_json(provenance, "--provenance")
    with cli.runtime(cli.agent, create=True) as runtime:
        candidate = runtime.publish(*skills, provenance=origin)
    cli.out.document(candidate)
    cli.out.say(f"Published {_skills_of(candidate)} as ", Styled(candidate.ref, "bold"))
    cli.out.say("To activate it (a Skill keeps its state only with --carry):")
    cli.out.say("  ", Styled(cli.command("activate", candidate.ref[:SHORT]), "cyan"))


def candidates(cli: Invocation) -> None:
    """List what has been published, and how each Definition stands on the Instance."""
    with cli.runtime() as runtime:
        found, lifecycle = runtime.candidates(), runtime.instance(cli.instance_id).definitions()
    cli.out.document([each.to_data() | {"lifecycle": lifecycle.get(each.definition_ref)} for each in found])
    rows = [
        (
            each.ref[:SHORT],
            each.definition_ref[:SHORT],
            _skills_of(each),
            lifecycle.get(each.definition_ref, ""),
            when(each.published_at),
            "" if each.provenance is None else brief(each.provenance, 60),
        )
        for each in found
    ]
    cli.out.table(rows, ("candidate", "definition", "skills", "lifecycle", "published", "provenance"))


def activate(
    cli: Invocation,
    ref: Ref,
    expected_generation: Generation = None,
    init: Inits = None,
    fork: Forks = None,
    carry: Carries = None,
    resume: Resumes = None,
    abandon: Abandons = None,
    transitions: OtherTransitions = None,
    provenance: Provenance = None,
    force: Force = False,
) -> None:
    """Make a Candidate the Instance's active Definition, and choose each Skill's state."""
    chosen = _by_skill(_read_transitions(init, fork, carry, resume, abandon, transitions))
    with cli.runtime() as runtime:
        activation = runtime.instance(cli.instance_id).activate(
            find_candidate(runtime, ref),
            expected_generation=expected_generation,
            skill_state_transitions=chosen,
            provenance=optional_json(provenance, "--provenance"),
            force=force,
        )
    cli.out.document(activation)
    _show_activation(cli.out, cli.instance_id, activation)


def install(
    cli: Invocation,
    files: Annotated[list[str] | None, Argument(metavar="FILE...", help="The Skills to add or replace.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="SKILL", help="Take this Skill out. May be repeated.")] = None,
    expected_generation: Generation = None,
    init: Inits = None,
    fork: Forks = None,
    carry: Carries = None,
    resume: Resumes = None,
    abandon: Abandons = None,
    transitions: OtherTransitions = None,
    provenance: Provenance = None,
    force: Force = False,
) -> None:
    """Add, replace or remove Skills on the Instance. Its other Skills stay, with their state."""
    if not (files or remove):
        raise Invalid("give a FILE to install, or --remove SKILL", code="usage")
    chosen = _by_skill(_read_transitions(init, fork, carry, resume, abandon, transitions))
    skills = [AuthoredFile(name).load_beside_others(cli.agent) for name in files or ()]
    with cli.runtime(cli.agent, create=bool(files)) as runtime:
        activation = runtime.instance(cli.instance_id).install(
            *skills,
            remove=remove or (),
            expected_generation=expected_generation,
            skill_state_transitions=chosen,
            provenance=optional_json(provenance, "--provenance"),
            force=force,
        )
    cli.out.document(activation)
    _show_activation(cli.out, cli.instance_id, activation)


def works(
    cli: Invocation,
    name: Annotated[str | None, Argument(metavar="WORK", help="Show this Work's source.")] = None,
) -> None:
    """List the Works that the Instance can start, or show the source of one."""
    with cli.instance(cli.agent_if_named) as instance:
        found = instance.works(name, source=name is not None)
    cli.out.document(found if name is None else found[0])
    if name is not None:
        source = found[0].source
        for line in (source if isinstance(source, str) else as_json(source)).splitlines():
            cli.out.say(line.expandtabs())
    elif found:
        cli.out.table(map(_work_row, found), ("work", "version", "most steps", "most cost", "description"))
    else:
        cli.out.say(f"{cli.instance_id} has no active Work.")


def rollout(
    cli: Invocation,
    ref: Ref,
    to: Annotated[list[str] | None, Option(metavar="INSTANCE", help="Only this Instance. May be repeated.")] = None,
    init: Inits = None,
    fork: Forks = None,
    carry: Carries = None,
    resume: Resumes = None,
    abandon: Abandons = None,
    transitions: OtherTransitions = None,
    force: Force = False,
) -> int:
    """Activate a Candidate on every Instance of its Agent. After an interruption, run it again."""
    chosen = _by_skill(_read_transitions(init, fork, carry, resume, abandon, transitions))
    named = to or (None if cli.named_instance is None else [cli.named_instance])
    with cli.runtime() as runtime, status_line("Rolling out") as update:
        report = runtime.rollout(
            find_candidate(runtime, ref),
            transitions=chosen,
            instances=named,
            progress=lambda so_far: update(_tally(so_far)),
            force=force,
        )
    cli.out.document(report)
    cli.out.say(_tally(report))
    refusals = report.refusals.items()
    cli.out.table(((name, Styled(error["code"], "red"), error["message"]) for name, error in refusals), indent="  ")
    return REFUSED if report.refusals else DONE


def revoke(cli: Invocation, ref: DefinitionRef) -> None:
    """Forbid a Definition on the Instance, for good. Its loops block before their next operation."""
    with cli.runtime() as runtime:
        runtime.instance(cli.instance_id).revoke_definition(found := find_definition(runtime, ref))
    _show_lifecycle(cli, found, "revoked")


def purge(cli: Invocation, ref: DefinitionRef) -> None:
    """Mark a Definition as purged on the Instance, once nothing there needs it."""
    with cli.runtime() as runtime:
        runtime.instance(cli.instance_id).purge_definition(found := find_definition(runtime, ref))
    _show_lifecycle(cli, found, "purged")


def find_candidate(runtime: Runtime, ref: str) -> Candidate:
    if "@" not in ref:
        return runtime.candidate(ref)
    found = [each for each in runtime.candidates() if ref in _versions(each)]
    if not found:
        raise NotFound(f"no Candidate has {quote(ref)}", code="unknown_candidate")
    if len(found) > 1:
        refs = ", ".join(each.ref[:SHORT] for each in found[-20:])
        raise Conflict(f"several Candidates have {quote(ref)}; name one by its ref: {refs}", code="ambiguous_ref")
    return found[0]


def find_definition(runtime: Runtime, ref: str) -> str:
    """A Definition's whole ref. One that matches no Candidate is returned unchanged, since `run` publishes nothing."""
    found = {
        each.definition_ref
        for each in runtime.candidates()
        if ref and (each.ref.startswith(ref) or each.definition_ref.startswith(ref) or ref in _versions(each))
    }
    if len(found) > 1:
        raise Conflict(f"{quote(ref)} fits several Definitions; give more of the ref", code="ambiguous_ref")
    return found.pop() if found else ref


def _versions(candidate: Candidate) -> list[str]:
    return [f"{skill}@{version}" for skill, version in candidate.skills.items()]


def _skills_of(candidate: Candidate) -> str:
    return ", ".join(_versions(candidate))


def _work_row(work: WorkView) -> tuple[str, ...]:
    most = (f"{work.bounds.steps:,}", str(work.bounds.cost)) if work.bounds else ("", "")
    return work.name, str(work.version), *most, clipped(work.description.partition("\n")[0], 80)


def _tally(report: RolloutReport) -> str:
    return f"{report.activated:,} activated, {report.already_active:,} already active, {len(report.refusals):,} refused"


def _show_activation(out: Output, instance: str, activation: Activation) -> None:
    definition = activation.definition_ref[:SHORT]
    out.say(Styled(instance, "bold"), f" is at generation {activation.generation}, on the Definition {definition}")
    rows = [(name, f"branch {to.branch_id}, {to.state_schema_ref}") for name, to in activation.bindings.items()]
    out.table(rows + [(name, "no state") for name in activation.without_state], indent="  ")


def _show_lifecycle(cli: Invocation, ref: str, lifecycle: str) -> None:
    cli.out.document({"definition_ref": ref, "lifecycle": lifecycle})
    cli.out.say(f"The Definition {ref[:SHORT]} is {lifecycle} on {cli.instance_id}.")


def _read_transitions(
    init: Inits, fork: Forks, carry: Carries, resume: Resumes, abandon: Abandons, others: OtherTransitions
) -> Iterator[tuple[str, Transition]]:
    for flag, kind, texts in [("--init", Init, init), ("--fork", Fork, fork)]:
        for text in texts or ():
            target, state = assignment(text, flag, "SKILL:SCHEMA=JSON")
            skill, _, schema = target.partition(":")
            if not schema:
                raise Invalid(f"{flag} needs a name for the state's schema, as in {skill}:{skill}/1=JSON", code="usage")
            yield skill, kind(schema, state)
    for skill, _, branch in (text.partition("=") for text in resume or ()):
        yield skill, Resume(branch or None)
    for skill, _, branch in (text.partition("=") for text in abandon or ()):
        yield skill, Abandon(branch or None)
    for skill in carry or ():
        yield skill, Carry()
    if others is not None:
        for skill, data in a_map(json_argument(others, "--transitions"), "--transitions").items():
            yield skill, _from_data(data, join("transitions", skill))


def _from_data(data: Value, at: str) -> Transition:
    kind = _KINDS[one_of(_KINDS)(a_map(data, at).get("kind"), join(at, "kind"))]
    Fields(data, at, problems := Problems(), ("kind", *kind.__struct_fields__))
    problems.refuse("--transitions")
    try:
        transition: Transition = convert(data, kind)
    except ValidationError as error:
        raise Invalid.at(at, "wrong_type", str(error)) from None
    return transition


def _by_skill(transitions: Iterator[tuple[str, Transition]]) -> dict[str, Transition]:
    chosen: dict[str, Transition] = {}
    for skill, transition in transitions:
        if skill in chosen:
            raise Invalid(f"{quote(skill)} is given two transitions", code="usage")
        chosen[skill] = transition
    return chosen
