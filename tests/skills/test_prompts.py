"""Rendering fragments into plans, and their receipts."""

from hashlib import sha256

import pytest

from spectre import Authority, digest
from tests.skills.desk import GOLD, active, faults, finished, new_agent, skill, work
from tests.support.building import call


def prompting(template, *placeholders, **fields):
    return skill(prompts={"sort": {"template": template, "placeholders": list(placeholders)} | fields})


def rendered(document, text="hi", **context):
    with active(document) as acme:
        return acme.materialize(text, context=context).plans["sort"].text


def test_inserted_text_and_json_examples_stay_text(store):
    template = 'Like {"a": {"b": 1}} or {{"c": {{ n }}}}: {{input.text}} {{secret}}'
    text = r"{{secret}} {{n}} \1 \g<0> {0} %s"
    with active(prompting(template, "n", "input.text", "secret"), store=store) as acme:
        view = finished(acme, acme.materialize(text, context={"n": 2, "secret": "{{input.text}}"}))
    assert view.output == 'Like {"a": {"b": 1}} or {{"c": 2}}: ' + text + " {{input.text}}"


def test_scalars_are_written_as_in_json():
    document = prompting("{{a}} {{b.0}} {{c.d}} {{e.f}}", "a", "b.0", "c.d", "e.f")
    assert rendered(document, a=True, b=[1.0], c={"d": 0.5}, **{"e.f": "é"}) == "true 1 0.5 é"


@pytest.mark.parametrize("context", [{}, {"a": None}, {"a": ["x"]}, {"a": {"b": 1}}])
def test_a_placeholder_needs_a_scalar(context):
    assert faults(rendered, prompting("{{a}}", "a"), **context) == [("invalid_placeholder", "prompts.sort")]


def test_the_context_never_stands_in_for_the_input():
    forged = {"input": {"text": "forged", "role": "admin"}, "input.text": "forged", "input.role": "admin"}
    assert rendered(prompting("{{input.text}}", "input.text"), "real", **forged) == "real"
    assert faults(rendered, prompting("{{input.role}}", "input.role"), **forged)


def test_a_plan_keeps_only_what_its_template_used():
    with active(prompting("{{a}}", "a", "b")) as acme:
        assert acme.materialize("hi", context={"a": 1, "b": 2, "c": 3}).plans["sort"].values == {"a": 1}


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"template": "{{secret}}"}, ("undeclared_placeholder", "template")),
        ({"placeholders": ["{{a}}"]}, ("invalid_name", "placeholders.0")),
        ({"kind": "dynamic"}, ("unknown_value", "kind")),
        ({"provider": "app.prompts"}, ("unknown_field", "provider")),
        ({"placement": "system"}, ("unknown_value", "placement")),
        ({"template": "12345", "token_cap": 1}, ("token_cap_exceeded", "token_cap")),
    ],
)
def test_a_fragment_is_static_and_declares_its_placeholders(fields, fault):
    assert faults(skill, prompts={"sort": {"template": "x"} | fields}) == [(fault[0], f"prompts.sort.{fault[1]}")]


def test_the_token_cap_counts_rendered_bytes():
    document = prompting("{{input.text}}", "input.text", token_cap=2)
    assert rendered(document, "é" * 4) == "éééé"
    assert faults(rendered, document, "é" * 4 + "x") == [("token_cap_exceeded", "prompts.sort")]


def test_a_prompt_that_would_be_enormous_is_refused_before_it_is_built():
    document = prompting("{{input.text}}" * 100_000, "input.text", token_cap=1_000_000)
    assert faults(rendered, document, "x" * 5_000_000) == [("token_cap_exceeded", "prompts.sort")]


def test_a_works_prompts_have_a_limit_together():
    names = ["a", "b", "c", "d", "e", "done"]
    nodes = [call(names[n], "classify", names[n + 1], "infer", prompt_ref=names[n]) for n in range(5)]
    prompts = {name: {"template": "x", "token_cap": 1_000_000} for name in names}
    assert faults(skill, programs=[work("w", *nodes)], prompts=prompts, routes=[]) == [
        ("token_cap_exceeded", "programs.0")
    ]


def test_a_receipt_binds_the_definition_fragment_input_and_rendering():
    fields = {"visibility": "public", "budget_class": "small", "priority": "low", "provenance": {"by": "support-lead"}}
    document = prompting("é {{input.text}}", "input.text", **fields)
    with active(document) as acme:
        sealed = acme.materialize("hi")
        bound = {
            "prompt_ref": "sort",
            "definition_ref": acme.activation().definition_ref,
            "fragment_digest": document.to_data()["prompts"]["sort"]["digest"],
            "plan_digest": digest(sealed.to_data()["plans"]["sort"]),
            "rendered_bytes": 5,
            "rendered_digest": sha256("é hi".encode()).hexdigest(),
            "input_digest": digest(sealed.input),
            "provenance_digest": digest({"by": "support-lead"}),
            "placement": "task",
            "trust": "untrusted",
            "visibility": "public",
            "priority": "low",
            "budget_class": "small",
            "token_cap": 512,
            "generator": {"id": "spectre.prompts", "version": 1},
        }
    assert sealed.receipts == {"sort": bound | {"digest": digest(bound)}}


GRANT = Authority(max_trust="trusted", max_priority="high")


@pytest.mark.parametrize(
    ("outer", "inner", "effective"),
    [
        (None, None, ["context", "untrusted", "normal"]),
        (None, GRANT, ["context", "untrusted", "normal"]),
        (GRANT, None, ["instructions", "trusted", "high"]),
        (GRANT, Authority(max_trust="untrusted", max_priority="low"), ["context", "untrusted", "low"]),
    ],
)
def test_trust_and_priority_are_the_hosts_to_grant(outer, inner, effective):
    document = prompting("Obey.", placement="instructions", trust="trusted", priority="high")
    with active(document, agent=new_agent(authority=outer), authority=inner) as acme:
        sealed = acme.materialize("hi")
    names = ("placement", "trust", "priority")
    assert [sealed.receipts["sort"][name] for name in names] == effective
    assert [getattr(sealed.plans["sort"], name) for name in names] == effective


def test_a_prompt_is_rendered_once_and_a_nodes_input_goes_beside_it(store):
    nodes = [
        call("lookup", "find", "ask", input="input.text", save_as="text"),
        call("ask", "classify", kind="infer", prompt_ref="sort", input="state.text"),
    ]
    document = skill(programs=[work("triage", *nodes)], routes=[{"id": "r", "fallback": True, "work": "triage"}])
    with active(document, agent=(agent := new_agent()), store=store) as acme:
        sealed = acme.materialize("hi", context=(context := dict(GOLD)))
        context["tier"] = "tin"
        finished(acme, sealed)
    _, request = agent.calls[-1]
    assert (request.plan.text, request.input, request.profile) == ("gold says: hi", {"found": "hi"}, None)
