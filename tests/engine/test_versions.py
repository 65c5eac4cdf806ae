"""What is stored says which rules and which layout it has, and is never read by others."""

from typing import get_args

import msgspec
import pytest

from spectre import Invalid, Runtime, digest
from spectre.engine import snapshots
from spectre.engine.events import ENGINE, Event
from spectre.engine.state import Loop
from spectre.store import records
from tests.store.support import ONE_STEP, noting, sql
from tests.support.building import call, program

ASKS = program(call("note", "note", "ask"), {"id": "ask", "kind": "wait", "signal": "go", "next": "done"})


def test_the_stored_tags_are_those_released():
    released = "started proceeded intent refused asked outcome recovered timedout held paused resumed stopped amended"
    assert {*released.split(), "resolved", "signalled"} <= {kind.__struct_config__.tag for kind in get_args(Event)}


def fields_in(kind):
    if isinstance(kind, msgspec.inspect.StructType):
        return [kind.tag, {field.encode_name: fields_in(field.type) for field in kind.fields}]
    inner = getattr(kind, "types", None) or [getattr(kind, name, None) for name in ("item_type", "value_type")]
    return [fields_in(each) for each in inner if each]


def test_the_snapshots_version_rises_with_each_change_of_the_states_fields():
    layout = digest(fields_in(msgspec.inspect.type_info(Loop)))[:12]
    assert (snapshots.VERSION, layout) == (3, "4843fdd42aeb")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda body: body.partition(b"\n")[2],
        lambda body: b"9" + body,
        lambda body: body.replace(b'"paused"', b'"halted"'),
        lambda body: body[:40],
    ],
    ids=["no version", "another version", "a renamed field", "cut short"],
)
def test_a_snapshot_that_does_not_match_is_rebuilt_from_the_journal(store, monkeypatch, spoil):
    monkeypatch.setattr(records, "SNAPSHOT_AFTER_BYTES", 0)
    monkeypatch.setattr(records, "max", min, raising=False)  # every commit takes a snapshot
    with Runtime(noting()[0], store) as runtime:
        instance = runtime.instance()
        instance.run(ASKS, id="it")
        paused = instance.pause_loop("it")
        ((revision, body),) = sql(store, "SELECT revision, body FROM spectre.snapshots")
        assert revision == paused.revision and spoil(body) != body
        sql(store, "UPDATE spectre.snapshots SET body = ?", spoil(body))
        assert instance.loop("it") == paused
        assert instance.resume_loop("it").status == "waiting"


@pytest.mark.parametrize("drive", ["all", "own"])
def test_a_worker_leaves_alone_a_loop_of_a_newer_engine(store, drive):
    agent, calls = noting()
    with Runtime(agent, store, drive="none") as web:
        web.instance().start(ONE_STEP, id="newer")
    sql(store, "UPDATE spectre.loops SET engine = ?", ENGINE + 1)
    with Runtime(agent, store, drive=drive) as runtime:
        instance = runtime.instance()
        with pytest.raises(Invalid, match="upgrade Spectre") as refusal:
            instance.start(ONE_STEP, id="newer")
        assert refusal.value.code == "newer_engine"
        instance.run(ONE_STEP, id="known")
        runtime.wait_idle()
        assert [(loop.id, loop.status) for loop in instance.loops()] == [("newer", "running"), ("known", "completed")]
    assert (calls, sql(store, "SELECT epoch FROM spectre.loops WHERE id = 'newer'")) == (["known"], [(0,)])
