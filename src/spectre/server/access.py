"""Who may do what. Routes reach an Instance only through a Caller, which checks access first."""

import inspect
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from spectre.agent.agent import Agent
from spectre.errors import Denied, Invalid, quote
from spectre.runtime.inspection import Inspector
from spectre.runtime.instance import AsyncInstance
from spectre.runtime.runtime import AsyncRuntime
from spectre.server.tokens import Token, refuse_forgery
from spectre.server.urls import Segment
from spectre.values.portable import check_name

OptIn: TypeAlias = Literal[
    "publish", "activate", "write_state", "install", "mcp", "author", "schedule", "quota", "erase"
]
Action: TypeAlias = Literal["read", "check", "start", "signal", "control", "resolve", "approve", "rerun"] | OptIn
Authorize: TypeAlias = Callable[[Request, str | None, Action], Awaitable[str | None] | str | None]
TOKEN_HOLDER = "operator"
T = TypeVar("T")


@dataclass(frozen=True)
class Access:
    runtime: AsyncRuntime
    inspector: Inspector
    token: Token | None
    authorize: Authorize | None
    switched_off: frozenset[Action]


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


class Grant(NamedTuple):
    instance: AsyncInstance
    by: str


class Caller:
    """One authenticated request. `instance` is None for an action on several Instances, or on none."""

    def __init__(self, request: Request) -> None:
        self.request, self._access = request, access_of(request)
        self._names: dict[tuple[str | None, Action], str | None] = {}
        self._found: dict[Hashable, Any] = {}
        if self._access.token:
            self._access.token.authenticate(request)
        else:
            refuse_forgery(request)  # the host's `authorize` may rely on a cookie, which a forged request also sends

    async def may(self, instance: str | None, action: Action) -> bool:
        """A refusal that `authorize` raises is a no, since nothing was asked for yet."""
        try:
            return action not in self._access.switched_off and await self._authorized_name(instance, action) is not None
        except HTTPException as refusal:
            if refusal.status_code >= 500:
                raise
            return False

    async def grant(self, instance: str, action: Action) -> Grant:
        by = await self._require(check_name(instance, "instance"), action)
        return Grant(self._access.runtime.instance(instance), by)

    async def runtime(self, action: Action) -> AsyncRuntime:
        await self._require(None, action)
        return self._access.runtime

    async def once(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        """What several parts of a page need is read for the first of them."""
        if key not in self._found:
            self._found[key] = await read()
        found: T = self._found[key]
        return found

    async def _require(self, instance: str | None, action: Action) -> str:
        if action in self._access.switched_off:
            raise Denied(f"{action!r} is off over HTTP, unless the host passes it in `allow`", code="switched_off")
        if (by := await self._authorized_name(instance, action)) is None:
            where = "outside an Instance of yours" if instance is None else f"on the Instance {quote(instance)}"
            raise Denied(f"you may not {action} {where}", code="forbidden")
        return by

    async def _authorized_name(self, instance: str | None, action: Action) -> str | None:
        """The caller's name if the action is allowed, else None. `authorize` is asked once for each request."""
        if (authorize := self._access.authorize) is None:
            return TOKEN_HOLDER
        if (instance, action) not in self._names:
            answer = await run_in_threadpool(authorize, self.request, instance, action)
            name = await answer if inspect.isawaitable(answer) else answer
            if name and not isinstance(name, str):
                raise TypeError("authorize must return the caller's name, or None to refuse")
            self._names[instance, action] = name or None
        return self._names[instance, action]


async def _caller(request: Request) -> Caller:
    return Caller(request)


AnyCaller = Annotated[Caller, Depends(_caller)]


def may(action: Action) -> Any:
    """A dependency that gives the Grant for the Instance in the path."""

    async def grant(caller: AnyCaller, instance: Segment) -> Grant:
        return await caller.grant(instance, action)

    return Depends(grant)


def may_across(action: Action) -> Any:
    """A dependency that gives the Runtime."""

    async def runtime(caller: AnyCaller) -> AsyncRuntime:
        return await caller.runtime(action)

    return Depends(runtime)


async def _checking_agent(caller: AnyCaller) -> Agent:
    if (agent := (await caller.runtime("check")).agent) is None:
        raise Invalid("checking needs the Agent, and the Runtime was opened without one", code="agent_required")
    return agent


Checker = Annotated[Agent, Depends(_checking_agent)]
Reader = Annotated[Grant, may("read")]
Controller = Annotated[Grant, may("control")]
Starter = Annotated[Grant, may("start")]
Approver = Annotated[Grant, may("approve")]
Rerunner = Annotated[Grant, may("rerun")]
Scheduler = Annotated[Grant, may("schedule")]
