"""A lone call that nothing hinders skips admission's full rules. Here both ways are taken, and must agree."""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from spectre.store.records import LoopRow
from spectre.worker import in_flight
from spectre.worker.admission import Admission, NoRoom
from spectre.worker.needs import Needs
from spectre.worker.pilot import Pilot
from tests.simulation.crowd import run_crowd
from tests.simulation.rationed import run_rationed
from tests.simulation.schedule import run_schedule

CAP = 8 * 1024 * 1024
SIZES = (0, 1_000, 1_000, CAP // 4, CAP)


def change(random, admission, occupants):
    """One of the things that happen in a worker."""
    instance = random.choice("aaab")
    if not admission.seats or random.random() < 0.4:
        row = LoopRow(instance, str(random.random()), "agent", "ref", "skill", "work", "", "", False)
        occupants[row.key] = SimpleNamespace(has_suspect=True, is_busy=False)
        admission.enter(row, 0)
        return
    seat, size, is_idle = random.choice([*admission.seats.values()]), random.choice(SIZES), random.random() < 0.5
    changes = [
        lambda: admission.leave(seat),
        lambda: admission.free_slot(seat),
        lambda: setattr(seat, "leaving", Needs()),
        lambda: admission.weigh(seat, size),
        lambda: admission.note_result(seat, "call", size * 3),
        lambda: admission.expect([(Needs(memory=size), "c", 2)] * is_idle),
        lambda: (admission.began(seat, 0), admission.became_overdue(seat, "call")),
        lambda: admission.may_step(seat, is_idle),
        lambda: admission.may_attempt(seat, "call", True, is_idle, 0),
        lambda: admission.require_room(seat, is_idle),
    ]
    with suppress(NoRoom):
        random.choice(changes)()


def test_a_seat_that_is_waved_through_passes_every_rule(monkeypatch):
    monkeypatch.setattr(in_flight, "MAX_OVERDUE_OF_INSTANCE", 1)
    verdicts = Counter()

    async def main():
        for seed in range(2_000):
            random, occupants = Random(seed), {}
            admission = Admission(occupants, random.choice((1, 4, 10)), CAP, lambda: None)
            for _ in range(8):
                change(random, admission, occupants)
                for seat in admission.seats.values():
                    verdicts[is_waved := admission.waves_through(seat)] += 1
                    if is_waved:
                        assert admission.may_step(seat, True), seed
                        assert admission.may_attempt(seat, "call", False, random.random() < 0.5, 0), seed

    asyncio.run(main())
    assert min(verdicts[True], verdicts[False]) > 5_000


def test_a_call_that_is_found_unhindered_would_not_have_been_put_off():
    is_unhindered, wait_ms, unhindered, answers = Pilot._is_unhindered, Pilot._wait_ms, set(), Counter()

    def take_the_long_way(pilot):
        if is_unhindered(pilot):
            unhindered.add(pilot)
        return False

    async def compare(pilot, command):
        if pilot not in unhindered:
            return await wait_ms(pilot, command)
        unhindered.remove(pilot)
        turn = pilot.writer_turn
        answers[await wait_ms(pilot, command), bool(pilot._limits), pilot.writer_turn is turn] += 1
        return 0

    with patch.object(Pilot, "_is_unhindered", take_the_long_way), patch.object(Pilot, "_wait_ms", compare):
        for run, seeds in [(run_schedule, 10), (run_rationed, 4), (run_crowd, 1)]:
            for seed in range(seeds):
                run(seed)
    assert list(answers) == [(0, False, True)]
    assert answers.total() > 20
