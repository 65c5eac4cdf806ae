"""The model here is scripted: it gives fixed answers in turn, and records what it was sent."""

import json

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from examples.authoring import author
from spectre import Program

PAY = {"kind": "step", "operation": "refund", "input": {"order_id": "state.order.id", "amount": "state.order.total"}}
NODES = {
    "find": {"kind": "step", "operation": "find_order", "input": "input.order_id", "save_as": "order", "next": "lost"},
    "lost": {"kind": "switch", "value": "state.order.status", "cases": {"lost": "pay"}, "default": "no"},
    "pay": PAY | {"next": "done"},
    "done": {"kind": "complete", "output": "last_result"},
    "no": {"kind": "fail", "reason": "not_lost"},
}
GOOD = {"id": "refund_lost", "version": 1, "entry": "find", "budget": {"steps": 3, "attempts": 3}, "nodes": NODES}
MISSPELT = json.dumps(GOOD).replace("order.total", "order.totl")
PAYS_TWICE = json.dumps(GOOD | {"nodes": NODES | {"pay": PAY | {"next": "again"}, "again": NODES["pay"]}})


@pytest.fixture
def script(monkeypatch):
    def install(*answers):
        requests = []

        def answer(messages, info):
            requests.append((info.instructions, str(messages[-1].parts[-1].content)))
            return ModelResponse(parts=[TextPart(answers[min(len(requests), len(answers)) - 1])])

        write_program = author.write_program
        monkeypatch.setattr(author, "write_program", lambda name, task: write_program(FunctionModel(answer), task))
        return requests

    return install


def test_a_scripted_model_is_sent_the_schema_and_each_round_of_problems(script, tmp_path, capsys):
    requests = script(MISSPELT, PAYS_TWICE, f"```json\n{json.dumps(GOOD)}\n```")
    author.main(["scripted", "--out", str(tmp_path / "proposal.json")])
    (instructions, task), (_, first), (_, second) = requests
    assert json.dumps(author.agent.schema()) in instructions and task == author.TASK
    assert "did you mean 'total'?" in first and "too_many_calls" in second
    assert Program.load(tmp_path / "proposal.json").digest == Program.from_data(GOOD).digest
    assert '"refund": 1' in capsys.readouterr().out


def test_nothing_is_written_when_the_scripted_model_never_mends_it(script, tmp_path):
    requests = script(PAYS_TWICE)
    with pytest.raises(SystemExit, match="no Program was written"):
        author.main(["scripted", "--out", str(tmp_path / "proposal.json")])
    assert len(requests) == author.REPAIRS + 1 and not list(tmp_path.iterdir())
