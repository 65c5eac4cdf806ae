"""A schedule under throttles and a quota, whose limits are checked against the journals and the times of commits."""

from collections import Counter, defaultdict
from copy import copy

import msgspec

from spectre import Quota, Throttle
from spectre.engine.events import CLOSED, CRASHED, Intent, Outcome
from spectre.engine.transitions import walk
from spectre.engine.visits import call_node
from spectre.store import catalog, loops
from spectre.store.records import decode_events
from tests.simulation.checks import Breach
from tests.simulation.forest import Forest
from tests.simulation.schedule import Schedule, prepared, seeded
from tests.simulation.workload import agent

THROTTLES = {
    "put": Throttle("shared", calls=3, per_ms=200),
    "look": Throttle("shared", calls=3, per_ms=200),
    "ship": Throttle("narrow", concurrency=1),
    "pay": Throttle("own", calls=2, per_ms=150, concurrency=1, scope="instance"),
}
QUOTA = Quota(running=2, unfinished=4, cost=8, per_ms=300)
_COUNTS = """SELECT instance, SUM(worker IS NOT NULL AND due_at <> 0), SUM(needs LIKE 'line:%'),
                    SUM(NOT is_child AND status NOT IN ('completed', 'failed', 'stopped'))
             FROM spectre_loops GROUP BY instance"""


def run_rationed(seed):
    kind, store = RationedForest if seed % 3 == 2 else Rationed, prepared()
    with seeded(seed) as random:
        return kind(random, *store).play(seed)


def _rationed_agent():
    other = agent.with_functions({}, {})
    other.quota, other.throttles = QUOTA, {}
    for name, throttle in THROTTLES.items():
        operation = copy(agent.find(name))
        operation.throttle = throttle
        other._put(operation)
    return other


class Rationing:
    agent = _rationed_agent()
    most_loops = 7

    async def _main(self):
        self._commits, self._breaches, self._tally = {}, {}, Counter()
        self._link_for_time, commit = self._link(None), self.server.commit

        def commit_and_look(write):
            seen = len(self.ledger.facts())
            commit(write)
            if write:
                self._look(fact for fact in self.ledger.facts()[seen:] if fact.kind == "committed")

        self.server.commit = commit_and_look
        breaches, tally = await super()._main()
        self.server.begin(self._link_for_time, self._examine_limits)
        self.server.rollback()
        return breaches + list(self._breaches.values()), tally + self._tally

    def _breach(self, promise, where, what):
        self._breaches.setdefault(promise, Breach(promise, where, what))

    def _look(self, committed):
        """After each write: count leases and roots, and note the time and the permits that are out."""
        execute, out = self.server.connection.execute, set()
        for (body,) in execute("SELECT body FROM spectre_lines").fetchall():
            busy = msgspec.json.decode(body)["source"].get("busy", {})
            out |= {permit for permit, until in busy.items() if until > self._link_for_time.now()}
        for fact in committed:
            self._commits[fact.loop, fact.value] = (len(self._commits), self._link_for_time.now(), out)
        for instance, running, in_line, unfinished in execute(_COUNTS).fetchall():
            self._tally["writes while a loop stood in line"] += bool(in_line)
            if running > QUOTA.running or unfinished > QUOTA.unfinished:
                self._breach("no_quota_is_exceeded", instance, f"{running} running and {unfinished} unfinished")

    def _examine_limits(self, tx):
        happenings = sorted(
            (each for key in tx.rows("SELECT instance, id FROM spectre.loops") for each in self._happenings(tx, key)),
            key=lambda each: each[0][0],
        )
        begun, flying, spent = defaultdict(list), defaultdict(dict), Counter()
        for (_, now, out), instance, operation, permit, event, cost in happenings:
            throttle, window = THROTTLES.get(operation), (instance, now // QUOTA.per_ms)
            line = throttle and (throttle.name, instance if throttle.scope == "instance" else "")
            spent[window] += cost
            if isinstance(event, Outcome):
                if event.code not in (CRASHED, CLOSED) and flying[line].pop(permit, None) and permit in out:
                    self._breach("no_permit_leaks", instance, f"{permit} of {operation} is out after its outcome")
                continue
            if cost and spent[window] > QUOTA.cost:
                self._breach("no_quota_is_exceeded", instance, f"{spent[window]} was spent in a window")
            if throttle:
                self._tally["permits taken"] += 1
                begun[line] = [at for at in begun[line] if at > now - throttle.per_ms] + [now]
                flying[line] = {each: until for each, until in flying[line].items() if until > now}
                flying[line][permit] = now + event.timeout_ms
                if len(begun[line]) > (throttle.calls or 999) or len(flying[line]) > (throttle.concurrency or 999):
                    self._breach("no_throttle_is_exceeded", instance, f"at {operation}, with {permit}")

    def _happenings(self, tx, key):
        """Each intent and outcome of a loop, with its commit and what it added to the cost."""
        program = catalog.program_of(tx, loops.row_of(tx, key))
        query = "SELECT body FROM spectre.journals WHERE instance = ? AND loop_id = ? ORDER BY revision"
        commits = [decode_events(body) for (body,) in tx.rows(query, *key)]
        revisions = [revision for revision, events in enumerate(commits, 1) for _ in events]
        transitions = walk(program, (event for events in commits for event in events))
        for revision, (before, event, after) in zip(revisions, transitions, strict=True):
            if isinstance(event, Intent | Outcome):
                visit = (after if isinstance(event, Intent) else before).visits[event.item]
                permit = f"{before.idempotency_key(event.item)}.{visit.attempt}"
                operation = call_node(program, before, event.item).operation_ref
                yield self._commits[key[1], revision], key[0], operation, permit, event, after.cost - before.cost


class Rationed(Rationing, Schedule):
    pass


class RationedForest(Rationing, Forest):
    most_loops = 3
