"""A script commits and journals about as much as a careful Program for the same job."""

import sqlite3
from contextlib import closing

import pytest

from spectre import Program, Runtime, Skill
from tests.scripts.shop import make_shop, script

HEADING = "id: careful\nversion: 1\nbudget: auto\n"
REFUND = (
    """
    order = find_order(x)
    if order.refunded:
        raise OperationError("not_refundable")
    return refund(order_id=order.id, amount_cents=order.total_cents)
    """,
    """
entry: find
nodes:
  - {id: find, kind: step, operation_ref: find_order, input: input.x, save_as: order, next: test}
  - {id: test, kind: decide, when: state.order.refunded, on_true: refuse, on_false: refund}
  - {id: refuse, kind: fail, reason: not_refundable}
  - id: refund
    kind: step
    operation_ref: refund
    input: {order_id: state.order.id, amount_cents: state.order.total_cents}
    next: done
  - {id: done, kind: complete, output: last_result}
""",
)
BATCH = (
    """
    def main(x: str, xs: list[str]):
        receipts = []
        for order_id in at_most(50, xs):
            try:
                order = find_order(order_id)
            except OperationError:
                continue
            receipts.append(refund(order_id=order.id, amount_cents=_share(order)))
        return receipts

    def _share(order):
        return order.total_cents * 80 // 100
    """,
    """
entry: loop
initial: {receipts: []}
nodes:
  - {id: loop, kind: repeat, items: input.xs, max_iterations: 50, save_as: at, body: find, next: done}
  - {id: find, kind: step, operation_ref: find_order, input: state.at.item, save_as: order, next: refund,
     on_error: loop}
  - id: refund
    kind: step
    operation_ref: refund
    input: {order_id: state.order.id, amount_cents: "= state.order.total_cents * 80 // 100"}
    next: keep
  - {id: keep, kind: set, value: last_result, save_as: receipts, append: true, next: loop}
  - {id: done, kind: complete, output: state.receipts}
""",
)
FAN_OUT = (
    "return sum(order.total_cents for order in each(find_order, xs[1:], concurrency=1))",
    """
entry: find
nodes:
  - {id: find, kind: each, operation_ref: find_order, items: "= input.xs[1:]", input: item, max_items: 50,
     concurrency: 1, next: done}
  - {id: done, kind: complete, output: "= sum(order.total_cents for order in last_result)"}
""",
)
INPUT = {"x": "a", "xs": ["lost", *(f"order-{at}" for at in range(30))]}


@pytest.fixture
def cost_of(tmp_path, monkeypatch):
    """What a run did, with its commits and the bytes of its journal."""
    agent = make_shop(reading="idempotent")  # timing decides how many calls with no effect share a commit
    monkeypatch.setattr("spectre.worker.draft.BATCH_MS", 60_000)  # so that a slow machine commits no sooner
    path = tmp_path / "spectre.db"

    def measure(work, input=INPUT):
        agent.calls.clear()
        view = runtime.instance().run(work, input)
        assert view.status == "completed"
        with closing(sqlite3.connect(path)) as store:
            query = "SELECT count(*), sum(length(body)) FROM spectre_journals WHERE loop_id = ?"
            return [view.output, *agent.calls], *store.execute(query, [view.id]).fetchone()

    with Runtime(agent, path) as runtime:
        yield measure


@pytest.mark.parametrize(("source", "document"), [REFUND, BATCH, FAN_OUT], ids=["refund", "batch", "fan-out"])
def test_a_script_costs_what_a_careful_program_does(cost_of, source, document):
    done, commits, size = cost_of(Skill.from_script(script(source)))
    carefully_done, careful_commits, careful_size = cost_of(Program.parse(HEADING + document))
    assert (done, commits) == (carefully_done, careful_commits)
    assert size <= careful_size * 1.15


def test_pure_statements_cost_no_commit(cost_of):
    pure = "total = 0\nfor y in xs:\n    if y != x:\n        total += len(y)\n        x = y.upper()\n"
    plain, busy = (Skill.from_script(script(f"echo(1)\n{between}echo(2)")) for between in ("", pure))
    assert cost_of(busy)[1] == cost_of(plain)[1]


def test_a_list_that_grows_is_journaled_by_its_entries(cost_of):
    skill = Skill.from_script(
        script("seen = {'all': []}\nfor y in xs:\n    seen['all'].append(echo(y) + x)\n    seen[y] = x")
    )
    short, long = (cost_of(skill, {"x": "a", "xs": [f"{at:04}" for at in range(count)]})[2] for count in (20, 200))
    assert long <= short * 10.5


def test_a_loop_that_only_counts_computes_no_items():
    def items_of(body):
        (program,) = Skill.from_script(script(body)).programs.values()
        return next(node for node in program.to_data()["nodes"] if node["kind"] == "repeat").get("items")

    assert items_of("for _ in range(5):\n    echo(x)") is None
    for loop in ["i in range(5)", "_ in at_most(9, range(5))", "_ in at_most(5, range(5.0))"]:
        assert items_of(f"for {loop}:\n    echo({loop[0].replace('_', 'x')})"), loop
