"""A typed Agent, and short ways to write a Program for it."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Literal, NotRequired

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from spectre import Agent, Retry


class Line(TypedDict):
    sku: str
    note: NotRequired[str]


@dataclass
class Coupon:
    code: str


class Order(BaseModel):
    id: str
    total: Decimal
    status: Literal["open", "shipped"]
    lines: list[Line] = []
    coupon: Coupon | None = None
    replaces: "Order | None" = None
    tags: dict[str, str] = {}


class Refund(BaseModel):
    model_config = ConfigDict(extra="forbid")
    order_id: str
    amount: Decimal
    reason: Literal["damaged", "late"] = "late"


def make_shop(**options):
    agent = Agent("shop", builtins=True, **options)

    def register(name, side_effect="none", timeout_ms=1_000, **contract):
        agent.operation(name, side_effect=side_effect, timeout_ms=timeout_ms, **contract)(lambda value: value)

    register("find_order", input=str, output=Order, description="Look an order up by its id.")
    register("refundable", input=Order, output=bool)
    register("refund", "non_idempotent", input=Refund, output=str, cost="1.5")
    register("restock", "idempotent", input=str, output=int, cost="0.1", retry=Retry(3, 100, 150))
    register("count", input=int, output=int)
    register("untyped")
    register("slow", timeout_ms=300_000)
    return agent


ORDER_ID = {"type": "object", "required": ["order_id"], "properties": {"order_id": {"type": "string"}}}
FIND = {"kind": "step", "operation": "find_order", "input": "input.order_id", "save_as": "order"}


def step(operation, input="state", **fields):
    return {"kind": "step", "operation": operation, "input": input, **fields}


def branch(on_true, on_false, input=True, predicate="untyped"):
    return {"kind": "decide", "predicate": predicate, "input": input, "on_true": on_true, "on_false": on_false}


def repeat(times, body, **fields):
    return {"kind": "repeat", "max_iterations": times, "body": body, **fields}


def each(operation, items, most=5, **fields):
    return {"kind": "each", "operation": operation, "items": items, "max_items": most, **fields}


def document(nodes, **fields):
    """The first node is the entry, and one with no `next` goes on to the one after it, the last to `done`."""
    nodes = nodes | {"done": nodes.get("done", {"kind": "complete"})}
    names = list(nodes)
    for name, following in pairwise(names):
        if nodes[name]["kind"] not in ("decide", "switch", "complete", "fail"):
            nodes[name] = {"next": following} | nodes[name]
    budget = {"steps": 100_000, "attempts": 200_000}
    return {"id": "w", "version": 1, "entry": names[0], "input": ORDER_ID, "budget": budget, "nodes": nodes} | fields
