"""What goes wrong in a schedule, and when."""

import asyncio
from collections import Counter
from contextvars import Context

LEASE_MS = 1_000
AT_COMMIT = (
    "crash before commit",
    "crash after commit",
    "freeze after commit",
    "lost commit",
    "late commit",
    "lost acknowledgement",
)


class Faults:
    """Each schedule has its own mix, since a fault that is always there hides those that need calm to show."""

    def __init__(self, random, rate):
        self._random, self.rate = random, rate
        self.kinds = random.sample(AT_COMMIT, random.choice((1, 1, 2, 3, len(AT_COMMIT))))
        self._latency = random.choice((0.001, 0.005, 0.02))
        self._cut_off_until = {}
        self.frozen = {}
        """Since when each frozen process has been."""
        self.announcements = random.random() < 0.7
        self.on_crash = None
        self.tally = Counter()

    def delay(self):
        if self._random.random() < self.rate / 20:
            self.tally["long delay"] += 1
            return self._a_while()
        return self._random.random() * self._latency

    def at_claim(self):
        # The worst moment to thaw is just as the lease is taken over, before the new owner has written anything.
        for frozen, since in list(self.frozen.items()):
            if asyncio.get_running_loop().time() - since > 0.75 * LEASE_MS / 1000 and self._random.random() < 0.8:
                self._thaw(frozen)

    def at_commit(self, process):
        if process is None or self._random.random() >= self.rate:
            return None
        self.tally[fault := self._random.choice(self.kinds)] += 1
        return fault

    def is_cut_off(self, process):
        return asyncio.get_running_loop().time() < self._cut_off_until.get(process, 0)

    def cut_off(self, processes):
        self._cut_off_until |= dict.fromkeys(processes, asyncio.get_running_loop().time() + self._a_while())

    def crash(self, process):
        process.dead = True
        self.later(lambda: self.on_crash(process), 0.3)

    def freeze(self, process):
        process.frozen = True
        self.frozen[process] = asyncio.get_running_loop().time()
        self.later(lambda: self._thaw(process), 1.5 * self._a_while())

    def _thaw(self, process):
        process.frozen = False
        self.frozen.pop(process, None)

    def later(self, action, seconds=None):
        """Outside every process, so that it happens whatever becomes of this one."""
        seconds = self._random.random() * self._latency * 6 if seconds is None else seconds
        asyncio.get_running_loop().call_later(seconds, action, context=Context())

    def _a_while(self):
        """Sometimes less than a lease, and sometimes more."""
        return self._random.uniform(0, 2.5 * LEASE_MS / 1000)
