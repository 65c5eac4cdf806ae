"""A child's prompts come from its own input, and from the context that the host gave the root."""

import json

import pytest

from spectre import Invalid, Materialization
from tests.store.support import sql
from tests.trees.building import gives, run, run_each, skill, wait, work

CONTEXT = {"customer": {"tier": "gold", "card": "4242-unused"}}
PROMPTS = {
    "sort": {
        "template": "{{input.text}} for {{customer.tier}}",
        "placeholders": ["input.text", "customer.tier"],
        "token_cap": 20,
    }
}
ASK = work(
    "ask", {"id": "ask", "kind": "infer", "operation_ref": "echo", "prompt_ref": "sort", "next": "done"}, gives()
)
MIDDLE = work("middle", run("a", "back/ask"), gives())


@pytest.fixture(autouse=True)
def mounted(agent, runtime, shop):
    @agent.cognitive("echo")
    def echo(request):
        return request.plan.text

    route = {"id": "any", "fallback": True, "work": "main", "input": "input.meta.items"}
    main = work("main", wait("w", next="a"), run_each("a", "middle"), gives())
    front = skill(main, MIDDLE, id="front", routes=[route])
    shop.activate(runtime.publish(front, skill(ASK, id="back", prompts=PROMPTS)))


def finish(shop, id):
    shop.signal_loop(id, "go")
    return shop.wait_loop(id)


def test_a_grandchild_of_another_skill_gets_the_context_and_so_does_a_rerun(shop, store):
    shop.run("front/main", [{"text": "a"}, {"text": "b"}], id="root", context=CONTEXT)
    assert finish(shop, "root").output == ["a for gold", "b for gold"]
    assert shop.wait_loop(shop.rerun_loop("root", from_step=2).id).output == ["a for gold", "b for gold"]
    assert not any(b"4242-unused" in bytes(body) for (body,) in sql(store, "SELECT body FROM spectre.journals"))


@pytest.mark.parametrize(
    ("context", "code"), [({}, "invalid_placeholder"), ({"customer.tier": "x" * 100}, "token_cap_exceeded")]
)
def test_a_context_that_no_descendant_could_use_refuses_the_start(shop, context, code):
    with pytest.raises(Invalid, match="back/sort") as refusal:
        shop.start("front/main", [], context=context)
    assert (refusal.value.code, shop.loops()) == (code, [])


def test_a_childs_input_that_its_prompt_cannot_use_fails_its_step(shop):
    shop.run("front/main", [{"text": "a"}, {}], id="root", context=CONTEXT)
    assert finish(shop, "root").error.code == "invalid_input"


def test_the_kept_context_is_sealed_and_stays_out_of_projections_and_receipts(shop):
    sealed = shop.materialize("hello", meta={"items": [{"text": "a"}]}, context=CONTEXT)
    assert sealed.context == {"customer.tier": "gold"}
    assert "gold" not in json.dumps([sealed.projection, sealed.receipts])
    with pytest.raises(Invalid, match="context_digest"):
        Materialization.from_data(sealed.to_data() | {"context": {"customer.tier": "platinum"}})
    shop.start_execution(Materialization.from_data(sealed.to_data()), id="root")
    assert finish(shop, "root").output == ["a for gold"]
