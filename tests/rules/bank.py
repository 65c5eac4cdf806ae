"""A host with rules, whose operations note what they receive."""

from decimal import Decimal
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field

from spectre import Agent, Authority, OperationError, Retry, Skill

LARGE = "= input.cents > 100"
RULES = {"require_approval": {"pay": LARGE, "close": True}, "allow_if": {"pay": "= input.to != 'thief'"}}


class Payment(BaseModel):
    model_config = ConfigDict(validate_by_name=True)

    cents: int = Field(500, alias="amountCents")
    to: str = "shop"
    fee: Decimal = Field(Decimal("0.10"), exclude=True)
    reference: UUID = Field(default_factory=uuid4)


def bank(calls, side_effect="non_idempotent", **rules):
    """`pay` fails as its `to` says, once."""
    agent = Agent("bank", authority=Authority(**rules))

    @agent.operation(side_effect=side_effect, cost=1, retry=Retry(2, 0, 0))
    async def pay(payment: Payment) -> int:
        is_first = (payment.cents, payment.to) not in calls
        calls.append((payment.cents, payment.to))
        if is_first and payment.to == "busy":
            raise OperationError("busy", retryable=True)
        if is_first and payment.to == "lost":
            raise ConnectionError
        return payment.cents

    @agent.operation(side_effect="non_idempotent")
    async def close(account: str) -> str:
        calls.append(account)
        return account

    @agent.operation(side_effect="none")
    async def look(value: int) -> int:
        return value

    return agent


def script(text):
    return Skill.from_script(text, id="it")


def asked(view):
    """The operation, cents and item of each call that waits."""
    return [(call.operation, call.input["cents"], call.item) for call in view.waiting.calls]
