"""What the processes of test_processes.py do: `python -m tests.generations.process ROLE STORE [ARGUMENTS]`."""

import os
import signal
import sys

from spectre import Carry, Conflict, Runtime
from spectre.store.store import Store
from tests.generations.planning import SCHEMA, agent


def work(store):
    with Runtime(agent, store, lease_ms=1_000, concurrency=5):
        sys.stdin.read()


def race(store, name):
    """For each line of input, try one write and say how it went."""
    with Runtime(None, store) as runtime:
        acme = runtime.instance("acme")
        print("ready", flush=True)
        for kind, expected in map(str.split, sys.stdin):
            try:
                if kind == "update":
                    fence = {"expected_generation": 1, "expected_revision": int(expected), "state_schema_ref": SCHEMA}
                    acme.update_skill_state("planner", name, **fence)
                else:
                    fence = {"expected_generation": int(expected), "skill_state_transitions": {"*": Carry()}}
                    acme.activate(acme.activation().candidate_ref, provenance=name, **fence)
                print("won", flush=True)
            except Conflict as error:
                print(error.code, flush=True)


def prune(store, last_words):
    _die_after(last_words)
    Runtime(None, store).instance("acme").prune_loops()


def activate(store, last_words, ref):
    _die_after(last_words)
    Runtime(None, store).instance("acme").activate(ref, skill_state_transitions={"*": Carry()})


def _die_after(last_words):
    """Be killed as soon as a write has run a statement with these words in it or, given "COMMIT", has committed."""
    write = Store.write

    def fatally(run):
        def run_and_die(query, *arguments):
            result = run(query, *arguments)
            if last_words in query:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return run_and_die

    async def doomed_write(store, work, **options):
        def doomed(tx):
            tx.rows, tx.batch = fatally(tx.rows), fatally(tx.batch)
            return work(tx)

        await write(store, doomed, **options)
        if last_words == "COMMIT":
            os.kill(os.getpid(), signal.SIGKILL)

    Store.write = doomed_write


if __name__ == "__main__":
    {"work": work, "race": race, "prune": prune, "activate": activate}[sys.argv[1]](*sys.argv[2:])
