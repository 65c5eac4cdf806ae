"""Spectre with one safeguard taken out, to show that the simulation notices."""

import re
from unittest.mock import patch

from spectre.engine.events import Computed
from spectre.generations.bindings import StateBinding
from spectre.worker.admission import Admission
from spectre.worker.attempts import Attempt
from spectre.worker.claims import Claims
from spectre.worker.draft import Draft
from spectre.worker.flights import Flights
from tests.simulation.database import Transaction
from tests.simulation.schedule import prepared


def assert_caught(run, mutant, promise, most, likely=0):
    """One of the first `most` schedules breaks the promise under the mutant, and breaks nothing without it.

    The search begins at the seed `likely`, and goes round.
    """

    def breaks_it(seed):
        with mutant():
            return promise in [breach.promise for breach in run(seed).breaches]

    prepared()  # the store that schedules begin from is made by the sound code
    seed = next(filter(breaks_it, [*range(likely, most), *range(likely)]), None)
    assert seed is not None, f"no schedule breaks {promise}"
    assert run(seed).breaches == []


def _rewriting(*changes):
    def rewritten(query):
        for pattern, replacement in changes:
            query = re.sub(pattern, replacement, query)
        return query

    batch = Transaction.batch
    return patch.object(
        Transaction,
        "batch",
        lambda tx, query, rows, then=(): batch(tx, rewritten(query), rows, [*map(rewritten, then)]),
    )


def without_the_epoch_check():
    return _rewriting((r"AND loops\.epoch = batch\.epoch", ""))


def without_the_revision_check():
    """The journal's primary key is a second guard against the same mistake, so it goes too."""
    return _rewriting(
        (r"AND loops\.revision = batch\.revision", ""),
        (r"INSERT INTO spectre\.journals", "INSERT OR REPLACE INTO spectre.journals"),
    )


def without_the_intent_commit():
    """Every attempt is taken for one that may start before its intent is on disk."""
    create = Attempt.__init__

    def create_free(attempt, *arguments, **options):
        create(attempt, *arguments, **options)
        attempt.is_free = True

    return patch.object(Attempt, "__init__", create_free)


def without_the_commit_of_the_time():
    """A free operation may see a time that a formula read before it is on disk."""
    apply = Draft.apply
    return patch.object(
        Draft, "apply", lambda draft, event, urgent=True: apply(draft, event, urgent and type(event) is not Computed)
    )


def without_the_skill_state_check():
    return patch.object(StateBinding, "expect", lambda *_, **__: None)


def without_the_write_token():
    """A host's write whose acknowledgement was lost is simply made again."""
    rows = Transaction.rows
    return patch.object(
        Transaction,
        "rows",
        lambda tx, query, *values: [()] if "INTO spectre.write_tokens" in query else rows(tx, query, *values),
    )


def without_giving_up_slots():
    return patch.object(Admission, "_owes_slot", lambda *_: False)


def without_taking_instances_in_turn():
    """Every claim begins again with the Instance whose name comes first."""
    return patch.object(Claims, "_last_instance", property(lambda _: "", lambda *_: None), create=True)


def without_looking_while_full():
    """A full worker takes no notice of Instances that have no slot, as if their loops were not due."""
    expect = Admission.expect

    def expect_only_holders(admission, queues):
        is_full = admission.slots.used >= admission.slots.concurrency
        expect(admission, [queue for queue in queues if not is_full or admission.slots.held[queue[1]]])

    return patch.object(Admission, "expect", expect_only_holders)


def without_waiting_for_attempts():
    """A loop is given back as soon as its slot is wanted."""
    has_work = Flights.has_work

    def has_work_unless_wanted(flights, loop):
        return has_work(flights, loop) and flights._seat.leaving is None and not flights._admission.slots.is_starving

    return patch.object(Flights, "has_work", has_work_unless_wanted)
