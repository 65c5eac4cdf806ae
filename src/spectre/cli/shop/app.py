"""A small shop: the operations that its workflows may call, over its own SQLite database.

SHOP_DB         the database's file (shop.db). It is created, with a dozen orders, on first use.
SHOP_STALL      seconds for which `refund` stalls after it has paid: time enough to kill the process.
SHOP_MODEL      the model for `triage`, as `provider:name`, or as a name on the server at SHOP_MODEL_URL.
SHOP_MODEL_URL  an OpenAI-compatible server, with its key, if it needs one, in SHOP_MODEL_KEY.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt

from spectre import Agent, Authority, Context, NotApplied, OperationError, Profile

ORDERS = [
    ("A-17", "Ada", 4_200),
    ("A-18", "Bashir", 1_850),
    ("A-19", "Chen", 7_500),
    ("A-20", "Dara", 24_900),
    ("A-21", "Emeka", 990),
    ("A-22", "Freya", 6_000),
    ("A-23", "Goran", 9_999),
    ("A-24", "Hana", 10_000),
    ("A-25", "Ines", 10_001),
    ("A-26", "Jun", 5_000),
    ("A-27", "Kofi", 3_300),
    ("A-28", "Lena", 58_000),
]
TABLES = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL, total_cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS payments (
    id INTEGER PRIMARY KEY, order_id TEXT NOT NULL, amount_cents INTEGER NOT NULL, reference TEXT NOT NULL
);
"""


class Shop:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        with self.transaction() as db:
            db.executescript(TABLES)
            db.executemany("INSERT OR IGNORE INTO orders VALUES (?, ?, ?)", ORDERS)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Operations run in several threads, so each takes a connection of its own."""
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            yield db


@contextmanager
def open_shop() -> Iterator[Shop]:
    yield Shop(os.environ.get("SHOP_DB", "shop.db"))


def profiles() -> list[Profile]:
    if not (model := os.environ.get("SHOP_MODEL")):
        return []
    return [Profile("shop", model, base_url=os.environ.get("SHOP_MODEL_URL"), api_key=os.environ.get("SHOP_MODEL_KEY"))]


authority = Authority(
    budget={"cost": 10},
    require_approval={"refund": "= input.amount_cents > 10_000"},  # whatever a workflow says
    max_calls={"refund": 1},  # or a large refund could be paid in small parts
)
agent = Agent("shop", authority=authority, lifespan=open_shop, builtins=True, profiles=profiles())


class Order(BaseModel):
    id: str
    customer: str
    total_cents: int
    refunded: bool


class Refund(BaseModel):
    order_id: str
    amount_cents: PositiveInt


class Receipt(BaseModel):
    payment_id: int
    order_id: str
    amount_cents: int


class Triage(BaseModel):
    topic: Literal["refund", "delivery", "account", "other"]
    urgent: bool


@agent.operation(side_effect="none", timeout_ms=5_000)
def find_order(order_id: str, ctx: Context[Shop]) -> Order:
    """Look an order up by its id."""
    with ctx.deps.transaction() as db:
        query = "SELECT *, EXISTS (SELECT 1 FROM payments WHERE order_id = orders.id) AS refunded FROM orders"
        row = db.execute(f"{query} WHERE id = ?", [order_id.upper()]).fetchone()
    if row is None:
        raise OperationError("unknown_order", f"there is no order {order_id!r}")
    return Order(**row)


@agent.operation(side_effect="none", timeout_ms=5_000)
def refundable(order: Order) -> bool:
    """Whether an order can still be refunded."""
    return not order.refunded


@agent.operation(side_effect="reconcilable", cost=1, timeout_ms=2_000)
def refund(request: Refund, ctx: Context[Shop]) -> Receipt:
    """Pay money back to the customer."""
    # Like many a bank, this pays each time that it is asked. It only notes the key, for the reconciler to find.
    with ctx.deps.transaction() as db:
        (payment,) = db.execute(
            "INSERT INTO payments (order_id, amount_cents, reference) VALUES (?, ?, ?) RETURNING id",
            [request.order_id, request.amount_cents, ctx.idempotency_key],
        ).fetchall()
    time.sleep(float(os.environ.get("SHOP_STALL", 0)))
    return Receipt(payment_id=payment["id"], order_id=request.order_id, amount_cents=request.amount_cents)


@refund.reconciler
def find_refund(request: Refund, ctx: Context[Shop]) -> Receipt | NotApplied:
    """Asked when nobody knows whether `refund` paid: after a crash, once the attempt's timeout has passed."""
    with ctx.deps.transaction() as db:
        query = "SELECT id AS payment_id, order_id, amount_cents FROM payments WHERE reference = ?"
        row = db.execute(query, [ctx.idempotency_key]).fetchone()
    return Receipt(**row) if row else NotApplied()


@agent.operation(side_effect="none", skill_state="write", timeout_ms=5_000)
def tally(receipt: Receipt, ctx: Context[Shop]) -> None:
    """Add a refund to the totals in the Skill's state, if it was activated with some."""
    if (totals := ctx.skill_state) is not None:
        refunds, cents = totals.get("refunds", 0) + 1, totals.get("cents", 0) + receipt.amount_cents
        ctx.set_skill_state(totals | {"refunds": refunds, "cents": cents})


agent.cognitive("triage", output=Triage, cost=1, timeout_ms=60_000, description="Sort a customer's message by topic.")
