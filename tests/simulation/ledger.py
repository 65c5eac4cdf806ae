"""What the outside world saw. It is no part of the store, and no fault touches it."""

from typing import Any, NamedTuple


class Fact(NamedTuple):
    """Something that an operation did, that the host asked or was told, or that reached the disk."""

    kind: str
    loop: str
    name: str = ""
    """The operation, or the host's request."""
    key: str = ""
    """The visit's idempotency key, or a token that the request carries."""
    attempt: int = 0
    epoch: int = 0
    value: Any = None


class Ledger:
    def __init__(self):
        self._facts, self._fates = [], {}

    def note(self, fact):
        self._facts.append(fact)

    def facts(self):
        return self._facts

    def decide(self, attempt, fate):
        """The first word on an attempt stands."""
        return self._fates.setdefault(attempt, fate)

    def apply(self, key, attempt):
        """Take an attempt's effect, unless it was ruled out. Nothing here keeps another attempt from repeating it."""
        return self.decide(f"{key}.{attempt}", "applied") == "applied"

    def took_effect(self, key, last_attempt):
        """Whether any attempt so far did. Those that did not are ruled out, as a frozen worker may yet send one."""
        return "applied" in [self.decide(f"{key}.{attempt}", "void") for attempt in range(1, last_attempt + 1)]


def instance_of(loop_id):
    return loop_id.partition("-")[0]
