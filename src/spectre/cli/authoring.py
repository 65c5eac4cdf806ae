"""Commands for writing scripts, Programs and Skills."""

import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from spectre import Invalid, Program, Skill
from spectre.cli.files import AuthoredFile, RefusedFile, deliver, program_in
from spectre.cli.invocation import Invocation
from spectre.cli.options import Destination, File, Work
from spectre.cli.output import Output, Styled, as_json
from spectre.cli.refusals import show_problems
from spectre.cli.views import DONE, REFUSED
from spectre.views.diagram import mermaid
from spectre.views.text import clipped, count, duration

SHOP = files("spectre.cli.shop")
_DESCRIPTION_LENGTH = 500
_SCRIPT_HEADING = "from stubs import *  # only for your editor: Spectre compiles this file, and never runs it\n\n\n"
_SKILL_HEADING = "# yaml-language-server: $schema=skill.schema.json\n"


def init(out: Output, folder: Annotated[Path, Argument(metavar="DIR", help="It is made if it is missing.")]) -> None:
    """Start a project from the example shop."""
    from spectre.cli.shop.app import agent

    project = {
        "app.py": SHOP.joinpath("app.py").read_text("utf-8"),
        "refund.py": _SCRIPT_HEADING + SHOP.joinpath("refund.py").read_text("utf-8"),
        "stubs.py": agent.stubs(),
        "support.yaml": _SKILL_HEADING + SHOP.joinpath("support.yaml").read_text("utf-8"),
        "skill.schema.json": as_json(agent.schema("skill")),
    }
    if taken := [name for name in project if os.path.lexists(folder / name)]:
        raise Invalid(f"{str(folder)!r} already has {', '.join(taken)}; choose another folder", code="file_exists")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in project.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Invalid(f"cannot write in {str(folder)!r}: {error.strerror}", code="unwritable") from None
    out.document({"folder": str(folder), "files": sorted(project)})
    out.say(f"Wrote {', '.join(sorted(project))}. Next:")
    if folder != Path():
        out.say("  ", Styled(f"cd {shlex.quote(str(folder))}", "cyan"))
    out.say("  ", Styled("export SPECTRE_AGENT=app.py:agent", "cyan"))
    out.say("  ", Styled("spectre check refund.py", "cyan"))
    out.say("  ", Styled("""spectre run refund.py --input '{"order_id": "A-17"}'""", "cyan"))


def check(cli: Invocation, file: File) -> int:
    """Say what a script, a Program or a Skill can do and cost, or all that is wrong with it."""
    out, authored = cli.out, AuthoredFile(file)
    result = authored.check(cli.agent)
    refusal = {} if result.ok else {"error": RefusedFile(authored, result.problems).to_data()}
    out.document(result.to_data() | refusal)
    show_problems(out, authored, result.problems, "red")
    show_problems(out, authored, result.warnings, "yellow", "warning: ")
    show_problems(out, authored, result.approvals, "cyan", "approval: ")
    warnings = f", {count(len(result.warnings), 'warning')}" if result.warnings else ""
    if not result.ok:
        out.say(Styled(f"{file}: ", "bold"), Styled(count(len(result.problems), "problem"), "red"), warnings)
        return REFUSED
    out.say(Styled(f"{file}: ", "bold"), Styled("ok", "green"), warnings, Styled(f", digest {result.digest}", "dim"))
    document = authored.load(None)
    programs = {document.id: document} if isinstance(document, Program) else document.programs
    if isinstance(document, Skill) and document.description:
        out.say(clipped(document.description, _DESCRIPTION_LENGTH))
    for work, bounds in result.works.items():
        out.say()
        out.say(
            Styled(work, "bold"),
            f" takes at most {count(bounds.steps, 'step')}, {count(bounds.attempts, 'attempt')}, "
            f"cost {bounds.cost:f}, {duration(bounds.duration_ms)}",
        )
        if description := programs[work].description:
            out.say("  ", clipped(description, _DESCRIPTION_LENGTH))
        rows = []
        for name, calls in bounds.calls.items():
            contract = cli.agent.contracts[name]
            effect = Styled(contract.side_effect, "" if contract.side_effect == "none" else "yellow")
            access = contract.skill_state and f"{contract.skill_state}s Skill state"
            note = Styled("cognitive" if contract.cognitive else access or "", "dim")
            rows.append((name, effect, f"{calls:,}", f"{contract.cost:f}", note))
        out.table(rows, header=("operation", "effect", "calls", "cost each") if rows else (), indent="  ")
    return DONE


def graph(cli: Invocation, file: File, work: Work = None, output: Destination = None) -> None:
    """Draw a Work, and those of its file that it runs, as a Mermaid flowchart."""
    document = AuthoredFile(file).load(None)
    diagram = mermaid(program_in(document, work), document.programs if isinstance(document, Skill) else {}, document.id)
    deliver(cli.out, as_json({"mermaid": diagram}) if cli.out.json else diagram, output)


def schema(
    cli: Invocation,
    kind: Annotated[Literal["program", "skill"], Option(help="The kind of document.")] = "program",
    stubs: Annotated[bool, Option("--stubs", help="The language of scripts, and the operations as Python.")] = False,
    output: Destination = None,
) -> None:
    """Print what the Agent takes, for an editor or a model: stubs for scripts, or the JSON Schema of documents."""
    if stubs:
        text = cli.agent.stubs()
        deliver(cli.out, as_json({"stubs": text}) if cli.out.json else text, output)
    else:
        deliver(cli.out, as_json(cli.agent.schema(kind)), output)
