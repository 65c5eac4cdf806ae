"""Trees, search and server-sent events over HTTP."""

import json
from contextlib import contextmanager
from itertools import islice

import httpx
import msgspec
import pytest
from fastapi import HTTPException

from spectre import WatchedEntry
from spectre.server import create_app, streams
from tests.server.desk import BEARER, TOKEN
from tests.server.serving import serving
from tests.store.support import sql
from tests.support.building import eventually
from tests.trees.building import gives, run_each, skill, wait, work
from tests.watching.test_watching import require_whole

LOOPS = "/v1/instances/acme/loops"


@pytest.fixture
def tree(acme):
    asking = skill(work("main", run_each("a", "ask"), gives()), work("ask", wait("ask"), gives()))
    return acme.run(asking, [1, 2, 3], work_id="main", id="root")


@pytest.fixture
def caller():
    """What the host's `authorize` does."""
    return [lambda: "clerk"]


@pytest.fixture
def live(runtime, caller):
    """A real server, since the test client gives an answer only once it has ended."""
    with (
        serving(create_app(runtime, token=TOKEN, authorize=lambda *_: caller[0]())) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=BEARER, timeout=60, trust_env=False) as client,
    ):
        yield client


@contextmanager
def watching(client, **options):
    def events(lines):
        while block := list(iter(lines.__next__, "")):
            yield {name: text.strip() for name, _, text in (line.partition(":") for line in block)}

    with client.stream("GET", f"{LOOPS}/root/watch", **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield events(response.iter_lines())


def test_a_client_reconnects_in_the_middle_of_a_fan_out(live, acme, runtime, tree, monkeypatch):
    monkeypatch.setattr(streams, "_QUIET_SECONDS", 0.05)
    first, second, third = tree.attention
    with watching(live) as events:
        seen = list(islice(filter(lambda event: "id" in event, events), 7))
        acme.signal_loop(first, "go")
        eventually(lambda: next(events) == {"": ""} and runtime._inner._backend.lookout._waiting)
    eventually(lambda: not runtime._inner._backend.lookout._waiting)  # a client that has left is not looked out for
    acme.signal_loop(second, "go")
    with watching(live, params={"after": seen[0]["id"]}, headers={"Last-Event-ID": seen[-1]["id"]}) as events:
        acme.signal_loop(third, "go")
        *rest, end = (event for event in events if "data" in event)
    assert end["event"] == "end"
    fields = [json.loads(event["data"]) for event in seen + rest]
    assert [event["id"] for event in seen + rest] == [entry["cursor"] for entry in fields]
    require_whole(acme, [msgspec.convert(entry, WatchedEntry) for entry in fields])
    assert live.get(f"{LOOPS}/root/watch", params={"after": rest[-1]["id"]}).status_code == 204


def test_a_refusal_is_a_status_before_the_stream_and_an_event_in_it(live, tree, store):
    assert live.get(f"{LOOPS}/root/watch", headers={"Authorization": ""}).status_code == 401
    assert live.get(f"{LOOPS}/nothing/watch").status_code == 404
    assert live.get(f"{LOOPS}/root/watch?after=x").json()["error"]["code"] == "invalid_cursor"
    with watching(live) as events:
        next(events)
        sql(store, "UPDATE spectre.loops SET status = 'pruned' WHERE id = 'root'")
        *_, last = events
    assert (last["event"], json.loads(last["data"])["error"]["code"]) == ("refusal", "loop_pruned")


def unpaid():
    raise HTTPException(402, "pay first")


@pytest.mark.parametrize(("answer", "words"), [(lambda: None, "you may not read"), (unpaid, "pay first")])
def test_a_stream_ends_when_its_caller_may_no_longer_read(live, acme, tree, caller, monkeypatch, answer, words):
    monkeypatch.setattr(streams, "_TRUSTED_SECONDS", 0)
    *_, last = acme.watch("root", timeout=0)
    with watching(live, params={"after": last.cursor}) as events:
        caller[0] = answer
        acme.signal_loop(tree.attention[0], "go")
        (only,) = events
    assert only["event"] == "refusal" and words in json.loads(only["data"])["error"]["message"]


def test_a_stream_that_times_out_does_not_say_that_its_loop_has_ended(client):
    waiting, completed = (client.get(f"{LOOPS}/{id}/watch?timeout=0").text for id in ("waiting", "completed"))
    assert '"kind":"arrived"' in waiting and "event: end" not in waiting
    assert completed.endswith("event: end\ndata: null\n\n")


def test_a_tree_is_read_a_generation_at_a_time(client, tree):
    root = client.get(f"{LOOPS}/root").json()
    page = client.get(LOOPS, params={"parent": "root", "limit": 2}).json()
    rest = client.get(LOOPS, params={"parent": "root", "after": page["next"]}).json()
    children = page["loops"] + rest["loops"]
    assert (root["children"], sorted(root["attention"])) == ({"waiting": 3}, sorted(each["id"] for each in children))
    history = client.get(f"{LOOPS}/root/history", params={"inputs": True}).json()["history"]
    assert [(entry["child"], entry["input"]) for entry in history if "input" in entry] == [
        (child["id"], number) for number, child in enumerate(children, 1)
    ]


def test_loops_are_labelled_and_found(client):
    labels = {"customer": "a=b", "shop": "x"}
    began = client.post(LOOPS, json={"work": "desk/echo", "id": "o-1", "labels": labels}).json()["created_at"]
    client.post("/v1/instances/acme/messages", json={"text": "echo hi", "id": "o-2", "labels": {"shop": "x"}})

    def found(**params):
        own, everyones = (client.get(path, params=params).json()["loops"] for path in (LOOPS, "/v1/loops"))
        assert [loop["id"] for loop in own] == [loop["id"] for loop in everyones]
        return [loop["id"] for loop in own]

    assert found(label="shop=x") == found(id_prefix="o-") == found(created_after=began) == ["o-1", "o-2"]
    assert (found(label=["shop=x", "customer=a=b"]), found(error_code="declined")) == (["o-1"], ["failed"])
    assert found(id_prefix="o-", created_before=began) == []
    for bad in [{"label": "shop"}, {"label": ["shop=x", "shop=y"]}, {"created_after": "soon"}, {"parent": "\0"}]:
        assert client.get(LOOPS, params=bad).status_code == 422
