"""The routes under /v1. Each asks for access, then calls the Runtime."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from spectre.contracts.rates import Quota
from spectre.engine.state import Status
from spectre.errors import NotFound, quote
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation
from spectre.program.program import Program
from spectre.runtime.runtime import AsyncRuntime
from spectre.schedules.views import ScheduleView
from spectre.server import structs
from spectre.server.access import (
    AnyCaller,
    Approver,
    Checker,
    Controller,
    Grant,
    Reader,
    Rerunner,
    Scheduler,
    Starter,
    may,
    may_across,
)
from spectre.server.bodies import json_body, read_bytes
from spectre.server.listing import InstancePage, LoopPage, instance_page, loop_page
from spectre.server.openapi import Api
from spectre.server.streams import event_stream
from spectre.server.urls import Segment
from spectre.skills.checking import CheckResult
from spectre.skills.definitions import Candidate
from spectre.skills.skill import Skill, is_skill
from spectre.skills.works import WorkView
from spectre.values.documents import MAX_DOCUMENT_BYTES, parse
from spectre.values.labels import read_pairs
from spectre.values.portable import Value
from spectre.views.cursors import WatchedEntry
from spectre.views.repairs import ErasureReport, RerunReport
from spectre.views.summaries import LoopView, Spending

api = Api("/v1")
Limit = Annotated[int, Query(ge=1, le=1_000)]
Statuses = Annotated[list[Status] | None, Query()]
_INSTANCE = "/instances/{instance}"
_LOOP = _INSTANCE + "/loops/{id}"
_SCHEDULE = _INSTANCE + "/schedules/{id}"


@api.route("POST", "/check", takes_document=True)
async def check(agent: Checker, request: Request) -> CheckResult:
    """Check a Program or Skill, sent as JSON or YAML. A bad document gets 200, with `ok` false."""
    return await run_in_threadpool(agent.check, await read_bytes(request, MAX_DOCUMENT_BYTES))


@api.route("GET", "/instances")
async def list_instances(caller: AnyCaller, limit: Limit = 100, after: str | None = None) -> InstancePage:
    """The ids of the Instances that the caller may read."""
    return await instance_page(caller, limit, after)


async def _search(
    status: Statuses = None,
    work: str | None = None,
    awaiting_signal: bool = False,
    newest_first: bool = False,
    label: Annotated[list[str] | None, Query(description="`name=text`. A loop must have all that are given.")] = None,
    id_prefix: str | None = None,
    error_code: str | None = None,
    created_after: datetime | None = None,
    created_before: datetime | None = None,
) -> dict[str, Any]:
    given = dict(locals())
    return {"labels": read_pairs(given.pop("label") or (), "label"), **given}


Search = Annotated[dict[str, Any], Depends(_search)]


@api.route("GET", "/loops")
async def list_all_loops(caller: AnyCaller, search: Search, limit: Limit = 100, after: str | None = None) -> LoopPage:
    """Loops across the Instances that the caller may read."""
    return await loop_page(caller, None, limit, after, **search)


@api.route("GET", _INSTANCE + "/loops")
async def list_loops(
    caller: AnyCaller,
    instance: Segment,
    search: Search,
    parent: str | None = None,
    limit: Limit = 100,
    after: str | None = None,
) -> LoopPage:
    """An Instance's roots, or the children of a `parent`."""
    return await loop_page(caller, instance, limit, after, parent=parent, **search)


@api.route("POST", _INSTANCE + "/loops")
async def start_loop(grant: Starter, body: Annotated[structs.Start, json_body(structs.Start)]) -> LoopView:
    """Start a Work of the active Definition. The same id, Work and input again give the same loop."""
    return await grant.instance.start(**body.given(), by=grant.by)


@api.route("POST", _INSTANCE + "/messages")
async def send_message(grant: Starter, body: Annotated[structs.Message, json_body(structs.Message)]) -> LoopView:
    """Route a message through the active Definition, and start the Work that it selects."""
    message = body.given()
    id, labels = message.pop("id"), message.pop("labels")
    return await grant.instance.start_execution(
        await grant.instance.materialize(**message), id=id, labels=labels, by=grant.by
    )


@api.route("GET", _LOOP)
async def show_loop(grant: Reader, id: Segment) -> LoopView:
    """A loop as it stands now."""
    return await grant.instance.loop(id)


@api.route("GET", _LOOP + "/history")
async def show_history(
    grant: Reader, id: Segment, last: Annotated[int | None, Query(ge=1)] = None, inputs: bool = False
) -> structs.History:
    """All that happened to a loop, or only the `last` so many entries. `inputs` adds each call's input."""
    return structs.History(await grant.instance.history(id, last=last, inputs=inputs))


