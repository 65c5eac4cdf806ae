"""What the console's forms do. Each leads to the page of the loop that it changed or started."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from spectre.server.access import Controller, Grant, may
from spectre.server.bodies import read_form
from spectre.server.console.forms import value_of
from spectre.server.urls import Segment, url
from spectre.views.summaries import LoopView

router = APIRouter(prefix="/instances/{instance}/loops/{id}")
FormFields = Annotated[dict[str, str], Depends(read_form)]


@router.post("/signal")
async def signal(request: Request, grant: Annotated[Grant, may("signal")], id: Segment, form: FormFields) -> Response:
    # The wait_id keeps a stale page from answering a later wait, and the signal_id makes a double click harmless.
    names: dict[str, Any] = {name: form.get(name, "") for name in ("name", "wait_id", "signal_id")}
    view = await grant.instance.signal_loop(id, payload=value_of(form, "payload"), by=grant.by, **names)
    return _redirect_to(request, view)


@router.post("/resolve")
async def resolve(request: Request, grant: Annotated[Grant, may("resolve")], id: Segment, form: FormFields) -> Response:
    verdicts: dict[str, dict[str, Any]] = {
        "result": {"result": value_of(form, "result")},
        "error": {"error": form.get("error") or "did_not_happen"},
        "retry": {"retry": True},
    }
    verdict = verdicts.get(form.get("verdict", ""), {})
    view = await grant.instance.resolve_loop(id, **verdict, attempt_id=form.get("attempt_id", ""), by=grant.by)
    return _redirect_to(request, view)


@router.post("/pause")
async def pause(request: Request, grant: Controller, id: Segment) -> Response:
    return _redirect_to(request, await grant.instance.pause_loop(id))


@router.post("/resume")
async def resume(request: Request, grant: Controller, id: Segment, form: FormFields) -> Response:
    return _redirect_to(request, await grant.instance.resume_loop(id, repeat_effects="repeat_effects" in form))


@router.post("/stop")
async def stop(request: Request, grant: Controller, id: Segment) -> Response:
    return _redirect_to(request, await grant.instance.stop_loop(id))


@router.post("/rerun")
async def rerun(request: Request, grant: Annotated[Grant, may("rerun")], id: Segment, form: FormFields) -> Response:
    view = await grant.instance.rerun_loop(
        id, from_step=form.get("from_step") or None, new_id=form.get("new_id"), repeat_effects="repeat_effects" in form
    )
    return _redirect_to(request, view)


def _redirect_to(request: Request, view: LoopView) -> Response:
    return RedirectResponse(url(request, "instances", view.instance, "loops", view.id), 303)
