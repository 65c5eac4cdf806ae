"""A back office with the Works that the console's pictures and browser tests show."""

from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cache

import pytest
from pydantic import BaseModel, Field

from spectre import Agent, Authority, OperationError, Runtime, Skill
from tests.support.building import call, program

CUSTOMERS = ["Dara Okafor", "Mina Park", "山田　太郎", "Luis Ortega", "Freya Lund 👩‍🔧"]
SCRIPT = '''\
def refund_order(order_id: str):
    """Refund an order. A person approves large ones."""
    order = find_order(order_id)
    if order.refunded:
        raise OperationError("not_refundable")
    # Small refunds need nobody.
    if order.total_cents > 10_000:
        if not wait("approval", bool, timeout=timedelta(days=2)):
            raise OperationError("not_approved")
    receipt = refund(order_id=order.id, amount_cents=order.total_cents)
    notify(to=order.customer, text=f"Refund {receipt} is on its way")
    return receipt


def refund_batch(order_ids: list[str]):
    """Refund every order of a recall."""
    return each(refund_order, order_ids, max_items=1000, concurrency=100, collect=True)


def pay_suppliers(amounts: list[int]):
    """Pay this week's invoices."""
    return each(lambda cents: payout(supplier="Nordic Timber", amount_cents=cents), amounts, max_items=100)
'''


class Carrier(Enum):
    POST = "post"
    COURIER = "courier"


class Booking(BaseModel):
    """Its fields are not in the order of their names."""

    reference: str
    due: date
    carrier: Carrier = Carrier.POST
    weight: float = Field(gt=0, le=30, description="In kilograms.")
    parcels: list[str]
    remark: str | None = None


def make_agent():
    agent = Agent(
        "office", builtins=True, authority=Authority(require_approval={"payout": "= input.amount_cents > 50_000"})
    )

    @agent.operation(side_effect="none")
    def find_order(id: str) -> dict:
        number = int(id.rpartition("-")[2])
        if id.startswith("X"):
            raise OperationError("unknown_order", f"there is no order {id}")
        address = {"name": CUSTOMERS[number % 5], "street": "12 Harbour Row", "floor": "2nd", "city": "Leith"}
        address |= {"region": "Lothian", "postcode": "EH6 6QU", "country": "GB", "phone": "+44 131 496 0000"}
        is_large = id.startswith("A") or number % 150 == 7
        total = 24_900 + 137 * number if is_large else 900 + number
        return {"address": address, "id": id, "customer": address["name"], "total_cents": total, "refunded": False}

    @agent.operation(side_effect="non_idempotent", cost=Decimal("0.02"))
    def refund(request: dict) -> str:
        if request["order_id"].startswith("L") or request["order_id"] == "B-40":
            raise ConnectionError("the payment provider hung up")
        return f"re_{request['order_id']}"

    @agent.operation(side_effect="non_idempotent")
    def book(parcel) -> Booking:
        raise ConnectionError("the carrier hung up")

    agent.operation("notify", side_effect="idempotent")(lambda message: None)
    agent.operation("payout", side_effect="idempotent", cost=Decimal("0.1"))(lambda payment: "paid")
    agent.operation("work", side_effect="none")(lambda value: {"seen": value})
    return agent


def goodwill():
    fields = {
        "approved": {"type": "boolean"},
        "amount": {"type": "number", "maximum": 500},
        "code": {"type": "string", "pattern": "^[A-Z]+$"},
        "note": {"type": "string"},
    }
    payload = {"type": "object", "required": ["approved", "amount"], "properties": fields}
    ask = {"id": "ask", "kind": "wait", "signal": "approval", "payload": payload, "save_as": "answer", "next": "done"}
    return program(ask | {"description": "How much goodwill credit?"}, id="goodwill", mutable_paths=["asked"])


def triage():
    kinds = ["refund", "exchange", "complaint", "delivery", "invoice", "warranty"]
    cases = {kind: f"handle_{kind}" for kind in kinds}
    switch = {"id": "sort", "kind": "switch", "value": "input.kind", "cases": cases, "default": "done"}
    return program(switch, *(call(node, "work") for node in cases.values()), id="triage")


def onboarding():
    """A hundred nodes in seven stages. It stops to ask in the fifth."""
    nodes = []
    for stage in range(1, 8):
        name, after = f"s{stage}_{{}}".format, f"s{stage + 1}_begin" if stage < 7 else "done"
        cases = {tier: name(f"{tier}_1") for tier in ("basic", "plus", "custom")}
        nodes.append(call(name("begin"), "work", input="input.tier", next=name("tier"), on_error="abandon"))
        nodes.append(
            {"id": name("tier"), "kind": "switch", "value": "input.tier", "cases": cases, "default": name("check")}
        )
        for tier in cases:
            for step, next in [(1, f"{tier}_2"), (2, f"{tier}_3"), (3, "check")]:
                nodes.append(call(name(f"{tier}_{step}"), "work", input="input.tier", next=name(next)))
        nodes.append(
            {
                "id": name("check"),
                "kind": "decide",
                "when": f"= {stage} == 5",
                "on_true": name("review"),
                "on_false": name("end"),
            }
        )
        nodes.append(
            {"id": name("review"), "kind": "wait", "signal": "review", "payload": "boolean", "next": name("end")}
        )
        nodes.append(call(name("end"), "work", input="input.tier", next=after))
    return program(*nodes, {"id": "abandon", "kind": "fail", "reason": "abandoned"}, id="onboarding")


def counting(passes, pause=False):
    """Each pass makes a call, and with `pause` then waits for the signal `tick`."""
    repeat = {"id": "again", "kind": "repeat", "body": "count", "next": "ask", "max_iterations": passes}
    count = call("count", "work", input="input.word", save_as="last", next="tick" if pause else "again")
    tick = [{"id": "tick", "kind": "wait", "signal": "tick", "next": "again"}] if pause else []
    ask = {"id": "ask", "kind": "wait", "signal": "go", "next": "done"}
    return program(repeat, count, *tick, ask, id="counting", budget={"steps": 50_000, "attempts": 50_000})


@cache
def skills():
    programs = [goodwill(), triage(), onboarding(), program(call("book", "book", save_as="booking"), id="shipment")]
    documents = {"id": "desk", "version": 2, "programs": [each.to_data() for each in programs]}
    return Skill.from_script(SCRIPT, id="refunds", version=3), Skill.from_data(documents)


def open_office(runtime, name="acme"):
    instance = runtime.instance(name)
    instance.install(*skills())
    return instance


@pytest.fixture
def runtime(sqlite_store):
    with Runtime(make_agent(), sqlite_store) as runtime:
        yield runtime


@pytest.fixture
def acme(runtime):
    return open_office(runtime)


def ask_refund(instance, number, series="A"):
    order = f"{series}-{number}"
    return instance.run("refund_order", {"order_id": order}, id=f"refund-{order}", labels={"order": order})
