"""An Agent whose operations write to a ledger file, and can kill their own process at a chosen point.

Run as a module, it is a worker: `python -m tests.promises.bank STORE FOLDER POINT`.
"""

import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from spectre import Agent, NotApplied, OperationError, Retry, Runtime, StoreUnavailable

LEASE_MS = 300
EFFECTS = ("none", "idempotent", "reconcilable", "non_idempotent")


class Bank:
    def __init__(self, folder, dies_at=None):
        self.path, self.dies_at = Path(folder) / "ledger", dies_at
        self.path.touch()
        self.agent = agent = Agent("bank")
        checked = Annotated[str, AfterValidator(lambda name: self.reach("before_intent") or name)]
        operations = {
            effect: agent.operation(
                effect,
                side_effect=effect,
                input=checked,
                cost=1,
                timeout_ms=2_000 if effect == "reconcilable" else 100_000,
            )(self.pay)
            for effect in EFFECTS
        }
        operations["reconcilable"].reconciler(self.find)
        agent.operation("note", side_effect="non_idempotent")(lambda name: self.write("note", name))
        agent.operation("free", side_effect="none")(self.pay)
        agent.operation("flaky", side_effect="none", cost=1, retry=Retry(2, base_delay_ms=0))(self.flaky)

    def reach(self, point):
        if self.dies_at == point:
            os.kill(os.getpid(), signal.SIGKILL)
        while self.dies_at == f"freeze_{point}" and not self.lines("thawed"):
            time.sleep(0.01)
            signal.raise_signal(signal.SIGSTOP)  # sent to the process, it would let this thread run on for a moment

    def write(self, *words):
        with self.path.open("a") as ledger:
            print(*words, file=ledger)

    def lines(self, kind):
        return [words[1:] for line in self.path.read_text().splitlines() if (words := line.split())[0] == kind]

    def pay(self, name, ctx):
        self.reach("before_effect")
        self.write("pay", name, ctx.idempotency_key, ctx.fencing_token)
        self.reach("before_commit")
        if self.dies_at == "decline":
            raise OperationError("declined")
        return f"paid {name}"

    def find(self, name, ctx):
        self.reach("reconciling")
        return f"paid {name}" if any(key == ctx.idempotency_key for _, key, _ in self.lines("pay")) else NotApplied()

    def flaky(self, _, ctx):
        """Each visit fails once and then succeeds, and every seventh call kills the process."""
        keys = [key for (key,) in self.lines("flaky")]
        self.write("flaky", ctx.idempotency_key)
        if len(keys) % 7 == 6:
            self.reach("now_and_then")
        if ctx.idempotency_key not in keys:
            raise OperationError("busy", retryable=True)


def work(store, folder, point):
    bank = Bank(folder, point)
    with Runtime(bank.agent, store, lease_ms=LEASE_MS) as runtime:
        try:
            runtime.wait_idle()
        except StoreUnavailable:
            if not bank.lines("thawed"):
                raise
            # It froze inside this call's transaction, which PostgreSQL ended, and the call's ten seconds have passed.
            runtime.wait_idle()


if __name__ == "__main__":
    work(*sys.argv[1:])
