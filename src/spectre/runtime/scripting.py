"""Scripts from an Instance's own authors. They run under its active Authority, and are compiled in the side lane."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from spectre.contracts.authority import Authority
from spectre.errors import Conflict, Invalid, quote
from spectre.runtime import starting
from spectre.runtime.backend import Backend
from spectre.skills.checking import CheckResult
from spectre.skills.definitions import Definition
from spectre.skills.scripted import script_document
from spectre.skills.skill import Skill
from spectre.store import instances, loops
from spectre.store.records import StoredLoop
from spectre.values.canonical import digest
from spectre.values.portable import Value
from spectre.worker.sidelane import UNLIMITED, Account

T = TypeVar("T")
_SCRIPT_ID = re.compile(r"script-[0-9a-f]{24}")


async def stubs(backend: Backend, instance: str) -> str:
    authority = await _authority(backend, instance)
    return await _aside(backend, instance, partial(backend.agent.stubs, authority=authority))


async def check(backend: Backend, instance: str, text: str) -> CheckResult:
    authority = await _authority(backend, instance)
    return await _aside(backend, instance, partial(backend.agent.check_script, text, authority=authority))


async def start(
    backend: Backend,
    instance: str,
    text: str,
    input: Value,
    id: str | None,
    work_id: str | None,
    labels: Mapping[str, str] | None,
    by: str | None,
) -> starting.Begun:
    authority = await _authority(backend, instance)

    def compile_script() -> Skill:
        """Its id follows from its text, so that a loop's row tells which script it runs."""
        try:
            return Skill.from_script(text, id=f"script-{digest(script_document(text, '')['script'])[:24]}")
        except Invalid as error:  # the check adds the problems of the calls to those of the language
            problems = backend.agent.check_script(text, authority=authority).problems or error.problems
            raise Invalid("the script has problems", problems=problems) from None

    skill = await _aside(backend, instance, compile_script)
    begun = await starting.start(backend, instance, skill, input, id, authority, work_id, None, labels=labels, by=by)
    if not isinstance(begun, StoredLoop):
        row = await backend.read(partial(loops.find, key=begun))
        if row and row.skill_id != skill.id:
            raise Conflict(f"the id {quote(row.id)} is taken by a loop with another script", code="id_taken")
    return begun


async def for_rerun(backend: Backend, stored: StoredLoop) -> Definition:
    """A script's rerun is a new start, so today's active Authority also holds. The host's own shortcuts are trusted."""
    own, row = stored.definition, stored.row
    if not (_SCRIPT_ID.fullmatch(row.skill_id) and (active := await _authority(backend, row.instance))):
        return own
    return await starting.shortcut(backend, row.instance, own.skills[row.skill_id], own.authority.narrowed_by(active))


async def _authority(backend: Backend, instance: str) -> Authority | None:
    """None if there is no Activation, which leaves the Agent's."""
    record = await backend.read(partial(instances.read, instance=instance))
    if record.activation is None:
        return None
    record.require(record.activation.definition_ref, "active")
    return (await backend.loader.definition(record.activation.definition_ref)).authority


async def _aside(backend: Backend, instance: str, work: Callable[[], T]) -> T:
    """A document has its own allowance."""
    return await backend.sidelane.run_aside(Account(instance, UNLIMITED), work)
