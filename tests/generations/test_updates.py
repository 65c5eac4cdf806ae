"""The host's writes of Skill state, and the ownership that fences them."""

import pytest

from spectre import Carry, Conflict, Invalid, NotFound, Resume, Runtime
from spectre.store import instances
from tests.generations.planning import activate, agent, init, move, refused, reread, update
from tests.support.building import eventually


def test_an_update_changes_only_the_value_and_its_stamps(acme, a, clock):
    before = activate(acme, a, init())
    clock.advance(seconds=1)
    after = update(acme, before, {"step": "execute"})
    changed = {name for name, value in after.to_data().items() if before.to_data()[name] != value}
    assert changed == {"state", "revision", "updated_at", "receipt"}
    assert (after.state, after.revision) == ({"step": "execute"}, 1)
    assert acme.skill_state("planner") == after


@pytest.mark.parametrize(
    ("wrong", "kind", "code"),
    [
        ({"expected_generation": 2}, Conflict, "stale_generation"),
        ({"expected_revision": 1}, Conflict, "stale_revision"),
        ({"state_schema_ref": "planner/2"}, Conflict, "stale_schema"),
        ({"expected_revision": None}, Invalid, "invalid_number"),
        ({"expected_generation": True}, Invalid, "invalid_number"),
    ],
)
def test_an_update_needs_the_exact_generation_revision_and_schema(acme, a, wrong, kind, code):
    binding = activate(acme, a, init())
    with refused(acme, kind, code):
        update(acme, binding, 1, **wrong)


def test_an_update_must_be_portable(acme, a):
    binding = activate(acme, a, init())
    with refused(acme, Invalid, "not_portable"):
        update(acme, binding, {"ratio": float("inf")})


def test_a_binding_saved_before_an_upgrade_writes_nowhere(acme, a, b, c):
    saved = activate(acme, a, init())
    activate(acme, b, Carry())  # the same revision and schema, in another generation
    with refused(acme, Conflict, "stale_generation"):
        update(acme, saved, 1)
    acme.activate(c)
    with refused(acme, NotFound, "no_skill_state"):
        update(acme, saved, 1)


def test_a_branch_is_read_by_its_id(acme, a, b):
    old = activate(acme, a, init("a"))
    activate(acme, b, init("b"))
    assert (acme.skill_state("planner").state, reread(acme, old).state) == ("b", "a")
    with refused(acme, NotFound, "unknown_branch"):
        acme.skill_state("planner", branch_id="nothing")


def test_the_fencing_token_rises_only_when_the_owner_changes(acme, rival, a):
    binding, tokens = activate(acme, a, init()), []
    for writer in (acme, rival, rival, acme):
        binding = update(writer, binding, 0)
        tokens.append(binding.fencing_token)
    assert tokens == [1, 2, 2, 3]


def test_inside_own_only_its_handle_writes(acme, rival, a, b, c):
    old = activate(acme, a, init())
    binding = activate(acme, b, init())
    writes = [
        lambda instance: update(instance, binding, 1),
        lambda instance: move(instance, old, "abandoned"),
        lambda instance: instance.activate(c),
        lambda instance: instance.revoke_definition(a.definition_ref),
    ]
    with acme.own() as owner:
        for other in (acme, rival):
            assert other.skill_state("planner") == binding
            for write in [*writes, lambda i: i.purge_definition(a.definition_ref), lambda i: i.own().__enter__()]:
                with refused(acme, Conflict, "instance_owned"):
                    write(other)
        for write in writes:
            write(owner)
    assert rival.activate(c).fencing_token == 3


def test_own_is_given_back_when_its_block_raises(acme, rival, a):
    with pytest.raises(ZeroDivisionError), acme.own():
        raise ZeroDivisionError
    assert rival.activate(a).generation == 1


def test_a_handle_is_useless_after_its_block(acme, a):
    with acme.own() as owner:
        binding = activate(owner, a, init())
    with refused(acme, Conflict, "ownership_lost"):
        update(owner, binding, 1)


def test_a_handle_that_lost_the_instance_is_refused_for_good(acme, rival, a, b, clock):
    with acme.own(lease_ms=3_600_000) as owner:
        activate(owner, a, init())
        clock.advance(hours=2)
        with rival.own() as successor:
            current = activate(successor, b, Carry())
        clock.advance(hours=2)
        for write in (lambda: update(owner, current, 1), lambda: activate(owner, a, Resume())):
            with refused(acme, Conflict, "ownership_lost"):
                write()


def test_a_lapsed_lease_is_lost_though_nobody_took_the_instance(acme, a, b, clock):
    with acme.own(lease_ms=3_600_000) as owner:
        activate(owner, a, init())
        clock.advance(hours=2)
        assert acme.run("planner/count").output == 1  # what the owner read is now out of date
        with refused(acme, Conflict, "ownership_lost"):
            owner.activate(b)


def test_leaving_a_lost_block_does_not_release_the_successor(acme, rival, a, clock):
    first = acme.own(lease_ms=3_600_000)
    first.__enter__()
    clock.advance(hours=2)
    with rival.own() as successor:
        first.__exit__(None, None, None)
        assert successor.activate(a).generation == 1


def test_own_renews_its_lease(store, a):
    now = [1_000.0]
    with Runtime(agent, store, drive="none", clock=lambda: now[0]) as runtime:
        acme = runtime.instance("acme")

        def is_renewed():
            record = runtime._portal.call(runtime._inner._backend.read(lambda tx: instances.read(tx, "acme")))
            return record.held_until == round(now[0] * 1000) + 100

        with acme.own(lease_ms=100) as owner:
            for _ in range(5):  # four leases' time
                now[0] += 0.08
                eventually(is_renewed)
            with pytest.raises(Conflict, match="held by an owner"):
                acme.activate(a)
            assert owner.activate(a).generation == 1
