"""A loop as a card: what is being decided, and the forms that this caller may send."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from spectre.agent.agent import Agent
from spectre.errors import NotFound
from spectre.program.nodes import Wait
from spectre.runtime.inspection import Particulars
from spectre.server.access import Action, Caller, access_of
from spectre.server.console.forms import Form, form_for
from spectre.server.console.rendering import version_of
from spectre.store.damage import Corrupt
from spectre.views.advice import Remedy, remedy
from spectre.views.scripts import plain_if_small
from spectre.views.summaries import LoopView
from spectre.views.timelines import rerun_point

_ACTIONS: tuple[Action, ...] = ("signal", "approve", "resolve", "control", "rerun")


class Case(NamedTuple):
    loop: LoopView
    particulars: Particulars | None
    """None if it is damaged."""
    may: set[Action]
    forms: dict[str, Form]
    """By name for the signals that it waits for, or under `result` for a resolution."""
    rerun_from: str | None = None
    is_revoked: bool = False
    """Of its Definition, if it waits for an answer."""

    @property
    def needs(self) -> Remedy | None:
        """What a person can do to this very loop."""
        needed = remedy(self.loop)
        if needed in ("signal", "approve", "resolve"):
            return needed if self.decision else None
        return needed if needed in ("mend", "resume", "stop") else None

    @property
    def decision(self) -> str:
        """The id of the wait or attempt that its forms name, if it has one of its own."""
        loop, own = self.loop, self.particulars.decisions if self.particulars else ()
        if remedy(loop) == "resolve" and loop.error:
            named: str = loop.error.details["visits"][0]["attempt_id"]
        else:
            named = loop.waiting.wait_id if loop.waiting and loop.status == "waiting" else ""
        return named if named in own else ""

    @property
    def key(self) -> str:
        return version_of(self.loop.instance, self.loop.id, self.needs, self.decision)

    @property
    def version(self) -> str:
        """A late result changes what is decided, but not the revision."""
        return version_of(self.loop.revision, self.loop.status, self.loop.error and self.loop.error.details)

    @property
    def chose_to_fail(self) -> bool:
        """Then no step failed, and a rerun must name one."""
        return self.particulars is not None and self.particulars.program.nodes[self.loop.node].kind == "fail"

    @property
    def description(self) -> str:
        """Of the node at which it stands."""
        if not self.particulars:
            return ""
        return self.particulars.program.nodes[self.loop.node].description or ""

    @property
    def source_line(self) -> str:
        if not (self.particulars and self.loop.line):
            return ""
        return self.particulars.program.source.split("\n")[self.loop.line - 1].strip()


async def case_of(caller: Caller, instance: str, id: str) -> Case:
    owner = (await caller.grant(instance, "read")).instance
    access = access_of(caller.request)
    loop, particulars = await access.inspector.loop(instance, id)
    case = Case(loop, particulars, {action for action in _ACTIONS if await caller.may(instance, action)}, {})
    if particulars is None:
        return case
    if loop.line and loop.work.startswith("_"):  # a script's `def` that runs as a child takes and gives tagged values
        case = case._replace(loop=replace(loop, input=plain_if_small(loop.input), output=plain_if_small(loop.output)))
    if case.needs in ("signal", "approve"):
        with suppress(Corrupt):  # the Instance's own page names that
            lifecycles = await caller.once(("definitions", instance), owner.definitions)
            case = case._replace(is_revoked=lifecycles.get(loop.definition_ref) == "revoked")
    if case.needs not in ("signal", "resolve"):
        return case
    return case._replace(forms=await access.inspector.aside(instance, partial(_forms, case, access.runtime.agent)))


def _forms(case: Case, agent: Agent | None) -> dict[str, Form]:
    assert case.particulars is not None
    if isinstance(node := case.particulars.program.nodes[case.loop.node], Wait):
        share = len(node.answers)
        return {name: form_for(answer.payload.schema, share) for name, answer in node.answers.items()}
    contract = agent.contracts.get(case.particulars.calls[0].name) if agent else None
    return {"result": form_for(contract.output_schema if contract else {})}


async def with_rerun_point(caller: Caller, case: Case) -> Case:
    """It reads the journal, so it is left until a page is known to be needed."""
    loop, particulars = case.loop, case.particulars
    if not (particulars and "rerun" in case.may and case.chose_to_fail):
        return case
    told = await access_of(caller.request).inspector.timeline(loop.instance, loop.id)
    return case._replace(rerun_from=rerun_point(particulars.program, told, loop.node))


async def cases_of(caller: Caller, keys: Iterable[tuple[str, str]]) -> list[Case]:
    found = []
    for instance, id in keys:
        with suppress(NotFound):  # it was pruned since it was listed
            found.append(await case_of(caller, instance, id))
    return found
