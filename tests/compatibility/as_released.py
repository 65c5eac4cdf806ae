"""What the tests ask of the released code. `Release.running` calls these; the present code never imports them."""

import asyncio
import json
import os
import runpy
import sys
import threading
from pathlib import Path

from spectre import AsyncRuntime, Carry, Init, Runtime, Skill, SpectreError
from spectre.store import loops
from spectre.testing import Clock
from tests.compatibility import depot, shop
from tests.compatibility.write_fixtures import resealed
from tests.support.building import call, program

_LEASE_MS = 600


def answer(value):
    modules = [module.__file__ for name, module in sys.modules.copy().items() if name.split(".")[0] == "spectre"]
    print(json.dumps({"answer": value, "modules": list(map(os.path.realpath, modules))}), flush=True)


def init(folder):
    from spectre.cli.commands import execute  # slow to import, and only needed here

    with open(os.devnull, "w") as nowhere:
        assert execute(["init", folder], nowhere) == 0
    answer(None)


def fill(store, released_shop):
    refs = depot.published_refs(store, released_shop)
    with shop.lived_in(store) as (_, shop_world), depot.lived_in(store) as world:
        answer({"refs": refs, "effects": world.effects, "shop_calls": shop_world.calls})
        threading.Event().wait()  # it is killed here, with its leases held


def open_store(store):
    try:
        Runtime(None, store).close()
    except SpectreError as error:
        answer(error.code)
    else:
        answer("opened")


def leave_cheats(store, vault_file, cheats_file):
    """Run half of these Skills as far as they go under no rule, and only start the others."""
    vault, statuses = runpy.run_path(vault_file), []
    cheats = list(json.loads(Path(cheats_file).read_text()).items())
    for drive, half in (("own", cheats[::2]), ("none", cheats[1::2])):
        with Runtime(vault["vault"](), store, drive=drive, deps=vault["Warden"]()) as runtime:
            for name, (document, input) in half:
                begin = runtime.instance(name).run if drive == "own" else runtime.instance(name).start
                statuses.append(begin(Skill.from_data(document), input, work_id="main").status)
    answer(statuses)


def keep_working(store):
    """Be a worker that is running when its store is upgraded, which a line on standard input announces."""
    asyncio.run(_keep_working(store))


async def _keep_working(store):
    world, clock = depot.World(troubled=True), Clock()
    async with AsyncRuntime(depot.agent, store, deps=world, clock=clock, lease_ms=_LEASE_MS) as runtime:
        instance, candidate = runtime.instance("busy"), await depot.publish(runtime)
        await instance.activate(candidate, skill_state_transitions={"depot": Init("depot/1", 0)})
        await instance.start("depot/steps-pay", {"values": ["slow", 2, 3]}, id="paying")
        await instance.run("depot/approve", {"values": [1]}, id="waiting")
        await instance.run("depot/expire", id="stopped")
        await instance.stop_loop("stopped")
        for id in ("queued-1", "queued-2"):
            await instance.run("depot/pay-later", {"values": [1]}, id=id)
        while not world.hanging:
            await asyncio.sleep(0.01)
        branch, checkpoint = await instance.skill_state("depot"), await instance.checkpoint()
        answer(world.effects)
        await asyncio.to_thread(input)

        clock.advance(minutes=2)  # the queued loops fall due
        world.hanging[0].set()  # the payment returns
        expected = {"expected_generation": branch.state_generation, "expected_revision": branch.revision}
        requests = {
            "start": instance.start("depot/steps-pay", {"values": [1, 2, 3]}),
            "start a Program": instance.start(program(call("pay", "pay"))),
            "rerun": instance.rerun_loop("stopped"),
            "signal": instance.signal_loop("waiting", "go"),
            "pause": instance.pause_loop("paying"),
            "stop": instance.stop_loop("waiting"),
            "prune": instance.prune_loops(),
            "publish": depot.publish(runtime, build=2),
            "activate": instance.activate(candidate, skill_state_transitions={"depot": Carry()}),
            "write state": instance.update_skill_state("depot", 1, state_schema_ref="depot/1", **expected),
            "revoke": instance.revoke_definition(candidate.definition_ref),
            "restore": runtime.restore(resealed(checkpoint | {"instance": "copy"})),
        }
        outcomes = {name: await _outcome(request) for name, request in requests.items()}
        await asyncio.sleep(_LEASE_MS / 1000)  # time for several tries at renewing, claiming and committing
        answer(outcomes)
        await asyncio.to_thread(input)
        answer(world.effects)
        await asyncio.Event().wait()


async def _outcome(request):
    try:
        await request
    except SpectreError as error:
        return type(error).__name__
    return "done"


def read_and_finish(store, empty_store, effects_file):
    effects = json.loads(Path(effects_file).read_text())
    seen, inside = depot.read(store), _inside(store)
    depot.restore(empty_store, seen)
    finished, restored = depot.finish(store, effects), depot.finish(empty_store, effects)
    answer({"read": seen, "inside": inside, "finished": finished, "restored": restored})


def _inside(store):
    """What no view shows, for the test that the store is as varied as it is meant to be."""

    def describe(tx, key):
        stored = loops.load(tx, loops.row_of(tx, key))
        loop = stored.loop
        marks = {
            "paused": loop.paused,
            "stopping": loop.stopping,
            "restored": loop.restored,
            "held": loop.hold,
            "rerun": stored.row.rerun_of,
            "leased": stored.row.owner,
            "snapshot": stored.snapshot_bytes,
            "evidence": loops.evidence(tx, key),
            "early signals": loop.inbox,
            "each": loop.fan,
            "repeat": loop.counters,
        }
        phases = [visit.phase for visit in loop.visits.values()]
        return [stored.row.status, *phases, *filter(marks.get, marks)]

    async def describe_all():
        async with AsyncRuntime(None, store) as runtime:
            keys = [(loop.instance, loop.id) for loop in await runtime.loops(limit=1_000)]
            return await runtime._host.read(lambda tx: [describe(tx, key) for key in keys])

    return asyncio.run(describe_all())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
