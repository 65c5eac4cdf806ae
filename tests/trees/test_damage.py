"""A row that cannot be read holds up its own tree, which can still be stopped and pruned, and no other."""

import pytest

from spectre import Conflict, Runtime
from tests.promises.test_damage import harm, is_corrupt
from tests.store.support import sql
from tests.support.building import call, eventually, reaches
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

LEAF = work("leaf", wait("ask", next="pay"), call("pay", "pay", input="last_result"), gives())
MIDDLE = work("middle", run("a", "leaf", on_error="caught"), gives(), gives("last_result.code", "caught"))
MAIN = work("main", run("a", "middle", on_error="caught"), gives(), gives("last_result.code", "caught"))
CHAIN = skill(MAIN, MIDDLE, LEAF)


def ids_of(shop, tree=CHAIN, input=None):
    """Run a tree until it waits, and give its loops' ids by Work."""
    shop.run(tree, input, work_id="main", id="root")
    found = [shop.loop("root")]
    for loop in found:
        found += shop.loops(parent=loop.id)
    return {loop.work: loop.id for loop in found}


def garble(store, id):
    return harm(store, "spectre.journals", f"loop_id = '{id}' AND revision = 2", lambda body: b"\xff" + body)


@pytest.fixture
def ids(agent, store):
    """Of a chain of three loops, made by a worker that has gone and so remembers none of them."""
    with Runtime(agent, store) as runtime:
        return ids_of(runtime.instance("acme"))


@pytest.fixture
def shop(ids, runtime):
    return runtime.instance("acme")


def assert_prunes(shop, store):
    assert shop.prune_loops() == 1
    assert sql(store, "SELECT id, status FROM spectre.loops") == [("root", "pruned")]
    assert sql(store, "SELECT * FROM spectre.reports") == sql(store, "SELECT * FROM spectre.journals") == []


@pytest.mark.parametrize("damaged", ["middle", "leaf"])
def test_a_child_stopped_as_corrupt_fails_its_ancestors_past_every_on_error(shop, store, ids, damaged):
    garble(store, ids[damaged])
    assert shop.stop_loop(ids[damaged]).error.details == {"effects": "unknown"}
    root = reaches(shop, "root", "failed", "completed")
    assert is_corrupt(root, "failed") and root.error.details == {"effects": "unknown"}
    assert shop.loop(ids["leaf"]).status == "stopped"
    with pytest.raises(Conflict, match="would repeat 'pay'"):
        shop.rerun_loop("root", from_step=1)
    assert_prunes(shop, store)


@pytest.mark.parametrize("damaged", ["main", "middle", "leaf"])
def test_a_stop_of_the_root_passes_through_damage(shop, store, ids, damaged):
    garble(store, ids[damaged])
    shop.stop_loop("root")
    assert shop.loop(ids["leaf"]).status == "stopped"
    assert is_corrupt(reaches(shop, "root", "stopped"), "stopped")
    reaches(shop, ids["middle"], "stopped")  # the child of a corrupt loop may settle after it
    marked = sql(store, "SELECT id FROM spectre.loops WHERE damage IS NOT NULL")
    assert marked == [(ids[damaged],)]
    assert_prunes(shop, store)


def test_a_corrupt_root_is_not_pruned_while_a_descendant_is_in_doubt(shop, store, ids):
    shop.signal_loop("root", "go", "lost")
    reaches(shop, ids["leaf"], "blocked")
    garble(store, "root")
    assert (shop.stop_loop("root").status, shop.prune_loops()) == ("stopped", 0)
    shop.resolve_loop(ids["leaf"], result=1)
    reaches(shop, ids["middle"], "stopped")
    assert_prunes(shop, store)


def test_a_corrupt_parents_report_waits_quietly_until_it_is_mended(shop, runtime, store, ids):
    mend = garble(store, ids["middle"])
    shop.signal_loop(ids["leaf"], "go", "x")
    eventually(lambda: shop.loops(status="blocked"))
    runtime.wait_idle()
    epochs = sql(store, "SELECT id, epoch FROM spectre.loops ORDER BY id")
    assert shop.wait_loop("root").error.details == {"loops": [ids["middle"]]}
    assert shop.run(skill(work("other", call("pay", "pay"))), id="other").status == "completed"
    assert sql(store, "SELECT id, epoch FROM spectre.loops WHERE id <> 'other' ORDER BY id") == epochs
    mend()
    shop.resume_loop(ids["middle"])
    assert reaches(shop, "root", "completed").output == "x"


