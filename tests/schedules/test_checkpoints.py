import pytest

from spectre import Authority, Invalid, Runtime
from tests.compatibility.write_fixtures import resealed
from tests.schedules.support import MINUTE, agent, missed
from tests.store.support import sql


def test_a_restored_schedule_is_paused_and_otherwise_the_same(store, clock, acme, advance):
    options = {"authority": Authority(budget={"cost": 3}), "context": {"tone": "dry"}, "timezone": "Asia/Tokyo"}
    acme.set_schedule("it", "hold", {"n": 1.0}, cron="* * * * *", **options)
    advance(minutes=3)
    before, document = acme.schedule("it"), acme.checkpoint() | {"instance": "copy"}
    with Runtime(agent, store, clock=clock, drive="none") as other:
        copy = other.restore(resealed(document))
        assert copy.schedule("it").to_data() == before.to_data() | {"instance": "copy", "status": "paused"}
        advance(minutes=5)
        assert missed(copy.resume_schedule("it")) == [("skipped", "missed", 2), ("skipped", "paused", 5)]
        advance(minutes=1)
        assert missed(copy.schedule("it"))[-1] == ("skipped", "overlap", 1)  # its last loop came too
        copy.stop_loop(before.last_loop)
        advance(minutes=1)
        assert copy.schedule("it").started == len(copy.loops()) == 2


def test_only_an_instance_with_schedules_needs_schema_5(acme):
    assert acme.checkpoint()["schema_version"] == 4
    acme.set_schedule("it", "tell", every_ms=MINUTE)
    assert acme.checkpoint()["schema_version"] == 5


def test_a_damaged_schedule_is_named_and_not_saved(store, acme):
    acme.set_schedule("it", "tell", every_ms=MINUTE)
    sql(store, "UPDATE spectre.schedules SET standing = ?", b"[]")
    with pytest.raises(Invalid, match="the schedule 'it' is damaged"):
        acme.checkpoint()


@pytest.mark.parametrize("store", [":memory:"])
def test_a_false_schedule_is_not_restored(acme):
    acme.set_schedule("it", "tell", every_ms=MINUTE)
    document = acme.checkpoint()
    (saved,) = document["schedules"]
    plans = [{"timing": {"every_ms": 0}}, {"timing": {"cron": "0 0 0 0 0"}}, {"authority": {"operatons": []}}]
    miss = {"first_at": 2**52, "last_at": 0, "count": 1, "outcome": "skipped", "code": "", "message": ""}
    standings = [{"next_at": 2**52}, {"next_at": -(2**52)}, {"started": -1}, {"misses": [miss]}]
    changes = [{"id": ""}, {"agent": ""}, {"last_loop": "gone"}]
    changes += [{"plan": saved["plan"] | change} for change in plans]
    changes += [{"standing": saved["standing"] | change} for change in standings]
    with Runtime(agent, ":memory:", drive="none") as other:
        for schedules in [[saved, saved], *([saved | change] for change in changes)]:
            with pytest.raises(Invalid, match="schedules"):
                other.restore(resealed(document | {"schedules": schedules}))
        assert other.restore(document).schedule("it").status == "paused"
