from collections import Counter
from datetime import datetime
from itertools import islice, pairwise, takewhile
from random import Random

import pytest

from spectre import Denied
from spectre.schedules import rules
from spectre.schedules.rules import Plan, Standing
from spectre.schedules.timing import Timing

HOUR, DAY = 3_600_000, 86_400_000
ZONES = ["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"]
LINES = ["30 2 * * *", "0 0 * * *", "0,30 0-3 * * *", "*/20 * * * *", "*/30 2 * * *", "15 */2 * * SUN", "0 0 L * *"]
CHANGES = ["2027-03-14", "2027-03-28", "2027-04-04", "2027-09-05", "2027-10-03", "2027-10-31", "2027-11-07"]


def ms(time):
    return round(datetime.fromisoformat(time).timestamp() * 1000)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("line", ["30 2 * * *", "15 2 * * *", "@daily", "30 23 * * *"])
def test_a_daily_time_comes_once_on_each_local_day(zone, line):
    plan, days = Plan("work", {}, Timing(line, timezone=zone)), Counter()
    standing = rules.planned(plan, None, None, ms("2026-12-29T00:00Z"))
    for now in range(ms("2026-12-29T00:00Z"), ms("2028-01-03T00:00Z"), HOUR):
        standing, tick = rules.due(plan, standing, now, False)
        if tick and (day := plan.timing.local(tick).date()).year == 2027:
            days[day] += 1
    assert (len(days), set(days.values()), standing.misses) == (365, {1}, [])


def test_a_time_that_passed_before_the_clock_went_back_does_not_come_again():
    timing = Timing("30 2 * * *", timezone="Europe/Berlin")
    assert next(timing.after(ms("2027-10-31T02:10+01:00"))) == ms("2027-11-01T02:30+01:00")


@pytest.mark.parametrize("zone", ZONES)
def test_the_latest_tick_and_the_count_agree_with_going_tick_by_tick(zone):
    random = Random(zone)
    for line in LINES:
        for change in CHANGES:
            timing = Timing(line, timezone=zone)
            first = next(timing.after(ms(f"{change}T00:00Z") - random.randrange(2 * DAY)))
            now = first + random.randrange(3 * DAY)
            ticks = [first, *takewhile(now.__ge__, timing.after(first))]
            assert all(earlier < later for earlier, later in pairwise(ticks))
            assert (timing.latest(first, now), timing.number(first, now)) == (ticks[-1], len(ticks))
            assert timing.latest(first, ticks[-1]) == ticks[-1]


@pytest.mark.parametrize("timing", [Timing("*/7 * * * *"), Timing(every_ms=420_000)])
@pytest.mark.parametrize("seed", range(20))
def test_every_tick_is_started_or_on_record_exactly_once(timing, seed):
    random, now = Random(seed), ms("2027-01-01T00:00Z")
    plan = Plan("work", {}, timing, random.choice(["skip", "allow"]), random.random() < 0.5)
    standing, started = rules.planned(plan, None, None, now), []
    every = list(islice(timing.after(now), 400))
    for _ in range(10):
        now += random.choice([1, 420_000, 420_000, random.randrange(3 * HOUR)])
        if random.random() < 0.2:
            standing = rules.resumed(plan, rules.replace(standing, paused=True), now)
        standing, tick = rules.due(plan, standing, now, random.random() < 0.3)
        if tick and random.random() < 0.3:
            standing = rules.refused(standing, tick, Denied("no"))
        elif tick:
            standing = rules.started(standing, tick)
            started.append(tick)
    on_record = [[tick for tick in every if miss.first_at <= tick <= miss.last_at] for miss in standing.misses]
    assert [len(ticks) for ticks in on_record] == [miss.count for miss in standing.misses]
    assert sorted([*started, *(tick for ticks in on_record for tick in ticks)]) == [t for t in every if t <= now]
    assert standing.next_at == next(tick for tick in every if tick > now)


def test_years_of_missed_ticks_are_not_gone_through():
    plan, now = Plan("work", {}, Timing("* * * * *")), ms("2067-01-01T00:00:30Z")
    standing, tick = rules.due(plan, Standing(ms("2027-01-01T00:00Z")), now, False)
    assert (tick, [(miss.last_at, miss.count) for miss in standing.misses]) == (now - 30_000, [(now - 90_000, None)])


def test_the_record_is_bounded():
    standing = Standing(0)
    for tick in range(1, 1_000, 2):
        standing = rules.refused(rules.started(standing, tick), tick + 1, Denied("long " * 100_000))
    assert [miss.last_at for miss in standing.misses] == list(range(962, 1_001, 2))
    assert max(len(miss.message) for miss in standing.misses) == 300
