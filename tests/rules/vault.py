"""A host whose operations judge each call for themselves, in plain Python. The release imports this too."""

from collections import Counter, defaultdict

from pydantic import BaseModel, ConfigDict, Field, field_validator

from spectre import Agent, OperationError, Retry

EFFECTS = {"pay": "non_idempotent", "hold": "idempotent", "quote": "none"}
RULES = {
    "require_approval": dict.fromkeys(EFFECTS, "= input.cents > 100"),
    "allow_if": dict.fromkeys(EFFECTS, "= input.to != 'thief'"),
}


class Payment(BaseModel):
    model_config = ConfigDict(extra="allow")

    cents: float = Field(500, alias="amount")
    to: str = Field("shop", alias="payee")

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
        call, visit = (operation, payment.cents, payment.to), (ctx.instance_id, ctx.idempotency_key)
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
            self.tally["approved calls"] += 1
        else:
            self.breaches.append(("not approved", ctx.instance_id, ctx.loop_id, call))


def vault(authority=None):
    """Its `deps` is a Warden. A first attempt goes wrong as its payee's name says."""
    agent = Agent("vault", authority=authority)

    def declare(name):
        @agent.operation(name, side_effect=EFFECTS[name], retry=Retry(2, 0, 0))
        async def operation(payment: Payment, ctx) -> int:
            ctx.deps.see(name, payment, ctx)
            if ctx.attempt == 1 and payment.to == "busy":
                raise OperationError("busy", "try again", retryable=True)
            if ctx.attempt == 1 and payment.to == "lost":
                raise ConnectionError
            return 1

    for name in EFFECTS:
        declare(name)
    return agent
