import asyncio

import pytest

from spectre import Agent, HistoryEntry, Invalid, Observer, Runtime
from spectre.engine import visits
from tests.support.building import call, program

agent = Agent("watched")


@agent.operation(side_effect="non_idempotent")
def pay(_, ctx) -> dict:
    ctx.report(receipt={"bank": ["first"]})
    return {"card": "4242", "lines": [1, 2]}


@agent.operation(side_effect="none")
async def echo(value):
    return value


PAYMENT = program(
    call("pay", "pay", "echo", save_as="paid"),
    call("echo", "echo", input="state.paid"),
    {"id": "done", "kind": "complete", "output": "last_result"},
)


class Notes(Observer):
    def __init__(self):
        self.entries = []

    def committed(self, loop, entries):
        self.entries += entries


class OnlyCommits:
    def committed(self, loop, entries):
        pass


class Awaiting(Observer):
    async def committed(self, loop, entries):
        pass


@pytest.mark.parametrize(
    ("observers", "words"),
    [
        ([lambda event: None], "observers.0: has no method 'attempting'"),
        ([Notes(), OnlyCommits()], "observers.1: has no method 'attempting'"),
        ([Notes], r"is a class; pass Notes\(\)"),
        ([Awaiting()], "async method 'committed'"),
        (Notes(), "must be a list"),
    ],
)
def test_what_is_no_observer_is_refused_before_anything_opens(tmp_path, observers, words):
    with pytest.raises(Invalid, match=words):
        Runtime(agent, tmp_path / "spectre.db", observers=observers)
    assert not list(tmp_path.iterdir())


def test_an_observer_gets_the_whole_history_in_order_and_once(store):
    notes = Notes()
    with Runtime(agent, store, observers=[notes]) as runtime:
        instance = runtime.instance()
        instance.run(PAYMENT, id="p")
        instance.run(PAYMENT, id="p")
        assert notes.entries[0].kind == "started"
        assert notes.entries == instance.history("p")
        assert [each.to_data() for each in notes.entries] == [each.to_data() for each in instance.history("p")]
        assert all(isinstance(each, HistoryEntry) for each in notes.entries)


def test_a_runtime_that_drives_nothing_tells_of_its_starts_and_controls(sqlite_store):
    notes = Notes()
    with Runtime(agent, sqlite_store, drive="none", observers=[notes]) as runtime:
        instance = runtime.instance()
        instance.start(PAYMENT, id="p")
        instance.start(PAYMENT, id="p")
        instance.pause_loop("p")
        assert [each.kind for each in notes.entries] == ["started", "paused"]


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError])
def test_whatever_an_observer_raises_changes_nothing(error, caplog):
    def fail(*_):
        raise error

    class Early(Observer):
        attempting = committed = fail

    class Late(Observer):
        def attempting(self, attempt):
            return fail

    notes = Notes()
    with Runtime(agent, ":memory:", observers=[Early(), Late(), notes]) as runtime:
        view = runtime.instance().run(PAYMENT)
        assert (view.status, view.usage.attempts) == ("completed", 2)
        assert notes.entries == runtime.instance().history(view.id)
    assert {record.message for record in caplog.records} == {"an observer raised"}


def test_an_observer_that_redacts_what_it_is_shown_does_not_change_the_loop():
    redacted = []

    def redact(shown):
        for part in (shown.value, shown.receipt):
            if part:
                redacted.append(part.popitem())

    class Redacting(Observer):
        def attempting(self, attempt):
            return redact

        def committed(self, loop, entries):
            while entries:
                redact(entries.pop())

    notes = Notes()
    with Runtime(agent, ":memory:", observers=[Redacting(), notes]) as runtime:
        view = runtime.instance().run(PAYMENT)
        assert view.output == view.state["paid"] == {"card": "4242", "lines": [1, 2]}
        assert notes.entries == runtime.instance().history(view.id)
    assert len(redacted) == 6
    assert [each.receipt for each in notes.entries if each.receipt] == [{"bank": ["first"]}]


def test_observers_cost_no_second_transition(monkeypatch):
    made, conclude = [], visits.conclude
    monkeypatch.setattr(visits, "conclude", lambda *arguments: made.append(None) or conclude(*arguments))

    def transitions_with(*observers):
        made.clear()
        with Runtime(agent, ":memory:", observers=observers) as runtime:
            runtime.instance().run(PAYMENT)
        return len(made)

    assert transitions_with(Notes()) == transitions_with() == 2
