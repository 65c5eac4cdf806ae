"""Scripts as Skills: loading, checking, publishing and running."""

import pytest

from spectre import Agent, OperationError, Runtime, Skill

REFUND = '''\
def refund_order(order_id: str):
    """Refund an order. A person approves large ones."""
    order = find_order(order_id)
    if order.refunded:
        raise OperationError("not_refundable")
    if order.total_cents > 10_000 and not wait("approval", bool, timeout=timedelta(days=2)):
        raise OperationError("not_approved")
    return refund(order_id=order.id, amount_cents=order.total_cents)
'''


@pytest.fixture
def agent():
    agent = Agent("shop")
    order = {"id": {"type": "string"}, "total_cents": {"type": "integer"}, "refunded": {"type": "boolean"}}

    def closed(fields):
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    @agent.operation(side_effect="none", output=closed(order))
    def find_order(order_id: str):
        if order_id == "lost":
            raise OperationError("not_found", details={"id": order_id})
        return {"id": order_id, "total_cents": 20_000 if order_id == "large" else 500, "refunded": order_id == "old"}

    @agent.operation(
        side_effect="idempotent", input=closed({"order_id": order["id"], "amount_cents": order["total_cents"]})
    )
    def refund(request):
        return f"refunded {request['amount_cents']}"

    @agent.operation(side_effect="none")
    def echo(value):
        return value

    return agent


@pytest.fixture
def runtime(agent, tmp_path):
    with Runtime(agent, tmp_path / "spectre.db") as runtime:
        yield runtime


def test_the_refund_is_checked_and_runs(agent, runtime):
    result = agent.check_script(REFUND)
    assert (result.problems, result.warnings) == ([], [])
    assert result.bounds.calls == {"find_order": 1, "refund": 1}
    skill, instance = Skill.from_script(REFUND, id="refunds"), runtime.instance()
    assert instance.run(skill, {"order_id": "small"}).output == "refunded 500"
    failed = instance.run(skill, {"order_id": "old"})
    assert (failed.error.code, skill.line_of("refund_order", failed.error.node)) == ("not_refundable", 5)
    assert instance.run(skill, {"order_id": "large"}, id="big").status == "waiting"


def test_children_and_branches_run(agent, runtime):
    script = """
def totals(ids: list[str], rate: Decimal):
    shares = each(lambda id: _share(id, rate), ids, max_items=5)
    a, b = parallel(echo(1), _share("x", rate))
    at, won = first(echo("only"))
    outcomes = each(_share, ["y", "lost"], collect=True)
    return [sum(shares), a, b, at, won, [o.value if o.ok else o.error.code for o in outcomes]]

def _share(id, rate=Decimal("2.0")):
    return find_order(id).total_cents * rate
"""
    assert agent.check_script(script).problems == []
    view = runtime.instance().run(Skill.from_script(script), {"ids": ["a", "b"], "rate": "0.10"})
    assert (view.error, view.output) == (None, ["100.00", 1, "50.00", 0, "only", ["1000.0", "not_found"]])
