"""Evidence holds digests. Content stays in state, history and checkpoints, and credentials are nowhere."""

import json
import logging
import traceback

import pytest

from spectre import Profile, Runtime, SpectreError, rehearse
from tests.models.server import ModelServer, Raw, Says, closed_port
from tests.skills.desk import active, finished, new_agent, skill, work
from tests.support.building import call


def test_planted_markers_stay_out_of_evidence_and_logs(store, caplog, capfd):
    caplog.set_level(logging.INFO)
    nodes = [
        call("ask", "model", "crash", "infer", prompt_ref="sort", input="input.params", save_as="answer"),
        call("crash", "crash", input="state.answer"),
    ]
    template = "CONTENT-template {{input.text}} {{tier}}"
    prompt = {"template": template, "placeholders": ["input.text", "tier"], "provenance": {"by": "CONTENT-author"}}
    routes = [{"id": "r", "match": "about {topic}", "work": "w"}]
    document = skill(programs=[work("w", *nodes)], prompts={"sort": prompt}, routes=routes)
    with ModelServer() as server:
        server.script = [Raw(500, '{"error": "CONTENT-echo CREDENTIAL-key"}'), Says("CONTENT-answer")]
        profile = Profile("local", "tiny", privacy="local_only", base_url=server.url, api_key="CREDENTIAL-key")
        agent = new_agent(profiles=[profile])
        agent.cognitive("model")

        @agent.operation(side_effect="none")
        def crash(answer):
            raise ValueError(f"CONTENT-exception {answer}")

        with active(document, agent=agent, store=store) as acme:
            sealed = acme.materialize(
                "about CONTENT-input", meta={"a": "CONTENT-meta"}, context={"tier": "CONTENT-tier"}
            )
            view = finished(acme, sealed)
            history, recordings, checkpoint = acme.history(view.id), acme.recordings(view.id), acme.checkpoint()
    report = rehearse(sealed, sealed.input, recordings, agent=agent)
    receipts = [entry.receipt for entry in history if entry.receipt]
    assert (report.status, len(receipts)) == ("failed", 2) and "CONTENT-exception" in view.error.message
    assert "CONTENT-template about CONTENT-input CONTENT-tier" in json.dumps(server.requests[0].body)
    evidence = repr([sealed.projection, sealed.receipts, receipts, report.to_data(), caplog.text, capfd.readouterr()])
    assert "CONTENT" not in evidence
    assert "CREDENTIAL" not in repr([evidence, view, history, recordings, checkpoint, sealed.to_data(), profile])


def test_a_refused_message_or_prompt_is_not_quoted():
    routes = [{"id": name, "prefix": "both", "work": "triage"} for name in "ab"]
    with active(skill(routes=[*routes, {"id": "c", "prefix": "one", "work": "triage"}])) as acme:
        for text, tier in [("CONTENT", 1), ("both CONTENT", 1), ("one", ["CONTENT"]), ("one", "CONTENT" * 9_999)]:
            with pytest.raises(SpectreError) as refusal:
                acme.materialize(text, context={"tier": tier})
            assert "CONTENT" not in repr(refusal.value.to_data())


def test_a_working_stores_password_is_shown_nowhere(postgres_store, caplog):
    caplog.set_level(logging.DEBUG)
    with Runtime(new_agent(), postgres_store.replace("@", ":CREDENTIAL@")) as runtime:
        acme = runtime.instance()
        view = acme.run(skill(), {"order_id": "1"}, work_id="refund")
        assert view.status == "completed"
        assert "CREDENTIAL" not in repr([runtime, acme, view, acme.checkpoint(), caplog.text])


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:CREDENTIAL@127.0.0.1:{port}/db",
        "postgresql://user@127.0.0.1:{port}/db?password=CREDENTIAL",
        "postgresql://user:CREDENTIAL%zz@127.0.0.1:{port}/db",
        "postgresql://user:CREDENTIAL@127.0.0.1:{port}/db?nonsense",
        "mysql://user:CREDENTIAL@127.0.0.1:{port}/db",
    ],
)
def test_a_failing_stores_password_is_shown_nowhere(url, caplog):
    with (
        closed_port() as port,
        pytest.raises(SpectreError) as refusal,
        Runtime(new_agent(), url.format(port=port)) as runtime,
    ):
        runtime.candidates()
    assert "CREDENTIAL" not in "".join(traceback.format_exception(refusal.value)) + caplog.text
