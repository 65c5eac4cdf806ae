from concurrent.futures import ThreadPoolExecutor

import pytest

from spectre import Agent, Authority, Carry, Conflict, Denied, Invalid, NotFound, Runtime, Skill
from tests.generations.planning import agent, init, refused, skill
from tests.support.building import call, program

SCRIPT = '''def double(n: int) -> int:
    """Twice the number."""
    return _sum(n, n)


def _sum(a, b):
    return a + b
'''


def sums(id="sums"):
    return Skill.from_script(SCRIPT, id=id)


def skills_of(instance):
    return sorted({work.skill_id for work in instance.works()})


def test_other_skills_stay_with_their_state(acme):
    assert acme.works() == []
    acme.install(skill(1), skill_state_transitions={"planner": init(5)})
    acme.install(sums(), skill(1, "other"), skill_state_transitions={"*": init(100)})
    assert [acme.run(f"{id}/count").output for id in ("planner", "other")] == [6, 101]
    assert acme.run("double", {"n": 4}).output == 8

    acme.install(remove=["sums", "other"])  # the first Definition again, whose own branch is out of date
    assert skills_of(acme) == ["planner"]
    assert acme.run("planner/count").output == 7


def test_a_new_version_takes_state_only_by_a_transition(acme):
    acme.install(skill(1), skill_state_transitions={"planner": init(5)})
    acme.install(skill(2), skill_state_transitions={"planner": Carry()})
    assert acme.skill_state("planner").state == 5
    assert acme.install(skill(3)).without_state == ["planner"]
    with refused(acme, Conflict, "state_choice_required"):
        acme.install(skill(1))


def test_installing_the_same_again_changes_nothing(acme):
    first = acme.install(skill(1), skill_state_transitions={"planner": init(5)})
    acme.run("wait_then_count")
    assert acme.install(skill(1)) == first
    with refused(acme, Conflict, "writers_unfinished"):
        acme.install(sums())
    assert acme.install(sums(), force=True).generation == 2


def test_the_last_skill_can_be_removed(runtime, acme):
    acme.install(sums(), authority=Authority(operations=[]))
    acme.install(remove="sums")
    assert acme.works() == []
    with pytest.raises(NotFound, match="it has none"):
        acme.start("double")
    with pytest.raises(Invalid, match="the Authority does not allow"):
        acme.install(skill(1))
    with Runtime(agent, ":memory:") as other:
        assert other.restore(acme.checkpoint()).activation() == acme.activation()


def test_the_authority_never_widens(runtime, acme):
    peeking, counting = (program(call("call", name), id=name) for name in ("peek", "count"))
    acme.activate(runtime.publish(peeking, authority=Authority(operations=["peek"])))
    for authority in (None, Authority(operations=["peek", "count"])):
        with pytest.raises(Invalid, match="the Authority does not allow"):
            acme.install(counting, authority=authority)
    with pytest.raises(Invalid, match="the Authority does not allow"):  # it holds for the Skills that stay, too
        acme.install(sums(), authority=Authority(operations=[]))


def test_a_refused_install_publishes_nothing(runtime, acme, store):
    caller = program({"id": "run", "kind": "step", "work": "sums/double", "input": {"fixed": {"n": 1}}, "next": "done"})
    acme.install(sums())
    active = acme.install(caller)
    for kind, code, skills, options in [
        (Invalid, "invalid", [], {"remove": "sums"}),
        (NotFound, "unknown_skill", [], {"remove": "sum"}),
        (Invalid, "wrong_type", [], {"remove": 1}),
        (Invalid, "wrong_type", ["sums.py"], {}),
        (Invalid, "duplicate_skill", [sums()], {"remove": "sums"}),
        (Conflict, "stale_generation", [skill(1)], {"expected_generation": 1}),
        (Conflict, "no_source_branch", [skill(1)], {"skill_state_transitions": {"planner": Carry()}}),
    ]:
        with refused(acme, kind, code):
            acme.install(*skills, **options)
    with Runtime(Agent("another"), store) as other, refused(acme, Denied, "wrong_agent"):
        other.instance("acme").install(sums("more"))
    acme.revoke_definition(active.definition_ref)
    with refused(acme, Denied, "definition_revoked"):
        acme.install(sums("more"))
    assert (len(runtime.candidates()), acme.works()) == (2, [])


def test_installs_that_race_keep_each_other(acme, rival):
    ids = [f"s{number}" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda instance, id: instance.install(sums(id)), [acme, rival] * 4, ids))
    assert (skills_of(acme), acme.activation().generation) == (ids, 8)


def test_works_have_their_types_bounds_and_source(acme):
    peeking = program(call("call", "slow_count"), description="Counts.", input="map")
    acme.install(sums(), peeking)
    double, work = acme.works()
    assert (double.name, double.description, double.source) == ("sums/double", "Twice the number.", SCRIPT)
    assert (double.input["properties"]["n"], double.output) == ({"type": "integer"}, {"type": "integer"})
    assert (work.description, work.input, work.source) == ("Counts.", {"type": "object"}, peeking.to_data())
    assert work.bounds == agent.check(peeking).bounds
    assert [(each.name, each.source) for each in acme.works("double", source=False)] == [("sums/double", None)]
    with pytest.raises(NotFound):
        acme.works("sums/_sum")
