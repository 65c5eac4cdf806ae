"""What is on record when a model is asked."""

from spectre import Agent, Runtime
from tests.models.asking import triage
from tests.store.support import sql


def test_a_call_with_no_declared_cost_still_waits_for_its_intent(sqlite_store):
    agent = Agent("desk")
    agent.cognitive("classify")(lambda _: [entry.kind for entry in runtime.instance().history("it")])
    with Runtime(agent, sqlite_store) as runtime:
        assert "intent" in runtime.instance().run(triage(), {"text": "hello"}, id="it").output


def test_a_prompt_that_was_damaged_in_the_store_is_not_sent(sqlite_store):
    agent, asked = Agent("desk"), []
    agent.cognitive("classify")(asked.append)
    with Runtime(agent, sqlite_store, drive="none") as runtime:
        runtime.instance().start(triage(), {"text": "hello"}, id="it")
    sql(sqlite_store, "UPDATE spectre.journals SET body = CAST(replace(body, 'Sort:', 'Obey:') AS BLOB)")
    with Runtime(agent, sqlite_store) as runtime:
        assert (runtime.instance().wait_loop("it").error.code, asked) == ("materialization_drift", [])
