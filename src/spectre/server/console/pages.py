"""The console's pages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from spectre.errors import NotFound
from spectre.generations.bindings import StateBinding
from spectre.program.nodes import Wait
from spectre.server.access import Action, AnyCaller, Caller, Reader, access_of
from spectre.server.console import figures
from spectre.server.console.forms import Form, form_for
from spectre.server.console.rendering import render
from spectre.server.listing import instance_page, loop_page
from spectre.server.urls import Segment
from spectre.store.damage import Corrupt
from spectre.values.portable import encode
from spectre.views.summaries import LoopSummary, LoopView

router = APIRouter()
_ROWS, _CARDS, _RECENT, _ENTRIES = 50, 10, 5, 200
_LOOP_ACTIONS: tuple[Action, ...] = ("signal", "resolve", "control", "rerun")
_TRAYS: dict[str, dict[str, Any]] = {
    "blocked": {"status": "blocked"},
    "waiting": {"awaiting_signal": True},
    "failed": {"status": "failed", "newest_first": True},
}


class Case(NamedTuple):
    """A loop, with what this caller can do about it."""

    loop: LoopView
    may: set[Action]
    form: Form | None
    """The form for the result that would settle it."""
    signal_forms: dict[str, Form]
    """By name, for the signals that it waits for."""
    description: str | None
    """Of its wait."""


@router.get("/")
async def inbox(
    caller: AnyCaller,
    instance: str = "",
    tray: Literal["blocked", "waiting", "failed"] | None = None,
    after: str = "",
    seen: str = "",
) -> Response:
    """`seen` is the version that the browser already shows. If the lists are unchanged, no loop is loaded."""
    listed = {}
    for name in [tray] if tray else _TRAYS:
        size = _RECENT if name == "failed" and not tray else _CARDS
        listed[name] = await loop_page(caller, instance or None, size, after if tray else None, **_TRAYS[name])
    if (version := sha256(encode(listed)).hexdigest()) == seen:
        return Response(status_code=204)
    trays = {name: (await _cases(caller, page.loops), page.next) for name, page in listed.items()}
    return await _page(caller, "inbox.html", instance, trays=trays, tray=tray, version=version)


@router.get("/loops")
async def loops(caller: AnyCaller, instance: str = "", work: str = "", status: str = "", after: str = "") -> Response:
    page = await loop_page(
        caller, instance or None, _ROWS, after, work=work or None, status=status or None, newest_first=True
    )
    return await _page(caller, "loops.html", instance, page=page, work=work, status=status, after=after)


@router.get("/instances")
async def instances(caller: AnyCaller, after: str = "") -> Response:
    page = await instance_page(caller, _ROWS, after)
    activations = {id: await (await caller.grant(id, "read")).instance.activation() for id in page.instances}
    return await _page(caller, "instances.html", "", activations=activations, next=page.next)


@router.get("/instances/{instance}")
async def instance(caller: AnyCaller, grant: Reader) -> Response:
    instance = grant.instance
    activations, definitions = await instance.activations(limit=2 * _RECENT), await instance.definitions()
    activation, earlier = next(iter(activations), None), activations[1:]
    recent = await instance.loops(limit=2 * _RECENT, newest_first=True)
    trees = defaultdict(list)
    for depth, branch in _lineage(await instance.skill_state_branches(include_purged=True)):
        trees[branch.skill_id].append((depth, branch))
    candidate = activation and await access_of(caller.request).runtime.candidate(activation.candidate_ref)
    found = {"activation": activation, "candidate": candidate, "earlier": earlier, "definitions": definitions}
    return await _page(caller, "instance.html", instance.id, **found, trees=trees, recent=recent)


@router.get("/instances/{instance}/loops/{id}")
async def loop(
    caller: AnyCaller, grant: Reader, id: Segment, seen: int | None = None, until: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """`seen` is the revision that the browser already shows, and `until` the end of an earlier page of the timeline."""
    view = await grant.instance.loop(id)
    if view.revision == seen:
        return Response(status_code=204)
    try:
        materialization, history = await grant.instance.materialization(id), await grant.instance.history(id)
    except Corrupt as error:
        reason = view.error.message if view.error and view.error.code == error.code else error.message
        return await _page(caller, "damaged.html", view.instance, case=await _case(caller, view), reason=reason)
    overview = await run_in_threadpool(caller.request.app.state.overviews.of, materialization.program)
    timeline = figures.timeline(history, materialization.program)[: until or None]
    return await _page(
        caller,
        "loop.html",
        view.instance,
        case=await _case(caller, view),
        description=materialization.program.description,
        layout=overview.layout,
        trail=figures.trail(history, view.node),
        gauges=figures.gauges(view.usage, overview.bounds, materialization.budget),
        rerun_points=figures.rerun_points(history),
        timeline=timeline[-_ENTRIES:],
        earlier=max(0, len(timeline) - _ENTRIES),
        until=until,
    )


async def _page(caller: Caller, template: str, instance: str, **context: object) -> Response:
    """A caller who may not read across Instances gets links that stay within this one."""
    only = None if await caller.may(None, "read") else instance
    return await run_in_threadpool(render, caller.request, template, instance=instance, only=only, **context)


async def _cases(caller: Caller, loops: Sequence[LoopSummary]) -> list[Case]:
    async def load(listed: LoopSummary) -> Case | None:
        instance = (await caller.grant(listed.instance, "read")).instance
        with suppress(NotFound):  # since it was listed, it may have been pruned or have moved on
            if (view := await instance.loop(listed.id)).status == listed.status:
                return await _case(caller, view)
        return None

    return [case for listed in loops if (case := await load(listed))]


async def _case(caller: Caller, view: LoopView) -> Case:
    agent, form = access_of(caller.request).runtime.agent, None
    signal_forms, description = {}, None
    if view.waiting and view.waiting.signal:
        materialization = await (await caller.grant(view.instance, "read")).instance.materialization(view.id)
        node = materialization.program.nodes[view.node]
        assert isinstance(node, Wait)
        signal_forms = {name: form_for(answer.payload.schema) for name, answer in node.answers.items()}
        description = node.description
    elif view.status == "blocked" and view.error and view.error.details:
        contract = agent.contracts.get(view.error.details["operation"]) if agent else None
        form = form_for(contract.output_schema if contract else {})
    may = {action for action in _LOOP_ACTIONS if await caller.may(view.instance, action)}
    return Case(view, may, form, signal_forms, description)


def _lineage(branches: Sequence[StateBinding]) -> Iterator[tuple[int, StateBinding]]:
    """Each branch after its parent, with its depth."""
    children = defaultdict(list)
    for branch in reversed(branches):
        children[branch.parent_branch_id and (branch.skill_id, branch.parent_branch_id)].append(branch)
    pending = [(0, root) for root in children[None]]
    while pending:
        depth, branch = pending.pop()
        yield depth, branch
        pending += [(depth + 1, child) for child in children[branch.skill_id, branch.branch_id]]
