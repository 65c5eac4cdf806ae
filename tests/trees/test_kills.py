"""Trees whose worker is killed at an awkward moment, and recovered by another."""

import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from spectre import Runtime, digest, rehearse
from tests.support.building import call, eventually, reaches
from tests.support.forks import Forked
from tests.trees.building import gives, parallel, run, skill, wait, work
from tests.trees.doomed import make_agent


class Trial:
    def __init__(self, store, ledger, clock):
        self.store, self.ledger, self.clock = store, ledger, clock
        ledger.touch()

    @contextmanager
    def doomed(self, *moment):
        """An Instance that another process drives, until that is killed at the end of the block."""
        with (
            Runtime(make_agent(self.ledger), self.store, drive="none") as desk,
            Forked("tests.trees.doomed", self.store, self.ledger, *moment) as self.worker,
        ):
            yield desk.instance()

    def wait_for_its_death(self):
        assert self.worker.wait(60) == -signal.SIGKILL

    @contextmanager
    def recovering(self, **options):
        self.clock.advance(minutes=1)  # past the dead worker's lease
        with Runtime(make_agent(self.ledger), self.store, clock=self.clock, **options) as runtime:
            yield runtime.instance()

    def lines(self):
        return self.ledger.read_text().splitlines()

    def runs(self):
        return Counter(line.split()[0] for line in self.lines())


@pytest.fixture
def trial(store, tmp_path, clock):
    return Trial(store, tmp_path / "ledger", clock)


def does(operation, word, next="done"):
    return call(word, operation, next, input={"fixed": word})


def below(shop, id="root"):
    return [each for child in shop.loops(parent=id) for each in (child, *below(shop, child.id))]


def intents(shop):
    return Counter(loop.id for loop in below(shop) for entry in shop.history(loop.id) if entry.kind == "intent")


def test_a_stop_that_is_cut_short_is_finished_by_the_next_worker(trial):
    tree = skill(
        work("main", parallel("a", **{name: {"work": name} for name in ("busy", "middle", "starter")}), gives()),
        work("busy", does("pay", "hangs", "more"), does("pay", "more")),
        work("middle", run("a", "ask")),
        work("ask", wait("ask", next="more"), does("pay", "more")),
        work("starter", run("a", "late")),
        work("late", does("pay", "more")),
    )
    with trial.doomed("stop") as shop:
        shop.start(tree, work_id="main", id="root")
        eventually(lambda: len(trial.lines()) == 2 and shop.loops(awaiting_signal=True))
        before = intents(shop)
        print("stop", file=trial.worker.stdin)
        trial.wait_for_its_death()
        assert shop.loop("root").stopping
    with trial.recovering() as shop:
        reaches(shop, "root", "blocked")  # the payment in flight has not settled
        assert {loop.work: loop.status for loop in below(shop)} == {
            "busy": "blocked",
            **dict.fromkeys(["middle", "ask", "starter"], "stopped"),
        }
        shop.resolve_loop("root", result="paid")
        assert shop.wait_loop("root").status == "stopped"
        assert (intents(shop), trial.runs()) == (before, {"hangs": 1, "starting": 1})


def test_recovery_finds_the_same_child_and_each_pass_and_rerun_has_its_own(trial):
    twice = {"id": "twice", "kind": "repeat", "body": "a", "next": "no", "max_iterations": 2}
    main = work("main", twice, run("a", "pay", "twice"), {"id": "no", "kind": "fail", "reason": "no"})
    with trial.doomed("spawn") as shop:
        shop.start(skill(main, work("pay", does("pay", "paid"))), work_id="main", id="root")
        trial.wait_for_its_death()
        (first,) = below(shop)
    with trial.recovering() as shop:
        assert (shop.wait_loop("root").children, below(shop)[0].id) == ({"completed": 2}, first.id)
        again = shop.wait_loop(shop.rerun_loop("root", from_step=1, repeat_effects=True).id)
        assert len({loop.id for loop in below(shop) + below(shop, again.id)}) == 4
    assert len(trial.lines()) == len(set(trial.lines())) == 4


@pytest.mark.parametrize("concurrency", [1, 2])
def test_parents_that_wait_for_children_leave_them_the_slots(trial, concurrency):
    tree = skill(work("main", run("a", "put"), gives()), work("put", does("put", "hangs"), gives()))
    with trial.doomed() as shop:
        ids = [shop.start(tree, work_id="main").id for _ in range(2)]
        eventually(lambda: len(trial.lines()) == 2)
    with trial.recovering(concurrency=concurrency) as shop:
        assert [shop.wait_loop(id).output for id in ids] == ["hangs"] * 2
    assert (len(trial.lines()), len(set(trial.lines()))) == (4, 2)


@pytest.mark.parametrize("kind", ["operation", "work"])
def test_a_race_keeps_its_winner_and_its_losers_see_that_they_are_cancelled(trial, kind):
    """`gives_up` ends only once `ctx.cancelled` is true."""
    branches = {word: {kind: "pay", "input": {"fixed": word}} for word in ("hangs", "gives_up", "wins")}
    race = parallel("a", "next", "first", **branches) | {"save_as": "race"}
    main = work("main", race, does("pay", "next"), gives("state.race"))
    tree = skill(main, work("pay", call("pay", "pay", input="input"), gives()))

    def results(shop):
        return {entry.value for loop in (shop.loop("root"), *below(shop)) for entry in shop.history(loop.id)}

    with trial.doomed() as shop:
        shop.start(tree, work_id="main", id="root")
        eventually(lambda: {"wins", "gives_up"} <= results(shop))
    with trial.recovering() as shop:
        assert reaches(shop, "root", "blocked") and not trial.runs()["next"]
        shop.resolve_loop("root", result="hangs")
        view, recordings = shop.wait_loop("root"), shop.recordings("root")
    assert view.output == {"name": "wins", "value": "wins"}
    assert rehearse(tree, {}, recordings, work_id="main").outcome_digest == digest(view.output)
    with Runtime(make_agent(trial.ledger), trial.store, drive="none") as runtime:
        assert runtime.replay(tree).same == 1
    assert trial.runs() == dict.fromkeys([*branches, "next"], 1)


def test_branches_of_unequal_length_join_once(trial):
    tree = skill(
        work("main", parallel("a", "joined", short={"work": "short"}, long={"work": "long"}), does("pay", "joined")),
        work("short", does("pay", "only")),
        work("long", does("pay", "first", "hangs"), does("put", "hangs", "third"), does("pay", "third")),
    )
    with trial.doomed() as shop:
        shop.start(tree, work_id="main", id="root")
        eventually(lambda: trial.runs()["hangs"] and shop.loop("root").children.get("completed"))
    with trial.recovering() as shop:
        assert shop.wait_loop("root").children == {"completed": 2}
        assert [entry.kind for entry in shop.history("root")].count("child_completed") == 2
    assert trial.runs() == {"only": 1, "first": 1, "hangs": 2, "third": 1, "joined": 1}
