"""Approvals and rejections in rehearsal and replay."""

from random import Random

import pytest

from spectre import Authority, Invalid, Runtime, digest, rehearse
from tests.rules.bank import RULES, bank, script
from tests.rules.test_approvals import PAY, pay_each
from tests.support.building import call, program

ONE = "\ndef _one(cents: int):\n    return pay(amountCents=cents)\n"
CAUGHT = """
def it(a: int, b: int, c: int):
    told = []
    for cents in [a, b, c]:
        try:
            told.append(pay(amountCents=cents, to="busy"))
        except OperationError as error:
            told.append(error.message)
    return told
"""
SCRIPTS = [
    CAUGHT,
    "def it(a: int, b: int, c: int):\n    return each(_one, [a, b, c], concurrency=2)\n" + ONE,
    "def it(a: int, b: int, c: int):\n    return first(pay(amountCents=a), look(b), pay(amountCents=c))\n",
    "def it(a: int, b: int, c: int):\n    return parallel(_one(a), pay(amountCents=b), pay(amountCents=c))\n" + ONE,
]
AMENDABLE = program(call("pay", "pay", input="state"), mutable_paths=["cents"], id="amendable")


def cases(rng):
    for work in map(script, SCRIPTS):
        yield work, {name: rng.choice([1, 200, 300]) for name in "abc"}
    for work in (pay_each(), pay_each(on_item_error="collect")):
        yield work, [{"cents": rng.choice([1, 200]), "to": rng.choice(["shop"] * 9 + ["thief"])} for _ in range(6)]
    yield AMENDABLE, {"cents": 200}


def answer_at_random(shop, work, id, rng):
    while not shop.wait_loop(id).finished:
        for waiter in shop.loops(awaiting_signal=True)[:1]:
            if (dice := rng.random()) < 0.1:
                shop.stop_loop(id)
            elif dice < 0.4 and work is AMENDABLE:
                shop.update_and_resume_loop(id, {"cents": rng.choice([1, 200, 300])})
            elif dice < 0.7:
                shop.approve_loop(waiter.id, by="ann")
            else:
                shop.reject_loop(waiter.id, by="bob", reason="no")
    return shop.loop(id)


@pytest.fixture
def runtime():
    with Runtime(bank([], **RULES), ":memory:") as runtime:
        yield runtime


def test_any_answers_rehearse_and_replay_as_they_were_given(runtime):
    rng, shop, seen = Random(3), runtime.instance(), set()
    answers = ("approval_requested", "approved", "rejected", "refused", "intent")
    for work, input in (case for _ in range(8) for case in cases(rng)):
        view = answer_at_random(shop, work, shop.start(work, input).id, rng)
        told = [(entry.kind, entry.by, entry.item) for entry in shop.history(view.id) if entry.kind in answers]
        for agent in (None, runtime.agent, bank([], allow_if={"pay": False})):
            report = rehearse(work, input, shop.recordings(view.id), agent=agent)
            assert (report.status, report.final_state_digest) == (view.status, digest(view.state))
            own = [each for each in report.trace if each["kind"] in answers and "within" not in each]
            assert [(each["kind"], each.get("by"), each.get("item")) for each in own] == told
        seen |= {kind for kind, *_ in told} | {view.status, view.error and view.error.code}
    assert seen >= {*answers, "stopped", "completed", "approval_denied", "authority_denied"}
    report = runtime.replay()
    assert (report.same, report.changed, report.needs_live) == (56, [], [])


