"""A model is judged by the schema that it was shown."""

import json
from decimal import Decimal
from typing import Any

import jsonschema_rs
import pytest
from pydantic import AliasPath, BaseModel, Field, computed_field, create_model

from spectre import Profile
from tests.models.asking import agent_with, run
from tests.models.server import Says


class Tree(BaseModel):
    children: list["Tree"]


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (create_model("Loose", it=(Any, ...)), {"it": [1]}),
        (create_model("Bare", it=(list, ...)), {"it": [1]}),
        (Any, [1]),
        (Tree, {"children": [{"children": []}]}),
        (create_model("Wide", **{f"f{n}": (int | None, ...) for n in range(20)}), {f"f{n}": n for n in range(20)}),
    ],
)
def test_a_type_that_a_provider_cannot_enforce_is_told_to_the_model(server, profile, output, answer):
    server.script = [Says(json.dumps(answer))]
    view, _ = run(agent_with(profile, output=output))
    assert (view.output, view.usage.attempts) == (answer, 1)
    assert "properties" in json.dumps(server.requests[0].body)


def test_a_request_that_cannot_be_prepared_fails_once_for_free():
    from pydantic_ai.models.test import TestModel

    class Fussy(TestModel):
        def customize_request_parameters(self, parameters):
            raise ValueError("MARKER")

    view, _ = run(agent_with(Profile("main", Fussy())))
    assert (view.error.code, view.usage.attempts, view.usage.cost) == ("model_misconfigured", 1, 0)
    assert "output type" in view.error.message and "MARKER" not in view.error.message


class Verdict(BaseModel, extra="forbid"):
    reasoning: str = Field(exclude=True)
    checked_by_us: bool = Field(False, exclude=True)
    is_urgent: bool = Field(False, serialization_alias="isUrgent")
    topic: str = Field(validation_alias="about")
    first: str = Field(validation_alias=AliasPath("names", 0))
    amount: Decimal

    @computed_field
    def length(self) -> int:
        return len(self.reasoning)


def test_an_answer_that_keeps_the_schema_shown_is_taken_whole(server, local):
    answer = {"reasoning": "four", "is_urgent": True, "about": "refund", "first": "a", "amount": "1.10"}
    server.script = [Says(json.dumps(answer))]
    view, _ = run(agent_with(local, output=Verdict))
    shown = server.requests[0].body["response_format"]["json_schema"]["schema"]
    assert list(shown["properties"]) == shown["required"] == list(answer) and jsonschema_rs.is_valid(shown, answer)
    assert view.output == {"isUrgent": True, "topic": "refund", "first": "a", "amount": "1.10", "length": 4}
