"""A host whose operations judge each call for themselves, in plain Python. The release imports this too."""

from collections import Counter, defaultdict
from itertools import count

from pydantic import BaseModel, ConfigDict, Field, field_validator

import spectre
from spectre import Agent, OperationError, Retry

EFFECTS = {"pay": "non_idempotent", "hold": "idempotent", "quote": "none"}
_RULED = [*EFFECTS, "judge", "advise"]
RULES = {
    "require_approval": dict.fromkeys(_RULED, "= input.cents > 100"),
    "allow_if": dict.fromkeys(_RULED, "= input.to != 'thief'"),
}


class Payment(BaseModel):
    model_config = ConfigDict(extra="allow")

    cents: float = Field(500, alias="amount")
    to: str = Field("shop", alias="payee")
    serial: int = Field(default_factory=count().__next__)

    @field_validator("to")
    @classmethod
    def _tidy(cls, name):
        return name.strip().lower()


class Warden:
    """It knows what a person approved, and nothing of what Spectre has on record."""

    def __init__(self):
        self.breaches, self.tally = [], Counter()
        self.grants = defaultdict(dict)
        """By Instance and loop, and then by item: a call that was approved, and has not been made."""
        self._visits = {}

    def see(self, operation, payment, ctx):
        call, visit = (operation, payment.cents, payment.to, payment.serial), (ctx.instance_id, ctx.idempotency_key)
        grants = self.grants[ctx.instance_id, ctx.loop_id]
        if payment.to == "thief":
            self.breaches.append(("not allowed", ctx.instance_id, ctx.loop_id, call))
        elif payment.cents <= 100:
            self.tally["small calls"] += 1
        elif self._visits.get(visit) == call:
            self.tally["retries of approved calls"] += 1
        elif call in grants.values():
            del grants[next(item for item, granted in grants.items() if granted == call)]
            self._visits[visit] = call
            self.tally.update(["approved calls", f"approved calls of {operation}"])
        else:
            self.breaches.append(("not approved", ctx.instance_id, ctx.loop_id, call))


def vault(authority=None):
    """Its `deps` is a Warden. A first attempt goes wrong as its payee's name says."""
    agent = Agent("vault", authority=authority)

    def declare(name, **options):
        @agent.operation(name, side_effect=EFFECTS[name], retry=Retry(2, 0, 0), **options)
        async def operation(payment: Payment, ctx) -> int:
            ctx.deps.see(name, payment, ctx)
            if ctx.attempt == 1 and payment.to == "busy":
                raise OperationError("busy", "try again", retryable=True)
            if ctx.attempt == 1 and payment.to == "lost":
                raise ConnectionError
            return 1

    declare("pay")
    declare("quote")
    declare("hold", **{"throttle": spectre.Throttle("hold", concurrency=1)} if hasattr(spectre, "Throttle") else {})

    @agent.operation(side_effect="none")
    async def judge(payment: Payment, ctx) -> bool:
        ctx.deps.see("judge", payment, ctx)
        return True

    @agent.cognitive("advise", input=Payment)
    async def advise(request, ctx) -> str:
        ctx.deps.see("advise", request.input, ctx)
        return "yes"

    return agent
