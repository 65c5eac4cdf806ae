"""A small Agent with a loop in each situation that an operator meets."""

from html.parser import HTMLParser
from importlib.util import find_spec
from typing import get_args

from pydantic import BaseModel

from spectre import Agent, Init, OperationError, Skill
from spectre.server.access import OptIn
from tests.support.building import call, program

TOKEN = "the-access-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
LOOPS = "/instances/acme/loops"
OPT_INS = [action for action in get_args(OptIn) if action != "mcp" or find_spec("mcp")]
"""The first round of `make test-lowest` has no `mcp` extra."""
VERDICT = {
    "type": "object",
    "required": ["approved"],
    "properties": {"approved": {"type": "boolean"}, "note": {"type": "string"}},
}


class Parcel(BaseModel):
    tracking: str
    boxes: int


def make_agent():
    agent = Agent("desk", builtins=True)
    agent.operation("pay", side_effect="idempotent", cost=0.25)(lambda order: "paid")

    @agent.operation(side_effect="non_idempotent")
    def ship(order) -> Parcel:
        raise ConnectionError(f"the carrier hung up on {order}")

    @agent.operation(side_effect="none")
    def decline(order):
        raise OperationError("declined", f"declined {order}")

    return agent


def asking(id, next, payload=VERDICT):
    return {"id": id, "kind": "wait", "signal": "approval", "payload": payload, "save_as": id, "next": next}


def named(id, *nodes, **fields):
    return program(*nodes, id=id, **fields).to_data()


SKILL = {
    "id": "desk",
    "version": 1,
    "routes": [{"id": "echo", "match": "echo {word}", "work": "echo", "input": {"word": "input.params.word"}}],
    "programs": [
        named("echo", call("echo", "core.value", save_as=[])),
        named("approve", asking("first", "pay"), call("pay", "pay"), mutable_paths=["note"]),
        named("twice", asking("first", "second"), asking("second", "done")),
        named("ship", call("ship", "ship", save_as="parcel")),
        named("decline", call("pay", "pay", next="decline"), call("decline", "decline")),
    ],
}


def fill(runtime, *instances):
    candidate = runtime.publish(Skill.from_data(SKILL))
    for name in instances:
        instance = runtime.instance(name)
        instance.activate(candidate, skill_state_transitions={"desk": Init("desk/1", {"owner": name})})
        instance.set_schedule("waiting", "echo", every_ms=3_000 * 86_400_000)
        for id, work in [("waiting", "approve"), ("blocked", "ship"), ("failed", "decline"), ("completed", "echo")]:
            assert instance.run(work, {"customer": f"{name}-customer"}, id=id).status == id
    return candidate


def submit(client, form, filled=None):
    action, hidden = form
    return client.post(action, data=hidden | (filled or {}))


class Page(HTMLParser):
    """A page as a browser would read it: its elements, its text, and what each form would send."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        self.elements, self.text, self.forms = [], "", []
        self.feed(response.text)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.text += " " * (tag in ("p", "div", "dt", "dd", "h4", "li"))
        self.elements.append((tag, attributes))
        if tag == "form":
            self.forms.append((attributes["action"], {}))
        elif attributes.get("type") == "hidden":
            self.forms[-1][1][attributes["name"]] = attributes.get("value", "")

    def handle_data(self, data):
        self.text += data

    def form(self, verb, **hidden):
        (found,) = [form for form in self.forms if form[0].endswith(f"/{verb}") and hidden.items() <= form[1].items()]
        return found

    def having(self, name):
        return [attributes for _, attributes in self.elements if name in attributes.get("class", "").split()]

    @property
    def words(self):
        return " ".join(self.text.split())

    @property
    def version(self):
        (seen,) = [attributes["data-seen"] for tag, attributes in self.elements if tag == "main"]
        return seen

    @property
    def links(self):
        return [attributes["href"] for tag, attributes in self.elements if tag == "a"]
