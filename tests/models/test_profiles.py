"""Constraints, profiles and the selector."""

import pytest

from spectre import Agent, Authority, Invalid, Profile, Runtime
from tests.models.asking import GOOD, agent_with, run, triage
from tests.models.server import Says
from tests.skills.desk import faults


def chosen(*profiles, selector=None, authority=None, **constraints):
    """The id of the profile that the host's own function is given, or else the loop's error code."""
    agent = Agent("desk", profiles=profiles, selector=selector, authority=authority)
    agent.cognitive("classify")(lambda request: request.profile.id)
    view, _ = run(agent, triage(constraints=constraints))
    return view.output or view.error.code


def cheap(**fields):
    return Profile("cheap", "a", input_price=1, **fields)


def dear(**fields):
    return Profile("dear", "b", input_price=2, **fields)


@pytest.mark.parametrize(
    ("constraint", "unfit", "fit"),
    [
        ({"minimum_level": "balanced"}, {"level": "fast"}, {"level": "deep"}),
        ({"preferred_level": "deep"}, {}, {"level": "deep"}),
        ({"privacy": "private_cloud_only"}, {}, {"privacy": "local_only"}),
        ({"privacy": "local_only"}, {"privacy": "private_cloud_only"}, {"privacy": "local_only"}),
        ({"risk": "medium"}, {"risk": "low"}, {"risk": "medium"}),
        ({"maximum_cost_tier": "medium"}, {"cost_tier": "high"}, {}),
        ({"structured_output": True}, {"structured_output": False}, {}),
        ({"context_tokens": 100}, {"context_tokens": 99}, {"context_tokens": 100}),
        ({"context_tokens": 100}, {}, {"context_tokens": 100}),
        ({"maximum_latency_ms": 100}, {"latency_ms": 101}, {"latency_ms": 100}),
        ({"maximum_latency_ms": 100}, {}, {"latency_ms": 100}),
        ({"profile_ref": "dear"}, {}, {}),
    ],
)
def test_the_cheapest_profile_that_fits_is_chosen(constraint, unfit, fit):
    assert chosen(dear(**fit), cheap(**unfit)) == "cheap"
    assert chosen(dear(**fit), cheap(**unfit), **constraint) == "dear"


def test_a_preference_is_no_requirement():
    assert chosen(dear(), cheap(), preferred_level="deep") == "cheap"


def test_without_prices_the_cost_tier_decides():
    assert chosen(Profile("unpriced", "c", cost_tier="high"), dear()) == "dear"


@pytest.mark.parametrize("constraint", [{"privacy": "secret"}, {"risk": 1}, {"max_attempts": 0}, {"base_url": "x"}])
def test_constraints_are_typed(constraint):
    ((_, path),) = faults(triage, constraints=constraint)
    assert path.endswith(f"constraints.{next(iter(constraint))}")


def test_a_work_that_no_profile_fits_is_not_mounted():
    with pytest.raises(Invalid) as refusal:
        chosen(cheap(), dear(privacy="local_only"), privacy="local_only", profile_ref="cheap")
    assert refusal.value.problems[0].code == "no_profile"


def test_a_node_cannot_loosen_the_authoritys_privacy():
    private = Authority(privacy="local_only")
    assert chosen(cheap(), dear(privacy="local_only"), authority=private, privacy="cloud_allowed") == "dear"


def test_a_selector_chooses_by_profile_or_id():
    assert chosen(cheap(), dear(), selector=lambda wanted, profiles: profiles[-1]) == "dear"
    assert chosen(cheap(), dear(), selector=lambda wanted, profiles: "dear") == "dear"


@pytest.mark.parametrize("choice", [lambda cloud: cloud, lambda cloud: "cloud", lambda _: None, lambda _: 1 / 0])
def test_a_selectors_choice_is_checked_again(server, elsewhere, choice):
    cloud = Profile("cloud", "big", base_url=elsewhere.url)
    local = Profile("local", "tiny", base_url=server.url, privacy="local_only")
    agent = agent_with(cloud, local, selector=lambda wanted, profiles: choice(cloud))
    view, _ = run(agent, triage(constraints={"privacy": "local_only"}))
    assert (view.error.code, view.usage.attempts, server.requests, elsewhere.requests) == ("no_profile", 0, [], [])


def test_a_publications_privacy_holds_after_the_local_profile_is_gone(server, elsewhere, store):
    cloud = Profile("cloud", "big", base_url=elsewhere.url, input_price=0)
    local = Profile("local", "tiny", base_url=server.url, privacy="local_only", input_price=1)
    server.script = [Says(GOOD)]
    with Runtime(agent_with(cloud, local), store) as runtime:
        runtime.instance().activate(runtime.publish(triage(), authority=Authority(privacy="local_only")))
        assert runtime.instance().run("desk/work", {"text": "hi"}).status == "completed"
    with Runtime(agent_with(cloud), store) as runtime:
        assert runtime.instance().run("desk/work", {"text": "hi"}).error.code == "no_profile"
    assert (len(server.requests), elsewhere.requests) == (1, [])


def test_with_no_profile_nothing_is_asked_or_made_up():
    view, _ = run(agent_with())
    assert (view.error.code, view.usage.cost) == ("no_profile", 0)