def test_a_rehearsal_by_hand_asks_the_agents_rules(runtime):
    def paid(cents):
        return {"operation_ref": "pay", "input": {"cents": cents}, "status": "ok", "value": cents}

    def report(*recordings, work=PAY, input=None):
        return rehearse(work, input or {"cents": 200}, recordings, agent=runtime.agent)

    yes, no = ({"kind": "decision", "approved": approved} for approved in (True, False))
    assert report(yes, paid(200)).outcome_digest == digest(200) and report(yes, paid(200)) == report(paid(200), yes)
    assert report(no).trace[-1]["code"] == "approval_denied"
    assert report(input={"to": "thief"}).trace[-1]["code"] == "authority_denied"
    fanned = report(yes, paid(1), paid(200), paid(300), work=pay_each(), input=[{"cents": n} for n in (1, 200, 300)])
    assert [entry["kind"] for entry in fanned.trace[1:4]] == ["approval_requested", "approved", "intent"]
    with pytest.raises(Invalid, match="none is left for an approval of 'pay'"):
        report(paid(200))
    with pytest.raises(Invalid, match="never asked for an approval"):
        report(yes, paid(1), input={"cents": 1})
    with pytest.raises(Invalid, match="no such call to hold"):
        report({"kind": "request", "node": "pay", "items": [3], "moment": 0})


def test_replay_names_every_call_that_a_new_rule_would_have_stopped(store):
    calls = []
    with Runtime(bank(calls, **RULES), store) as runtime:
        shop = runtime.instance()
        shop.run(PAY, {"cents": 5}, id="small")
        shop.run(PAY, {"cents": 200}, id="approved")
        shop.approve_loop("approved")
        shop.wait_loop("approved")
        shop.run(pay_each(), [{"cents": 60, "to": "busy"}, {"cents": 5}, {"cents": 70}], id="each")
        shop.run(script(SCRIPTS[1]), {"a": 1, "b": 80, "c": 2}, id="tree")
        made, child = len(calls), shop.loops(parent="tree")[1].id
        report = runtime.replay(authority=Authority(require_approval={"pay": "= input.cents > 50"}))
        assert (report.same, report.changed) == (2, [])
        stopped = [(call.loop_id, call.item, call.rule) for loop in report.needs_live for call in loop.stopped_calls]
        assert stopped == [(id, item, "require_approval") for id, item in [(child, None), ("each", 0), ("each", 2)]]
        assert report.needs_live[1].needs == "an approval of 'pay' at 'pay'"

        report = runtime.replay(authority=Authority(allow_if={"pay": "= input.cents < 75"}))
        assert [(loop.id, loop.stopped_calls[0].rule) for loop in report.changed] == [
            ("tree", "allow_if"),
            ("approved", "allow_if"),
        ]
        assert report.changed[0].differences[-1].after == "failed (authority_denied)"
        refused = runtime.replay(authority=Authority(operations=["look"])).changed
        assert [loop.differences[0].after for loop in refused] == ["refused (authority_denied)"] * 4
        assert len(calls) == made


def test_an_answer_follows_its_call_and_covers_no_other_and_a_dropped_rule_is_seen(sqlite_store):
    def paying(body):
        return script(f"def it(cents: int, to: str):\n    {body}\n{ONE}")

    old = paying("return pay(amountCents=cents)")
    with Runtime(bank([], **RULES), sqlite_store) as runtime:
        shop = runtime.instance()
        shop.activate(runtime.publish(old))
        shop.run("it", {"cents": 200, "to": ""}, id="yes")
        shop.approve_loop("yes")
        shop.wait_loop("yes")
        (moved,) = runtime.replay(paying("return each(_one, [cents])[0]")).changed
        assert [each.aspect for each in moved.differences] == ["path"]
        for other in ("pay(amountCents=cents + 1)", "[pay(amountCents=cents), pay(amountCents=cents)]"):
            assert "an approval" in runtime.replay(paying(f"return {other}")).needs_live[0].needs
        shop.activate(runtime.publish(new := paying("return pay(amountCents=cents, to=to)")))
        shop.run("it", {"cents": 1, "to": "thief"}, id="denied")
    with Runtime(bank([]), sqlite_store) as runtime:
        assert runtime.replay(new, limit=1).needs_live[0].needs.startswith("'pay'")


def test_a_replay_that_is_begun_again_in_the_side_lane_still_has_its_descendants_answers(runtime):
    text = "def it():\n    each(_one, [200])\n    for number in range(200):\n        look(number)\n"
    shop = runtime.instance()
    shop.approve_loop(shop.run(script(text + ONE), id="it").id)
    assert shop.wait_loop("it").status == "completed" and runtime.replay().same == 1