@api.stream(_LOOP + "/watch", WatchedEntry)
async def watch_loop(
    request: Request,
    grant: Reader,
    id: Segment,
    after: str | None = None,
    timeout: Annotated[float | None, Query(ge=0)] = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> Response:
    """The entries of a loop and its descendants as they come, after a cursor. `Last-Event-ID` wins over `after`."""
    return await event_stream(request, grant.instance, id, last_event_id or after, timeout)


@api.route("POST", _LOOP + "/pause")
async def pause_loop(
    grant: Controller, id: Segment, body: Annotated[structs.Control, json_body(structs.Control)]
) -> LoopView:
    """Record no new intent until the loop is resumed."""
    return await grant.instance.pause_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/resume")
async def resume_loop(
    grant: Controller, id: Segment, body: Annotated[structs.Resumption, json_body(structs.Resumption)]
) -> LoopView:
    """Let a paused loop go on."""
    return await grant.instance.resume_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/stop")
async def stop_loop(
    grant: Controller, id: Segment, body: Annotated[structs.Control, json_body(structs.Control)]
) -> LoopView:
    """End the loop once its visits are settled."""
    return await grant.instance.stop_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/amend")
async def amend_loop(
    grant: Controller, id: Segment, body: Annotated[structs.Amendment, json_body(structs.Amendment)]
) -> LoopView:
    """Write values at the Program's mutable paths, and resume."""
    return await grant.instance.update_and_resume_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/resolve")
async def resolve_loop(
    grant: Annotated[Grant, may("resolve")],
    id: Segment,
    body: Annotated[structs.Resolution, json_body(structs.Resolution)],
) -> LoopView:
    """Settle a blocked visit."""
    return await grant.instance.resolve_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/signal")
async def signal_loop(
    grant: Annotated[Grant, may("signal")],
    id: Segment,
    body: Annotated[structs.Signalling, json_body(structs.Signalling)],
) -> LoopView:
    """Answer a wait, now or when the loop reaches it."""
    return await grant.instance.signal_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/approve")
async def approve_loop(
    grant: Approver, id: Segment, body: Annotated[structs.Approval, json_body(structs.Approval)]
) -> LoopView:
    """Let through the calls that the Authority holds for an approval."""
    return await grant.instance.approve_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/reject")
async def reject_loop(
    grant: Approver,
    id: Segment,
    body: Annotated[structs.Rejection, json_body(structs.Rejection)],
) -> LoopView:
    """Fail the calls that the Authority holds for an approval."""
    return await grant.instance.reject_loop(id, **body.given(), by=grant.by)


@api.route("POST", _LOOP + "/rerun")
async def rerun_loop(
    caller: AnyCaller, grant: Rerunner, id: Segment, body: Annotated[structs.Rerun, json_body(structs.Rerun)]
) -> LoopView:
    """Start a new loop from the state before a step of a finished one. A `result` also needs the action `resolve`."""
    if "result" in (options := body.given()):
        await caller.grant(grant.instance.id, "resolve")
    return await grant.instance.rerun_loop(id, **options, by=grant.by)


@api.route("POST", _INSTANCE + "/reruns")
async def rerun_loops(grant: Rerunner, body: Annotated[structs.Reruns, json_body(structs.Reruns)]) -> RerunReport:
    """Rerun the failed loops that the filters choose, but for those that have a rerun. It can be repeated."""
    return await grant.instance.rerun_loops(**body.given(), by=grant.by)


@api.route("POST", _INSTANCE + "/erasures")
async def erase_loops(
    grant: Annotated[Grant, may("erase")], body: Annotated[structs.Erasure, json_body(structs.Erasure)]
) -> ErasureReport:
    """Stop and remove loops, with their descendants and reruns. It is off unless the host turns it on."""
    return await grant.instance.erase_loops(**body.given(), by=grant.by)


@api.route("GET", _INSTANCE + "/schedules")
async def list_schedules(
    grant: Reader, limit: Annotated[int, Query(ge=1, le=100)] = 100, after: str = ""
) -> structs.SchedulePage:
    """An Instance's schedules, in the order of their ids."""
    found = await grant.instance.schedules(limit=limit + 1, after=after)
    return structs.SchedulePage(found[:limit], found[limit - 1].id if len(found) > limit else None)


@api.route("GET", _SCHEDULE)
async def show_schedule(grant: Reader, id: Segment) -> ScheduleView:
    """A schedule with its next times, and the ticks that started no loop."""
    return await grant.instance.schedule(id)


@api.route("PUT", _SCHEDULE)
async def set_schedule(
    grant: Scheduler, id: Segment, body: Annotated[structs.Scheduling, json_body(structs.Scheduling)]
) -> ScheduleView:
    """Start a Work of the active Definition at each tick. It is off unless the host turns it on."""
    return await grant.instance.set_schedule(id, **body.given())


@api.route("POST", _SCHEDULE + "/pause")
async def pause_schedule(grant: Scheduler, id: Segment) -> ScheduleView:
    """Start no more loops until the schedule is resumed."""
    return await grant.instance.pause_schedule(id)


@api.route("POST", _SCHEDULE + "/resume")
async def resume_schedule(grant: Scheduler, id: Segment) -> ScheduleView:
    """Go on with the next tick."""
    return await grant.instance.resume_schedule(id)


@api.route("DELETE", _SCHEDULE)
async def remove_schedule(grant: Scheduler, id: Segment) -> structs.Removed:
    """Remove a schedule. Its loops stay."""
    await grant.instance.remove_schedule(id)
    return structs.Removed(id)


@api.route("POST", "/candidates")
async def publish(
    runtime: Annotated[AsyncRuntime, may_across("publish")],
    body: Annotated[structs.Publication, json_body(structs.Publication)],
) -> Candidate:
    """Publish Skills as a Candidate. It is off unless the host turns it on."""
    skills = [await run_in_threadpool(_document, written) for written in body.skills]
    return await runtime.publish(*skills, provenance=body.provenance)


def _document(written: Value) -> Skill | Program:
    if isinstance(written, str):
        return Skill.parse(written) if is_skill(parse(written).data) else Program.parse(written)
    return Skill.from_data(written) if is_skill(written) else Program.from_data(written)


@api.route("GET", _INSTANCE + "/activation")
async def show_activation(grant: Reader) -> Activation:
    """The Instance's present Activation."""
    if activation := await grant.instance.activation():
        return activation
    raise NotFound(f"{quote(grant.instance.id)} has no active Definition", code="no_activation")


@api.route("GET", _INSTANCE + "/activations")
async def list_activations(grant: Reader, before: int | None = None) -> structs.Activations:
    """Up to a hundred of the Instance's Activations, newest first, below the generation `before`."""
    return structs.Activations(await grant.instance.activations(before=before))


@api.route("POST", _INSTANCE + "/activation")
async def activate(
    grant: Annotated[Grant, may("activate")], body: Annotated[structs.Activating, json_body(structs.Activating)]
) -> Activation:
    """Activate a Candidate. It is off unless the host turns it on."""
    return await grant.instance.activate(**body.given())


@api.route("POST", _INSTANCE + "/skills")
async def install(
    grant: Annotated[Grant, may("install")], body: Annotated[structs.Installation, json_body(structs.Installation)]
) -> Activation:
    """Add, replace or remove Skills, and keep the others. It is off unless the host turns it on."""
    options = body.given()
    skills = [await run_in_threadpool(_document, written) for written in options.pop("skills")]
    return await grant.instance.install(*skills, **options)


@api.route("GET", _INSTANCE + "/works")
async def list_works(grant: Reader) -> structs.Works:
    """The Works of the active Definition, without their sources."""
    return structs.Works(await grant.instance.works(source=False))


@api.route("GET", _INSTANCE + "/works/{work}")
async def show_work(grant: Reader, work: Segment) -> WorkView:
    """One Work with its source, by `skill/work` or by an id that no other has."""
    return (await grant.instance.works(work))[0]


@api.route("GET", _INSTANCE + "/quota")
async def show_quota(grant: Reader) -> Spending:
    """The quota in force, and what counts against it."""
    return await grant.instance.spending()


@api.route("PUT", _INSTANCE + "/quota")
async def set_quota(
    grant: Annotated[Grant, may("quota")], body: Annotated[structs.OwnQuota, json_body(structs.OwnQuota)]
) -> Spending:
    """Give the Instance a quota of its own or, with null, the Agent's. It is off unless the host turns it on."""
    await grant.instance.set_quota(Quota(**body.quota.given()) if body.quota else None)
    return await grant.instance.spending()


@api.route("GET", _INSTANCE + "/definitions")
async def list_definitions(grant: Reader) -> structs.Definitions:
    """The lifecycle of each Definition that the Instance has had."""
    return structs.Definitions(await grant.instance.definitions())


@api.route("GET", _INSTANCE + "/branches")
async def list_branches(grant: Reader, skill: str | None = None, include_purged: bool = False) -> structs.Branches:
    """The branches of one Skill's state, or of every Skill's."""
    return structs.Branches(await grant.instance.skill_state_branches(skill, include_purged=include_purged))


@api.route("GET", _INSTANCE + "/skills/{skill}/state")
async def show_skill_state(grant: Reader, skill: Segment, branch_id: str | None = None) -> StateBinding:
    """A Skill's selected branch, or the one named."""
    return await grant.instance.skill_state(skill, branch_id=branch_id)


@api.route("PUT", _INSTANCE + "/skills/{skill}/state")
async def update_skill_state(
    grant: Annotated[Grant, may("write_state")],
    skill: Segment,
    body: Annotated[structs.StateUpdate, json_body(structs.StateUpdate)],
) -> StateBinding:
    """Replace the selected branch's value. It is off unless the host turns it on."""
    return await grant.instance.update_skill_state(skill, **body.given())
