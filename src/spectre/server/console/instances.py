"""The list of Instances, an Instance's page, and the page of one of its Works."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from fastapi import APIRouter, Response

from spectre.errors import NotFound
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation
from spectre.server.access import AnyCaller, Caller, Reader, access_of
from spectre.server.console.figures import drawing_of
from spectre.server.console.forms import form_for
from spectre.server.console.rendering import page
from spectre.server.console.sources import lines_of
from spectre.server.listing import instance_page
from spectre.server.urls import Segment
from spectre.skills.definitions import Candidate
from spectre.store.damage import Corrupt

router = APIRouter(prefix="/instances")
_ROWS, _RECENT, _SCHEDULES, _COUNTED = 50, 10, 20, 1_000


class _Damage(list[str]):
    """What is wrong with the rows that a page could not read. It names them, and shows the rest."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except Corrupt as error:
            self.append(error.message)


@router.get("")
async def instances(caller: AnyCaller, after: str = "") -> Response:
    listed, activations, lifecycles, damage = await instance_page(caller, _ROWS, after), {}, {}, _Damage()
    for id in listed.instances:
        instance = (await caller.grant(id, "read")).instance
        with damage.noted():
            if activation := await instance.activation():
                lifecycles[id] = (await instance.definitions())[activation.definition_ref]
            activations[id] = activation
    candidates = await _candidates(caller, filter(None, activations.values()), damage)
    found = {"activations": activations, "lifecycles": lifecycles, "candidates": candidates, "damage": damage}
    return await page(caller, "instances.html", "", **found, listed=listed, after=after)


async def _candidates(caller: Caller, activations: Iterable[Activation], damage: _Damage) -> dict[str, Candidate]:
    found = {}
    for ref in {activation.candidate_ref for activation in activations}:
        with damage.noted(), suppress(NotFound):  # a checkpoint leaves out the Definitions that were purged
            found[ref] = await access_of(caller.request).runtime.candidate(ref)
    return found


@router.get("/{instance}")
async def instance(caller: AnyCaller, grant: Reader, schedules_after: str = "") -> Response:
    instance, access, damage = grant.instance, access_of(caller.request), _Damage()
    activations, trees = await instance.activations(limit=_RECENT), defaultdict(list)
    with damage.noted():
        for depth, branch in _lineage(await instance.skill_state_branches(include_purged=True)):
            trees[branch.skill_id].append((depth, branch))
    works, authority = None, None
    if activations:
        with damage.noted():
            works = await instance.works(source=False)
            authority = (await access.inspector.definition(activations[0].definition_ref)).authority.to_data()
    schedules = await instance.schedules(limit=_SCHEDULES + 1, after=schedules_after)
    return await page(
        caller,
        "instance.html",
        instance.id,
        activations=activations,
        candidates=await _candidates(caller, activations, damage),
        definitions=await instance.definitions(),
        authority=authority,
        works=works,
        schedules=schedules[:_SCHEDULES],
        has_more_schedules=len(schedules) > _SCHEDULES,
        may_schedule=await caller.may(instance.id, "schedule"),
        spending=await access.inspector.spending(instance.id, _COUNTED + 1),
        most_counted=_COUNTED,
        trees=trees,
        recent=await instance.loops(limit=_RECENT, newest_first=True),
        damage=damage,
    )


@router.get("/{instance}/works/{work}")
async def work(
    caller: AnyCaller, grant: Reader, work: Segment, show: Literal["source", "graph"] = "source"
) -> Response:
    instance, inspector = grant.instance, access_of(caller.request).inspector
    if (activation := await instance.activation()) is None:
        raise NotFound("the Instance has no active Definition", code="no_activation")
    (view,) = await instance.works(work)
    _, program = (await inspector.definition(activation.definition_ref)).find(view.name)
    aside = partial(inspector.aside, instance.id)
    return await page(
        caller,
        "work.html",
        instance.id,
        work=view,
        program=program,
        form=await aside(partial(form_for, view.input)) if await caller.may(instance.id, "start") else None,
        lines=await aside(partial(lines_of, program.source)) if program.source and show == "source" else None,
        drawing=await aside(partial(drawing_of, program)) if show == "graph" else None,
    )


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
