"""A model writes a script for the Agent below, and repairs it until the check passes. Nothing is run or published."""

import argparse
import json
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.models import Model

from spectre import Agent, Authority, OperationError

REPAIRS = 4
TASK = "Given an order_id, refund the order's total if it was lost. Otherwise fail with the code not_lost."

agent = Agent("returns", authority=Authority(budget={"steps": 20, "cost": 5}, max_calls={"refund": 1}))


class Order(BaseModel):
    id: str
    total: Decimal
    status: Literal["shipped", "delivered", "lost"]


class Refund(BaseModel):
    order_id: str
    amount: Decimal


ORDERS = {"A-17": Order(id="A-17", total=Decimal("42.50"), status="lost")}


@agent.operation(side_effect="none", timeout_ms=2_000)
def find_order(order_id: str) -> Order:
    """Look an order up by its id."""
    if order_id not in ORDERS:
        raise OperationError("unknown_order")
    return ORDERS[order_id]


@agent.operation(side_effect="non_idempotent", cost=1, timeout_ms=5_000)
def refund(request: Refund) -> str:
    """Pay an amount back to the customer. Here it only gives the receipt's text."""
    return f"refunded {request.amount} for {request.order_id}"


def write_script(model: Model | str, task: str) -> str:
    """The text of a script that passes the check. Raises `AgentRunError` if the model runs out of repairs."""
    author = pydantic_ai.Agent(
        model,
        instructions=f"Answer with one script for these operations, and no more.\n\n{agent.stubs()}",
        retries=REPAIRS,
    )

    @author.output_validator
    def check(answer: str) -> str:
        fenced = re.search(r"^```\w*\n(.*?)^```", answer, re.MULTILINE | re.DOTALL)
        text = (fenced[1] if fenced else answer).strip()
        if problems := agent.check_script(text).problems:
            lines = text.split("\n")
            told = "\n".join(f"{each}\n    {lines[min(each.line or 1, len(lines)) - 1].strip()}" for each in problems)
            print(f"refused:\n{told}", file=sys.stderr)
            raise pydantic_ai.ModelRetry(f"Send the whole script again, with these problems mended:\n{told}")
        return text

    return author.run_sync(task).output


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a pydantic-ai model name, as provider:name")
    parser.add_argument("--task", default=TASK)
    parser.add_argument("--out", type=Path, default=Path("proposal.py"))
    options = parser.parse_args(arguments)
    try:
        text = write_script(options.model, options.task)
    except (AgentRunError, UserError) as error:
        sys.exit(f"no script was written: {error}")
    options.out.write_text(text + "\n", encoding="utf-8")
    result = agent.check_script(text)
    for warning in result.warnings:
        print(f"warning: {warning}")
    print(f"At most: {json.dumps(result.to_data()['bounds'])}")
    print(f"Wrote {options.out}. Read it, and publish it if it does what you meant.")


if __name__ == "__main__":
    main()
