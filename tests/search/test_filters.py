"""Labels, and the filters of a list."""

from datetime import UTC, datetime, timedelta, timezone
from random import Random

import pytest

from spectre import Authority, Invalid, Program, Runtime
from spectre.store import search
from tests.store.support import sql
from tests.support.building import call, program
from tests.trees.building import gives, run_each, skill, wait, work

PAY = call("pay", "pay", input="input.what")
ORDER = program(PAY, labels={"customer": "input.customer?", "size": "= len(input.what)"})


def ids(lister, **filters):
    return [loop.id for loop in lister.loops(**filters)]


def test_a_loop_has_its_programs_labels_and_the_hosts_win(shop):
    assert shop.run(ORDER, {"what": "tea", "customer": "山田\u3000様"}).labels == {
        "customer": "山田\u3000様",
        "size": "3",
    }
    assert shop.start(ORDER, {"what": "tea"}).labels == {"size": "3"}
    view = shop.start(ORDER, {"what": "tea", "customer": []}, id="a", labels={"customer": 'O"Neil\\%', "app": "web"})
    assert view.labels == shop.loop("a").labels == {"customer": 'O"Neil\\%', "size": "3", "app": "web"}
    assert [loop.labels for loop in shop.loops(labels={"customer": 'O"Neil\\%'})] == [view.labels]
    assert shop.start(ORDER, view.input, id="a", labels={"customer": "other"}).labels == view.labels
    assert "labels" not in shop.run(program(PAY), {"what": 1}).to_data()


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (["a"], "wrong_type"),
        ({"a": 1}, "wrong_type"),
        ({"a=b": "c"}, "invalid_label"),
        ({"n" * 51: "c"}, "invalid_label"),
        ({"a": ""}, "invalid_label"),
        ({"a": "x" * 201}, "invalid_label"),
        ({"a": "two\nlines"}, "invalid_label"),
        ({"a": "\ud800"}, "invalid_label"),
        ({f"n{number}": "x" for number in range(17)}, "too_many_labels"),
        ({"schedule": "nightly"}, "reserved_label"),
    ],
)
def test_bad_labels_start_nothing(agent, labels, code):
    with Runtime(agent, ":memory:") as runtime:
        with pytest.raises(Invalid) as refusal:
            runtime.instance().start(program(PAY), labels=labels)
        assert (refusal.value.code, runtime.loops()) == (code, [])


def test_the_longest_names_and_labels_fit_the_indexes(runtime):
    rng = Random(0)
    instance, id, name, text = (
        "".join(chr(0x20000 + rng.randrange(40_000)) for _ in range(n)) for n in (200, 200, 50, 200)
    )
    runtime.instance(instance).start(program(PAY), id=id, labels={name: text})
    assert ids(runtime, labels={name: text}, id_prefix=id) == [id]


@pytest.mark.parametrize(
    ("label", "code"),
    [
        ("input.absent", "path_missing"),
        ("input.many", "wrong_type"),
        ("= 'x' * len(input.many) * 100", "invalid_label"),
        ("= 1 // (len(input.many) - 3)", "formula_failed"),
        ("= str(len('x' * 10 ** (4 * len(input.many))))", "too_costly"),
    ],
)
def test_a_label_that_cannot_be_computed_refuses_the_start(agent, label, code):
    with Runtime(agent, ":memory:") as runtime:
        with pytest.raises(Invalid, match=r"labels\.a") as refusal:
            runtime.instance().start(program(PAY, labels={"a": label}), {"many": [1, 2, 3]})
        assert (refusal.value.code, runtime.loops()) == (code, [])


@pytest.mark.parametrize(
    ("labels", "code", "path"),
    [
        ({"a": "input.custmer"}, "path_missing", "labels.a"),
        ({"a": "input.lines"}, "wrong_type", "labels.a"),
        ({"a": "= len(input.lines) > 1"}, "wrong_type", "labels.a"),
        ({"a": "state.customer"}, "invalid_expression", "labels.a"),
        ({"a": {"fixed": "x" * 201}}, "invalid_label", "labels.a"),
        ({"schedule": "input.customer"}, "reserved_label", "labels.schedule"),
    ],
)
def test_the_check_finds_a_label_that_must_fail(agent, labels, code, path):
    fields = {"customer": {"type": "string"}, "lines": {"type": "array"}}
    input = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    data = work("w", gives(), input=input)
    assert [(each.code, each.path) for each in agent.check(data | {"labels": labels}).problems] == [(code, path)]


def test_labels_are_part_of_the_program_and_under_the_authority(agent):
    assert Program.from_data(ORDER.to_data()).digest == ORDER.digest != program(PAY).digest
    assert program(PAY, labels={}).digest == program(PAY).digest
    assert [each.path for each in agent.check(ORDER, authority=Authority(formulas=False)).problems] == ["labels.size"]


