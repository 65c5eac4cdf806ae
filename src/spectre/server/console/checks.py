"""The page on which to paste a script, a Program or a Skill. Nothing is stored or run."""

from contextlib import suppress
from functools import partial
from textwrap import dedent
from typing import NamedTuple

from fastapi import APIRouter, Response

from spectre.agent.agent import Agent
from spectre.errors import Invalid
from spectre.program.program import Program
from spectre.server.access import AnyCaller, Checker, access_of
from spectre.server.console.actions import FormFields
from spectre.server.console.figures import Drawing, drawing_of
from spectre.server.console.rendering import page
from spectre.skills.checking import CheckResult
from spectre.skills.scripted import is_script
from spectre.skills.skill import Skill, is_skill
from spectre.values.documents import parse

router = APIRouter(prefix="/check")


class Checked(NamedTuple):
    result: CheckResult
    drawings: list[tuple[Program, Drawing]]
    script: str | None
    """If a Skill's document holds one. The lines of its problems are then counted in that."""


@router.get("")
async def blank(caller: AnyCaller, _: Checker, instance: str = "") -> Response:
    """`instance` only keeps a tenant's links."""
    return await page(caller, "check.html", instance, text="", checked=None)


@router.post("")
async def check(caller: AnyCaller, agent: Checker, form: FormFields, instance: str = "") -> Response:
    text = form.get("text", "").replace("\r\n", "\n")
    checked = await access_of(caller.request).inspector.aside("", partial(_check, agent, dedent(text)))
    return await page(caller, "check.html", instance, text=text, checked=checked)


def _check(agent: Agent, text: str) -> Checked:
    is_python = is_script(text)
    result, programs, script = agent.check_script(text) if is_python else agent.check(text), [], None
    with suppress(Invalid):  # the result has the same problems
        data = None if is_python else parse(text).data
        script = data["script"] if isinstance(data, dict) and isinstance(data.get("script"), str) else None
        programs = list(Skill.parse(text).programs.values()) if is_python or is_skill(data) else [Program.parse(text)]
    programs.sort(key=lambda program: program.id not in result.works)  # a script's helpers come last
    return Checked(result, [(program, drawing_of(program)) for program in programs], script)