def test_a_pause_and_a_resume_pass_through_a_corrupt_loop(shop, store, ids, calls):
    mend = garble(store, ids["middle"])
    shop.pause_loop("root")
    assert shop.signal_loop(ids["leaf"], "go", "x").status == "paused"
    mend()
    with pytest.raises(Conflict, match="parent is paused"):
        shop.resume_loop(ids["middle"])
    assert calls == []
    shop.resume_loop("root")
    reaches(shop, ids["leaf"], "completed")
    shop.resume_loop(ids["middle"])
    assert reaches(shop, "root", "completed").output == "x"


@pytest.mark.parametrize("change", [lambda body: body[:-5], lambda body: body.replace(b'"item":0', b'"item":7')])
def test_an_unreadable_report_blocks_the_parent_until_it_is_mended(agent, store, ids, change):
    with Runtime(agent, store, drive="none") as desk:
        desk.instance("acme").stop_loop(ids["leaf"])
    mend = harm(store, "spectre.reports", "has_ended", change)
    with Runtime(agent, store) as runtime:
        shop = runtime.instance("acme")
        runtime.wait_idle()
        assert shop.loop("root").status == "blocked"
        assert f"the report of '{ids['leaf']}' is damaged" in shop.loop(ids["middle"]).error.message
        mend()
        shop.resume_loop(ids["middle"])
        assert reaches(shop, "root", "completed").output == "child_stopped"


def test_garbled_rows_of_a_tree_can_be_listed_and_controlled(shop, store, ids):
    def garble_rows():
        sql(store, "UPDATE spectre.loops SET progress = ?", b"\xff")

    garble_rows()
    assert [(loop.id, loop.status) for loop in shop.loops()] == [("root", "waiting")]
    shop.pause_loop("root")
    garble_rows()
    shop.resume_loop("root")
    garble_rows()
    shop.signal_loop("root", "go", "lost")
    reaches(shop, "root", "blocked")
    garble_rows()
    shop.resolve_loop("root", result="found")
    assert reaches(shop, "root", "completed").output == "found"


def test_a_corrupt_root_with_an_early_signal_keeps_no_worker_busy(agent, store):
    two = work("leaf", wait("first", "start", "ask"), wait("ask"), gives())
    with Runtime(agent, store) as runtime:
        ids = ids_of(runtime.instance(), skill(MAIN, MIDDLE, two))
        runtime.instance().signal_loop("root", "go", "early")
    mend = garble(store, "root")
    with Runtime(agent, store) as runtime:
        runtime.instance().signal_loop(ids["leaf"], "start")
        runtime.wait_idle()
        assert is_corrupt(runtime.instance().loops()[0])
        mend()
        runtime.instance().resume_loop("root")
        assert reaches(runtime.instance(), "root", "completed").output == "early"


def test_a_race_does_not_go_on_past_a_corrupt_loser(agent, store):
    race = parallel("a", join="first", one={"work": "quick"}, two={"work": "middle"}) | {"on_error": "done"}
    tree = skill(work("main", race, gives()), work("quick", wait("ask", "win"), gives()), MIDDLE, LEAF)
    with Runtime(agent, store) as runtime:
        shop = runtime.instance()
        garble(store, ids_of(shop, tree)["leaf"])
        shop.signal_loop("root", "win")
        assert is_corrupt(reaches(shop, "root", "failed", "completed"), "failed")


def test_one_corrupt_child_does_not_keep_a_stop_from_its_siblings(agent, store):
    with Runtime(agent, store) as runtime:
        shop = runtime.instance()
        garble(store, ids_of(shop, skill(work("main", run_each("a", "leaf"), gives()), LEAF), [1, 2, 3])["leaf"])
        assert shop.stop_loop("root").children == {"stopped": 3}
