"""How long it takes to check scripts of 200 and of 2,000 lines. Run: python -m benchmarks.scripts"""

from collections.abc import Callable
from functools import partial
from textwrap import dedent, indent
from time import process_time

from spectre import Agent
from spectre.values.meter import Meter

SIZES, ROUNDS = (200, 2_000), 3
PIECE = dedent("""\
    # Settle the orders of one region.
    refunded_N = []
    for order_id in at_most(20, order_ids):
        order = find_order(order_id)
        if order.refunded:
            continue
        amount = _share(order.total_cents, N)
        try:
            receipt = refund(order_id=order.id, amount_cents=amount)
        except OperationError as error:
            if error.code != "already_refunded":
                raise
        else:
            refunded_N.append(receipt)

    if refunded_N:
        notify(f"Region N had {len(refunded_N)} refunds")

""")
CHANGING = dedent("""\
    # Mark the orders of one region.
    orders_N = each(find_order, order_ids[:20])
    for order in orders_N:
        if order.refunded:
            continue
        order["total_cents"] = _share(order.total_cents, N)
        try:
            refund(order_id=order.id, amount_cents=order.total_cents)
        except OperationError as error:
            if error.code != "already_refunded":
                raise
        else:
            order["refunded"] = True

    if orders_N:
        notify(f"Region N had {sum(order.total_cents for order in orders_N)} cents")

""")
HELPER = "def _share(cents, percent):\n    return cents * percent // 100\n\n\n"


def pieces(lines: int, changing: bool = False) -> list[str]:
    templates = [CHANGING if changing and at % 10 == 0 else PIECE for at in range(lines // PIECE.count("\n"))]
    return [indent(template.replace("N", str(at)), "    ") for at, template in enumerate(templates)]


def one_work(lines: int, changing: bool = False) -> str:
    return HELPER + "def settle(order_ids: list[str]):\n" + "".join(pieces(lines, changing))


def many_works(lines: int) -> str:
    works = [f"def settle_{at}(order_ids: list[str]):\n{piece}\n" for at, piece in enumerate(pieces(lines * 9 // 10))]
    return HELPER + "".join(works)


SHAPES: dict[str, Callable[[int], str]] = {
    "One long `def`": one_work,
    "A `def` of 20 lines, many times": many_works,
    "One long `def` in which every tenth loop changes its items": partial(one_work, changing=True),
}


def make_agent() -> Agent:
    def record(**fields: str) -> dict[str, object]:
        properties = {name: {"type": kind} for name, kind in fields.items()}
        return {"type": "object", "properties": properties, "required": list(fields), "additionalProperties": False}

    agent, order = Agent("shop"), record(id="string", total_cents="integer", refunded="boolean")
    agent.operation("find_order", side_effect="none", input=str, output=order)(lambda _: {})
    request = record(order_id="string", amount_cents="integer")
    agent.operation("refund", side_effect="idempotent", input=request, output=str)(lambda _: "")
    agent.operation("notify", side_effect="idempotent", input=str)(lambda _: None)
    return agent


def check(agent: Agent, source: str) -> tuple[float, int]:
    """The CPU time, and the units of work."""
    began = process_time()
    with Meter() as meter:
        result = agent.check_script(source)
    assert result.ok, result.problems[:3]
    assert all(warning.code != "data_flow_unchecked" for warning in result.warnings)
    return process_time() - began, meter.spent


def main() -> None:
    agent = make_agent()
    print(f"| Script | {SIZES[0]} lines | {SIZES[1]:,} lines | Ratio |\n| --- | --- | --- | --- |")
    for title, make in SHAPES.items():
        short, long = (min(check(agent, make(lines))[0] for _ in range(ROUNDS)) for lines in SIZES)
        print(f"| {title} | {short:.2f} s | {long:.2f} s | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    main()
