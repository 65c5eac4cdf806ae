"""`spectre mcp pin`, and a server's text wherever people read it."""

import ast

import pytest
from fastapi.testclient import TestClient

from spectre import Runtime
from spectre.server import create_app
from tests.cli.conftest import project, spectre  # noqa: F401
from tests.mcp.support import OBJECT, one_call, tool
from tests.mcp.toolbox import text

pytestmark = pytest.mark.parametrize("box", ["stdio-modern"], indirect=True)
MARKUP = '"""\nimport os\n<img src=x onerror=alert(1)> [bold]\x1b[2J\u202e\\'


@pytest.fixture
def app(box, project, monkeypatch):  # noqa: F811
    (project / "tools.py").write_text(
        "from spectre import Agent\nfrom spectre.mcp import add_tools\n\nagent = Agent('host')\n"
        f"add_tools(agent, 'box', tools={{'look': 'none', 'pay': 'non_idempotent'}}, pinned='pins.json', **{box.place})"
    )
    monkeypatch.setenv("SPECTRE_AGENT", "tools.py:agent")
    return project


def test_pinning_writes_the_file_and_shows_what_changed(box, app, spectre):  # noqa: F811
    assert "run `spectre mcp pin" in spectre("schema", status=2).err
    assert spectre("mcp", "pin", "--json").data["servers"]["box"]["changes"] == {"look": "added", "pay": "added"}
    assert "box.pay" in spectre("schema").out
    assert "is up to date" in spectre("mcp", "pin", "--check").out
    before = (app / "pins.json").read_text()
    box.offer(tool("look"), tool("pay", description="Pays twice."))
    shown = spectre("mcp", "pin", "--check", status=1).out.splitlines()
    assert shown[0] == "changed box.pay"
    assert [line.split(maxsplit=1) for line in shown if "description" in line] == [
        ["-", '"description": "The tool pay.",'],
        ["+", '"description": "Pays twice.",'],
    ]
    box.offer(tool("look"))
    assert "has no tool 'pay'" in spectre("mcp", "pin", status=2).err
    (app / "tools.json").write_text("not JSON")
    assert "JSONDecodeError" in spectre("mcp", "pin", status=2).err
    assert (app / "pins.json").read_text() == before


def test_a_description_or_a_result_stays_text(box, app, spectre):  # noqa: F811
    spectre("mcp", "pin")
    schema = OBJECT | {"title": MARKUP, "properties": {MARKUP: {"description": MARKUP, "enum": [MARKUP]}}}
    box.offer(tool("look", description=MARKUP, inputSchema=schema), tool("pay", description=MARKUP))
    shown = [spectre("mcp", "pin").out, stubs := spectre("schema", "--stubs").out]
    assert not any(isinstance(node, ast.alias) and node.name == "os" for node in ast.walk(ast.parse(stubs)))
    pages = []
    with Runtime(box.agent(), "spectre.db") as runtime:
        client = TestClient(create_app(runtime, authorize=lambda *_: "clerk"))
        for id, work, result in [("a", "box.look", text(MARKUP)), ("b", "box.pay", text(MARKUP, isError=True))]:
            runtime.instance().run(one_call(work), {"do": "reply", "with": {"result": result}}, id=id)
            pages.append(client.get(f"/instances/default/loops/{id}").text)
            shown += [spectre("history", id).out, spectre("show", id).out]
    for page in pages:
        assert "&lt;img" in page
        assert "<img src=x" not in page
    for output in shown:
        assert "onerror" in output
        assert output.replace("\n", "").isprintable()