def test_any_mix_of_filters_gives_what_a_plain_scan_would(runtime, clock, monkeypatch):
    monkeypatch.setattr(search, "_SHORTEST_STRETCH", 2)
    rng = Random(1)
    for number in range(45):
        labels = {name: rng.choice("xy") for name in "ab" if rng.random() < 0.7}
        id, what = f"{rng.choice(['a%', 'a_', 'ab', 'é'])}{number}", rng.choice(["tea", "declined", "lost"])
        runtime.instance(rng.choice("pqrst")).run(program(PAY), {"what": what}, id=id, labels=labels)
        clock.advance(seconds=rng.choice([0, 1]))
    everything, found = runtime.loops(), 0
    tests = {
        "labels": (lambda loop, x: x.items() <= loop.labels.items(), [{"a": "x"}, {"a": "y", "b": "x"}, {"c": "x"}]),
        "id_prefix": (lambda loop, x: loop.id.startswith(x), ["a", "a%", "a_", "é", "A", ""]),
        "error_code": (lambda loop, x: loop.error and loop.error.code == x, ["declined", "outcome_unknown"]),
        "status": (lambda loop, x: loop.status in x, [["failed"], ["blocked"], ["completed", "blocked"], []]),
        "created_after": (lambda loop, x: loop.created_at >= x, [loop.created_at for loop in everything[:20]]),
        "created_before": (lambda loop, x: loop.created_at < x, [loop.created_at for loop in everything[25:]]),
    }
    for _ in range(40):
        filters = {name: rng.choice(tests[name][1]) for name in rng.sample(sorted(tests), rng.randint(1, 3))}
        instance, newest_first = rng.choice([None, None, "p"]), rng.random() < 0.5
        expected = [
            loop
            for loop in everything[:: -1 if newest_first else 1]
            if instance in (None, loop.instance) and all(tests[name][0](loop, x) for name, x in filters.items())
        ]
        lister, listed = runtime.instance(instance) if instance else runtime, []
        while page := lister.loops(**filters, limit=4, after=listed[-1] if listed else None, newest_first=newest_first):
            listed += page
        assert listed == expected, filters
        found += len(listed)
    assert found > 150


def test_times_may_be_in_any_zone_and_bad_filters_are_named(shop):
    began = shop.start(program(PAY), id="a").created_at.astimezone(timezone(timedelta(hours=9)))
    assert ids(shop, created_after=began) == ids(shop, created_after=began.astimezone().replace(tzinfo=None)) == ["a"]
    assert ids(shop, created_before=began) == ids(shop, created_after=datetime.max.replace(tzinfo=UTC)) == []
    for name, bad in [("created_after", "2026-01-01"), ("id_prefix", 1), ("error_code", ""), ("labels", "a=b")]:
        with pytest.raises(Invalid, match=name):
            shop.loops(**{name: bad})


def test_a_script_that_is_run_once_can_be_labelled(shop):
    shop.start_script("def main(): return 1", id="once", labels={"customer": "42"})
    assert [loop.id for loop in shop.loops(labels={"customer": "42"})] == ["once"]


def test_an_error_code_follows_its_loop(shop):
    shop.run(program(PAY), {"what": "lost"}, id="a")
    assert ids(shop, error_code="outcome_unknown") == ["a"]
    shop.resolve_loop("a", error="refused")
    shop.wait_loop("a")
    assert (ids(shop, error_code="outcome_unknown"), ids(shop, error_code="refused")) == ([], ["a"])


def test_children_have_their_parents_labels_and_their_own(shop):
    leaf = work("leaf", call("pay", "pay", "ask", input="input"), wait("ask"), gives(), labels={"item": "input"})
    tree = skill(work("main", run_each("a", "leaf"), gives()), leaf)
    for id in ("one", "two"):
        shop.run(tree, ["lost", "tea"], work_id="main", id=id, labels={"customer": id})
    lost, tea = shop.loops(parent="one")
    assert tea.labels == {"customer": "one", "item": "tea"}
    assert ids(shop, labels={"customer": "one"}) == ids(shop, id_prefix="one") == ["one"]
    assert ids(shop, labels={"item": "tea"}) == [] and ids(shop, labels={"item": "tea"}, parent="one") == [tea.id]
    assert ids(shop, labels={"customer": "one"}, awaiting_signal=True) == [tea.id]
    assert ids(shop, id_prefix="one", status="blocked", error_code="outcome_unknown") == [lost.id]
    assert ids(shop, error_code="child_blocked") == ["one", "two"]


def test_labels_go_with_reruns_and_checkpoints_and_are_pruned(shop, store):
    shop.run(ORDER, {"what": "declined"}, id="a", labels={"app": "web"})
    shop.wait_loop(shop.rerun_loop("a", new_id="b").id)
    wanted = {"labels": {"app": "web", "size": "8"}, "error_code": "declined"}
    with Runtime(None, ":memory:") as other:
        restored = other.restore(shop.checkpoint())
        assert restored.loops(**wanted) == shop.loops(**wanted) and ids(restored, **wanted) == ["a", "b"]
    shop.prune_loops()
    assert sql(store, "SELECT * FROM spectre.labels") == []
    assert sql(store, "SELECT labels, error_code FROM spectre.loops") == [(None, None)] * 2
