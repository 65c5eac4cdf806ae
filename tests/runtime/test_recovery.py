"""Random loops, written through the store and read back after every commit."""

import asyncio
from random import Random

import pytest

from spectre.engine.commands import commands
from spectre.engine.events import Started
from spectre.engine.snapshots import to_snapshot
from spectre.engine.transitions import begin
from spectre.skills.definitions import Definition
from spectre.skills.skill import Skill
from spectre.store import catalog, loops, records
from spectre.store.locations import database_at
from spectre.store.records import LoopRow, StoredLoop, commit_of
from spectre.store.store import Store
from tests.analysis.programs import INPUT, NO_LIMITS, in_skill, make_agent, random_program, random_run


def with_saves(rng, document):
    for node in document["nodes"].values():
        if node["kind"] in ("step", "infer", "each") or "signal" in node:
            node["save_as"] = rng.choice(["z", "a.\x00", "a.b.c", "a.b"])


@pytest.mark.parametrize("snapshot_after", [0, 10**9], ids=["from snapshots", "from the journal"])
def test_a_loop_recovered_after_any_prefix_of_its_journal_equals_the_unbroken_one(store, monkeypatch, snapshot_after):
    monkeypatch.setattr(records, "SNAPSHOT_AFTER_BYTES", snapshot_after)
    agent, rng = make_agent(), Random(snapshot_after)

    def answer(node, _):
        return rng.random() < 0.5 if node.kind == "decide" else rng.choice([1.0, 1, {"z": -0.0, "b": {}}, None])

    async def check(opened, loop_id):
        program = random_program(rng, decorate=with_saves)
        definition = Definition(agent.name, [Skill.from_data(in_skill(program))], agent.authority, shortcut=True)
        await opened.write(lambda tx: catalog.save_definition(tx, definition))
        started = Started(0, 1, "nonce", NO_LIMITS, INPUT, {})
        row = LoopRow("test", loop_id, agent.name, definition.ref, "random", "random", program.digest, "", False)
        stored = StoredLoop(row, definition, program, started, begin(program, started))
        await opened.committer.start(commit := commit_of(stored, [started], stored.loop, 0, release=False))
        for _, event, unbroken in random_run(program, agent, rng, answer=answer):
            commit = commit_of(commit.after, [event], unbroken, 0, release=False)
            assert await opened.committer.commit(commit)
            recovered = await opened.read(lambda tx: loops.load(tx, loops.row_of(tx, row.key)).loop)
            assert (recovered, to_snapshot(recovered)) == (unbroken, to_snapshot(unbroken))
            assert commands(program, recovered) == commands(program, unbroken)
        return commit.after.row.revision

    async def main():
        opened = Store(database_at(store))
        await opened.open()
        try:
            return [await check(opened, str(n)) for n in range(40)]
        finally:
            await opened.close()

    assert sum(asyncio.run(main())) > 300
