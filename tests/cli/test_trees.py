"""Trees, search and watching from the command line."""

import json
import re
import signal
from pathlib import Path

import pytest

from spectre import Agent, Runtime
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

ASK = work("ask", wait("ask"), gives())


@pytest.fixture
def tree(spectre):
    """Two of thirty children have a child that waits for a person. The others sleep."""
    gate = {"id": "gate", "kind": "decide", "when": "= input > 27", "on_true": "a", "on_false": "nap"}
    middle = work("middle", gate, run("a", "ask"), wait("nap", None, timeout_ms=10**9), gives())
    document = skill(work("main", run_each("a", "middle", concurrency=30), gives()), middle, ASK)
    Path("tree.json").write_text(json.dumps(document.to_data()))
    options = ("--work", "main", "--id", "root", "--input", str(list(range(30))), "--label", "customer=7")
    return spectre("run", "tree.json", *options, status=3)


def test_show_draws_the_way_to_each_descendant_that_needs_a_person(spectre, tree):
    asking = [loop["id"] for loop in spectre("list", "--attention", "--json").data]
    shown = spectre("show", "root").out
    assert len(asking) == 2 and "needs a worker" not in shown + tree.out
    for id in asking:
        assert f"This descendant needs a person:\n  spectre show '{id}'" in tree.out
        assert re.search(
            rf"\|- middle .*\n    \|  `- ask +{id} +waiting +ask +needs a person: for the signal go", shown
        )
    assert shown.count("- middle") == 10 and re.search(r"`- \.\.\. +20 waiting\n", shown)
    assert re.search(r"children +30 waiting\n +labels +customer=7\n", shown)
    (parent,) = re.findall(r"parent +(\S+)", spectre("show", asking[0]).out)
    assert [loop["id"] for loop in spectre("list", "--parent", parent, "--json").data] == asking[:1]
    assert spectre("graph", "tree.json", "--work", "main").out.count("subgraph") == 2


def test_show_names_a_blocked_descendant_beside_a_waiting_one(spectre):
    agent = Agent("payer")
    agent.operation("pay", side_effect="non_idempotent")(lambda order: 1 / 0)
    pay = work("pay", {"id": "pay", "kind": "step", "operation": "pay", "next": "done"}, gives())
    main = work("main", parallel("a", ask={"work": "ask"}, pay={"work": "pay"}), gives())
    with Runtime(agent, "spectre.db") as runtime:
        blocked, waiting = runtime.instance().run(skill(main, ASK, pay), work_id="main", id="root").attention
    shown = spectre("show", "root").out
    assert re.search(rf"`- pay +{blocked} +blocked +pay +needs a person: outcome_unknown", shown)
    assert re.findall(r"spectre show '(.*)'", shown) == [blocked, waiting]


def test_list_takes_every_filter(spectre, tree):
    def found(*options):
        return [loop["id"] for loop in spectre("list", *options, "--json").data]

    for option, right, wrong in [
        ("--label", "customer=7", "customer=8"),
        ("--id-prefix", "ro", "oo"),
        ("--created-after", "1h", "2999-01-01"),
        ("--created-before", "2999-01-01", "1h"),
    ]:
        assert (found(option, right), found(option, wrong)) == (["root"], [])
    assert (found("--error-code", "declined"), len(found("--parent", "root", "--label", "customer=7"))) == ([], 30)
    assert "--label: must be name=text" in spectre("list", "--label", "customer", status=2).err
    assert "leave out --all" in spectre("list", "--all", "--parent", "root", status=2).err
    assert re.search(r"child_started +middle\[29\] root~\S+ with 29\n", spectre("history", "root", "--inputs").out)


def test_watch_goes_on_from_where_it_was_interrupted(spectre, spawn, tree):
    so_far = spectre("watch", "root", "--timeout", "0", "--json", status=3).out.splitlines()
    cursor = json.loads(so_far[-1])["cursor"]
    watcher = spawn("watch", "root", "--after", json.loads(so_far[-2])["cursor"], "--json")
    assert json.loads(watcher.stdout.readline())["cursor"] == cursor
    watcher.send_signal(signal.SIGINT)
    assert watcher.communicate() == ("", f"It is waiting. To watch on: spectre watch root --after {cursor}\n")
    spectre("stop", "root")
    spectre("worker", "--until-idle")
    rest = spectre("watch", "root", "--after", cursor, status=1).out.splitlines()
    assert rest[-1].endswith("root  a  stopped") and not any("child_started" in line for line in rest)
    assert len(so_far + rest) == len(spectre("watch", "root", status=1).out.splitlines())
