"""An Agent with typed operations, and a short way to write a script for it."""

from textwrap import dedent, indent

from spectre import Agent, OperationError

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def closed(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def make_shop(reading="none"):
    """Its `calls` has the name and the input of each call. `reading` is the effect of a look-up."""
    agent, calls = Agent("shop"), []
    lines = {"type": "array", "items": closed(sku=TEXT, count=INTEGER)}
    total = {"type": "string", "format": "decimal"}
    order = closed(id=TEXT, total_cents=INTEGER, total=total, refunded={"type": "boolean"}, lines=lines)

    @agent.operation(side_effect=reading, output=order)
    def find_order(order_id: str):
        calls.append(["find_order", order_id])
        if order_id == "lost":
            raise OperationError("not_found", "No such order.", details={"id": order_id})
        cents = 20_000 if order_id == "large" else 500
        return {"id": order_id, "total_cents": cents, "total": "5.00", "refunded": order_id == "old", "lines": []}

    @agent.operation(side_effect="idempotent", input=closed(order_id=TEXT, amount_cents=INTEGER))
    def refund(request):
        calls.append(["refund", request])
        return f"refunded {request['amount_cents']}"

    for name in ("echo", "git.status", "resolved?"):
        agent.operation(name, side_effect=reading)(lambda value, name=name: calls.append([name, value]) or value)
    agent.cognitive("think")(lambda request: "thought")
    agent.calls = calls
    return agent


def script(text, parameters="x: str, xs: list[str]"):
    """Text with no `def main` is the body of one, so its first line is line 2 and its first column is 5."""
    text = dedent(text).strip("\n") + "\n"
    return text if "def main(" in text else f"def main({parameters}):\n" + indent(text, "    ")
