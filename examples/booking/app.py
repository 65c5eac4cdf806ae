"""A trip is a flight, a room and a car. If one cannot be had, the workflow cancels those that it has booked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from spectre import Agent, Context, OperationError, Retry


class Request(BaseModel):
    what: Literal["flight", "room", "car"]
    city: str


@dataclass
class Suppliers:
    """Stands in, in memory, for the suppliers' APIs. Like them, it takes a repeated reference as the same booking."""

    sold_out: set[tuple[str, str]] = field(default_factory=set)
    bookings: dict[str, Request] = field(default_factory=dict)


@contextmanager
def connect() -> Iterator[Suppliers]:
    yield Suppliers(sold_out={("room", "Venice"), ("car", "Oslo")})


agent = Agent("travel", lifespan=connect)


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def book(request: Request, ctx: Context[Suppliers]) -> str:
    """Book one part of a trip, and give its reference."""
    if (request.what, request.city) in ctx.deps.sold_out:
        raise OperationError("sold_out", f"no {request.what} is left for {request.city}")
    ctx.deps.bookings[ctx.idempotency_key] = request
    return ctx.idempotency_key


@agent.operation(side_effect="idempotent", timeout_ms=10_000, retry=Retry(max_attempts=5))
def cancel(reference: str, ctx: Context[Suppliers]) -> None:
    """Cancel a booking. Cancelling it again changes nothing."""
    ctx.deps.bookings.pop(reference, None)
