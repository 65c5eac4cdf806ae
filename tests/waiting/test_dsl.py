from spectre import Program, Work, each, fail, finish, wait

DOCUMENT = """
id: payout
version: 1
entry: ask
budget: {steps: 10, attempts: 10}
nodes:
  ask: {kind: wait, signal: approve, payload: list, timeout_ms: 5000, save_as: amounts, next: nap, on_timeout: late}
  nap: {kind: wait, timeout_ms: 60000, next: pay}
  pay: {kind: each, operation: pay, items: state.amounts, input: [item, index], max_items: 5, concurrency: 2,
        save_as: paid, next: done, on_error: late, save_error_as: why}
  done: {kind: complete, output: state.paid}
  late: {kind: fail, reason: unpaid}
"""


class Payout(Work, id="payout", version=1, entry="ask", budget={"steps": 10, "attempts": 10}):
    ask = wait("approve", payload="list", timeout_ms=5_000, save_as="amounts", next="nap", on_timeout="late")
    nap = wait(timeout_ms=60_000, next="pay")
    pay = each(
        "pay",
        items="state.amounts",
        input=["item", "index"],
        max_items=5,
        concurrency=2,
        save_as="paid",
        next="done",
        on_error="late",
        save_error_as="why",
    )
    done = finish("state.paid")
    late = fail("unpaid")


def test_a_class_gives_the_same_waits_and_each_as_a_document():
    assert Program.from_compiled(Payout).to_json() == Program.parse(DOCUMENT).to_json()


def test_a_class_with_waits_and_an_each_runs(shop, clock):
    shop.run(Payout, id="it")
    shop.signal_loop("it", "approve", [5, 6])
    assert shop.wait_loop("it").node == "nap"
    clock.advance(minutes=1)
    assert shop.wait_loop("it").output == [[5, 0], [6, 1]]
