"""The model here is scripted: it gives fixed answers in turn, and records what it was sent."""

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from examples.authoring import author
from spectre import Runtime, Skill

GOOD = """\
def refund_lost(order_id: str):
    order = find_order(order_id)
    if order.status != "lost":
        raise OperationError("not_lost")
    return refund(order_id=order.id, amount=order.total)
"""
MISSPELT = GOOD.replace("order.total", "order.totl")
PAYS_TWICE = GOOD.replace("    return", "    refund(order_id=order.id, amount=1)\n    return")


@pytest.fixture
def script(monkeypatch):
    def install(*answers):
        requests = []

        def answer(messages, info):
            requests.append((info.instructions, str(messages[-1].parts[-1].content)))
            return ModelResponse(parts=[TextPart(answers[min(len(requests), len(answers)) - 1])])

        write_script = author.write_script
        monkeypatch.setattr(author, "write_script", lambda name, task: write_script(FunctionModel(answer), task))
        return requests

    return install


def test_a_scripted_model_is_sent_the_stubs_and_each_round_of_problems(script, tmp_path, capsys):
    requests = script(MISSPELT, PAYS_TWICE, f"Here it is:\n```python\n{GOOD}```\n")
    author.main(["scripted", "--out", str(tmp_path / "proposal.py")])
    (instructions, task), (_, first), (_, second) = requests
    assert author.agent.stubs().strip() in instructions and task == author.TASK
    assert "did you mean 'total'?" in first and "line 5" in first and "amount=order.totl)" in first
    assert "can be called 2 times, and the Authority allows 1" in second
    with Runtime(author.agent, ":memory:") as runtime:
        view = runtime.instance().run(Skill.load(tmp_path / "proposal.py"), {"order_id": "A-17"})
    assert view.output == "refunded 42.50 for A-17"
    assert '"refund": 1' in capsys.readouterr().out


def test_nothing_is_written_when_the_scripted_model_never_mends_it(script, tmp_path):
    requests = script(PAYS_TWICE)
    with pytest.raises(SystemExit, match="no script was written"):
        author.main(["scripted", "--out", str(tmp_path / "proposal.py")])
    assert len(requests) == author.REPAIRS + 1 and not list(tmp_path.iterdir())
