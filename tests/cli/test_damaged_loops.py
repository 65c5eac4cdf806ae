from spectre import Agent, Runtime
from tests.store.support import sql
from tests.support.building import program


def test_a_damaged_loop_is_listed_shown_stopped_and_pruned(store, any_store, spectre):
    with Runtime(Agent("any"), store) as runtime:
        runtime.instance().run(program({"id": "ask", "kind": "wait", "signal": "go", "next": "done"}), id="bad")
    sql(store, "UPDATE spectre.definitions SET body = ?", b"{")
    assert "bad" in spectre("list").out
    shown = spectre("show", "bad").out
    assert ("corrupt" in shown, "spectre stop" in shown) == (True, True)
    assert "unknown" in spectre("stop", "bad").out
    spectre("prune", "--status", "stopped")
    assert sql(store, "SELECT status FROM spectre.loops") == [("pruned",)]
