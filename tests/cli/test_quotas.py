from pathlib import Path

from spectre import Runtime
from tests.rules.provider import SEND, queued
from tests.support.building import eventually

HOST = """
from spectre import Quota, Throttle
from tests.rules.provider import Provider

agent = Provider(Throttle("psp", calls=1, per_ms=10**9), cost=2, quota=Quota(cost=3, per_ms=10**10)).agent
"""


def test_show_says_what_a_loop_queues_for_and_quota_changes_only_what_is_given(spectre, monkeypatch):
    Path("host.py").write_text(HOST)
    monkeypatch.setenv("SPECTRE_AGENT", "host.py:agent")
    exec(HOST, host := {})
    with Runtime(host["agent"], "spectre.db") as runtime:
        runtime.instance().run(SEND, 1)
        runtime.instance().start(SEND, 1, id="it")
        queued(runtime, 1)
        shown = spectre("show", "it").out
        assert "for its Instance's quota of cost, until" in shown and "spectre quota" in shown
        assert "2 of 3 in this window" in spectre("quota").out
        spectre("quota", "--running", "4")
        quota = spectre("quota", "--cost", "10", "--json").data["quota"]
        assert (quota["running"], quota["cost"], quota["per_ms"]) == (4, 10, 10**10)
        eventually(lambda: "for a permit of the throttle psp" in spectre("show", "it").out)
    assert spectre("quota", "--clear", "--json").data["quota"]["running"] is None
    assert "running" in spectre("quota", "--running", "0", status=2).err
