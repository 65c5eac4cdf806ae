"""Whether a worker's commits land. One that cannot commit while the store is up leaves its loops to others."""

import asyncio
from math import ceil

from spectre.store.records import Key
from spectre.worker.orphans import renewal_seconds

_MOST_LEASES_BETWEEN_TRIALS = 8


class Health:
    def __init__(self, lease_ms: int) -> None:
        self._lease_seconds = lease_ms / 1000
        self._renewals_per_lease = ceil(self._lease_seconds / renewal_seconds(lease_ms))
        self._failing: dict[Key, int] = {}
        """The loops whose commits are being tried again, and how often the store has renewed each lease meanwhile."""
        self._failed_since_success: set[Key] = set()
        self._leases_between_trials = 1
        self._trial_at = 0.0

    def failed(self, key: Key) -> None:
        if key not in self._failing:
            self._failing[key] = 0
            self._failed_since_success.add(key)
            self._put_off_trial()

    def succeeded(self) -> None:
        self._failed_since_success.clear()
        self._leases_between_trials = 1

    def forget(self, key: Key) -> None:
        """The loop's commit is no longer being tried."""
        self._failing.pop(key, None)

    def store_is_up(self) -> None:
        """A round of renewals succeeded. Only these count against a commit, so an outage costs no lease."""
        for key in self._failing:
            self._failing[key] += 1

    def is_stalled(self, key: Key) -> bool:
        """Whether the loop's commit has failed for a whole lease with the store up. It is then no longer renewed."""
        return self._failing.get(key, 0) > self._renewals_per_lease

    def allowed(self, room: int) -> int:
        """How many loops to claim now.

        One loop that fails may be at fault itself. Once two have, with no success since, the worker claims only one
        now and then, to learn whether it has recovered.
        """
        if len(self._failed_since_success) < 2 or room <= 0:
            return room
        if asyncio.get_running_loop().time() < self._trial_at:
            return 0
        self._leases_between_trials = min(2 * self._leases_between_trials, _MOST_LEASES_BETWEEN_TRIALS)
        self._put_off_trial()
        return 1

    def _put_off_trial(self) -> None:
        self._trial_at = asyncio.get_running_loop().time() + self._lease_seconds * self._leases_between_trials
