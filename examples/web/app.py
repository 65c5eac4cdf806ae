"""The web side. With `drive="none"` it records starts and signals and calls no operation: a worker does that."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse

from examples.web.mail import agent
from spectre import AsyncInstance, AsyncRuntime, Conflict, Invalid, LoopView, NotFound, Program, SpectreError

SIGNUP = Program.load(Path(__file__).with_name("signup.yaml"))
STATUSES = {NotFound: 404, Conflict: 409, Invalid: 422}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncRuntime(agent, os.environ.get("SPECTRE_STORE", "spectre.db"), drive="none") as runtime:
        app.state.signups = runtime.instance()
        yield


app = FastAPI(lifespan=lifespan)


def signups() -> AsyncInstance:
    instance: AsyncInstance = app.state.signups
    return instance


def shown(loop: LoopView) -> dict[str, str | None]:
    """Not the whole view, whose `wait_id` would let a visitor confirm an address that is not theirs."""
    return {"status": loop.status, "error": loop.error.code if loop.error else None}


@app.exception_handler(SpectreError)
async def refuse(request: Request, error: SpectreError) -> JSONResponse:
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"error": error.code}, status)


@app.put("/signups/{id}", status_code=202)
async def sign_up(id: str, address: Annotated[str, Body(embed=True)]) -> dict[str, str | None]:
    """The client chooses the id, so a request that is sent again finds the same loop."""
    return shown(await signups().start(SIGNUP, {"address": address}, id=id))


@app.get("/signups/{id}")
async def show(id: str) -> dict[str, str | None]:
    return shown(await signups().loop(id))


@app.post("/signups/{id}/confirm/{token}", status_code=202)
async def confirm(id: str, token: str) -> dict[str, str | None]:
    """With the token as the `signal_id` too, a second click changes nothing."""
    return shown(await signups().signal_loop(id, "confirmed", wait_id=token, signal_id=token))
