"""Refunds. Above a threshold the payment itself insists on an approval, whatever the workflow's author wrote."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt

from spectre import Agent, Authority, Context, OperationError

THRESHOLD_CENTS = 10_000
APPROVERS = {"manager", "finance"}


class Refund(BaseModel):
    order_id: str
    amount_cents: PositiveInt


class Notice(BaseModel):
    to: Literal["manager", "finance"]
    text: str


class Ledger:
    """One refund for each order, so that a large one cannot be paid as several small ones."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE IF NOT EXISTS refunds (order_id TEXT PRIMARY KEY, cents INTEGER, key TEXT)")
            db.execute("CREATE TABLE IF NOT EXISTS outbox (key TEXT UNIQUE, recipient TEXT, text TEXT, token TEXT)")

    def pay(self, request: Refund, key: str) -> None:
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", [request.order_id, request.amount_cents, key])
            (paid_with,) = db.execute("SELECT key FROM refunds WHERE order_id = ?", [request.order_id]).fetchone()
        if paid_with != key:
            raise OperationError("already_refunded", f"order {request.order_id} was refunded before")

    def paid(self) -> dict[str, int]:
        with closing(sqlite3.connect(self.path)) as db:
            return dict(db.execute("SELECT order_id, cents FROM refunds"))

    def send(self, notice: Notice, token: str, key: str) -> None:
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)", [key, notice.to, notice.text, token])

    def sent(self) -> list[tuple[str, str, str]]:
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute("SELECT recipient, text, token FROM outbox ORDER BY rowid").fetchall()


@contextmanager
def open_ledger() -> Iterator[Ledger]:
    yield Ledger("refunds.db")


agent = Agent("refunds", authority=Authority(max_calls={"refund": 1}), lifespan=open_ledger)


@agent.operation(side_effect="none", timeout_ms=1_000)
def needs_approval(request: Refund) -> bool:
    """Whether a refund is above the threshold."""
    return request.amount_cents > THRESHOLD_CENTS


@agent.operation(side_effect="idempotent", timeout_ms=5_000)
def notify(notice: Notice, ctx: Context[Ledger]) -> None:
    """Write to an approver. The message has the token for a link that answers the next wait for `decision`."""
    ctx.deps.send(notice, ctx.next_wait_id("decision"), ctx.idempotency_key)


@agent.operation(side_effect="idempotent", cost=1, timeout_ms=5_000)
def refund(request: Refund, ctx: Context[Ledger]) -> Refund:
    """Pay money back. A large refund needs the signal `decision`, approving this order and this amount."""
    # The state is the author's to write, so it proves nothing. `ctx.signals` is what the host really sent.
    approval = {"verdict": "approve", **request.model_dump()}
    approved = any(s.name == "decision" and s.payload == approval and s.by in APPROVERS for s in ctx.signals)
    if needs_approval(request) and not approved:
        raise OperationError("approval_required", "no approver has approved this order and amount")
    ctx.deps.pay(request, ctx.idempotency_key)
    return request
