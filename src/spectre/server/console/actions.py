"""What the console's forms do. Each names what its page showed, so a stale page cannot decide something else."""

from collections.abc import Awaitable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from spectre.errors import Conflict
from spectre.server.access import Approver, Controller, Grant, Rerunner, Scheduler, Starter, access_of, may
from spectre.server.bodies import read_form
from spectre.server.console.filling import value_of
from spectre.server.console.rendering import lead_to
from spectre.server.urls import Segment, url
from spectre.values.labels import read_pairs
from spectre.views.summaries import LoopView
from spectre.views.text import when

router = APIRouter(prefix="/instances/{instance}")
FormFields = Annotated[dict[str, str], Depends(read_form)]
_LOOP = "/loops/{id}"


@router.post(_LOOP + "/signal")
async def signal(request: Request, grant: Annotated[Grant, may("signal")], id: Segment, form: FormFields) -> Response:
    # An amendment changes what is decided and keeps the wait_id, so the revision must hold too.
    named: dict[str, Any] = {name: form.get(name, "") for name in ("name", "wait_id")}
    payload, revision = value_of(form, "payload"), _revision(form)
    sent = grant.instance.signal_loop(id, payload=payload, by=grant.by, expected_revision=revision, **named)
    return await _decide(request, grant, id, form, sent)


@router.post(_LOOP + "/approve")
async def approve(request: Request, grant: Approver, id: Segment, form: FormFields) -> Response:
    sent = grant.instance.approve_loop(id, wait_id=form.get("wait_id", ""), by=grant.by)
    return await _decide(request, grant, id, form, sent)


@router.post(_LOOP + "/reject")
async def reject(request: Request, grant: Approver, id: Segment, form: FormFields) -> Response:
    reason = form.get("reason", "").strip() or None
    sent = grant.instance.reject_loop(id, wait_id=form.get("wait_id", ""), by=grant.by, reason=reason)
    return await _decide(request, grant, id, form, sent)


@router.post(_LOOP + "/resolve")
async def resolve(request: Request, grant: Annotated[Grant, may("resolve")], id: Segment, form: FormFields) -> Response:
    verdicts: dict[str, dict[str, Any]] = {
        "result": {"result": value_of(form, "result")},
        "error": {"error": form.get("error", "").strip() or "did_not_happen"},
        "retry": {"retry": True},
    }
    verdict = verdicts.get(form.get("verdict", ""), {})
    sent = grant.instance.resolve_loop(id, **verdict, attempt_id=form.get("attempt_id", ""), by=grant.by)
    return await _decide(request, grant, id, form, sent)


async def _decide(
    request: Request, grant: Grant, id: str, form: Mapping[str, str], sent: Awaitable[LoopView]
) -> Response:
    """Whoever comes second is told who came first, and how they decided."""
    try:
        return _lead_to_loop(request, await sent)
    except Conflict as error:
        decision = form.get("wait_id") or form.get("attempt_id", "")
        ending = await access_of(request).inspector.ending(grant.instance.id, id, decision, _revision(form) or 0)
        if ending:
            who = f" by {ending.by}" if ending.by else ""
            raise Conflict(f"{ending.what}{who} at {when(ending.at)}", code="already_settled") from None
        if error.code == "stale_revision":
            raise Conflict("the loop has changed since this page showed it; look again", code=error.code) from None
        raise


def _revision(form: Mapping[str, str]) -> int | None:
    written = form.get("revision", "")
    return int(written) if written.isdecimal() and len(written) < 16 else None


@router.post(_LOOP + "/pause")
async def pause(request: Request, grant: Controller, id: Segment) -> Response:
    return _lead_to_loop(request, await grant.instance.pause_loop(id, by=grant.by))


@router.post(_LOOP + "/resume")
async def resume(request: Request, grant: Controller, id: Segment, form: FormFields) -> Response:
    view = await grant.instance.resume_loop(id, repeat_effects="repeat_effects" in form, by=grant.by)
    return _lead_to_loop(request, view)


@router.post(_LOOP + "/stop")
async def stop(request: Request, grant: Controller, id: Segment) -> Response:
    return _lead_to_loop(request, await grant.instance.stop_loop(id, by=grant.by))


@router.post(_LOOP + "/rerun")
async def rerun(request: Request, grant: Rerunner, id: Segment, form: FormFields) -> Response:
    view = await grant.instance.rerun_loop(
        id,
        from_step=form.get("from_step") or None,
        new_id=form.get("new_id"),
        repeat_effects="repeat_effects" in form,
        by=grant.by,
    )
    return _lead_to_loop(request, view)


@router.post("/works/{work}/start")
async def start(request: Request, grant: Starter, work: Segment, form: FormFields) -> Response:
    """The page makes up a `new_id`, so sending the form twice starts one loop."""
    id, input = form.get("id", "").strip() or form.get("new_id"), value_of(form, "input")
    labels = read_pairs(filter(None, map(str.strip, form.get("labels", "").splitlines())), "labels")
    view = await grant.instance.start(work, {} if input is None else input, id=id, labels=labels, by=grant.by)
    return _lead_to_loop(request, view)


@router.post("/schedules/{id}/pause")
async def pause_schedule(request: Request, grant: Scheduler, id: Segment) -> Response:
    await grant.instance.pause_schedule(id)
    return lead_to(request, url(request, "instances", grant.instance.id))


@router.post("/schedules/{id}/resume")
async def resume_schedule(request: Request, grant: Scheduler, id: Segment) -> Response:
    await grant.instance.resume_schedule(id)
    return lead_to(request, url(request, "instances", grant.instance.id))


def _lead_to_loop(request: Request, view: LoopView) -> Response:
    return lead_to(request, url(request, "instances", view.instance, "loops", view.id))
