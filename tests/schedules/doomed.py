"""A worker that dies as a tick fires: `python -m tests.schedules.doomed STORE FOLDER`.

Whichever worker next starts a tick's loop takes the file `before` or `after` from the folder, if it is there, and is
killed just before or just after its commit.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from spectre import Agent, Observer, Runtime
from spectre.store import schedules

PERIOD_MS = 400


def make_agent(folder):
    agent = Agent("doomed")

    @agent.operation(side_effect="idempotent")
    def slow(_, ctx):
        with open(Path(folder) / "ledger", "a") as ledger:
            ledger.write(f"{ctx.loop_id}\n")
        time.sleep(1.5 * PERIOD_MS / 1000)

    return agent


def die_if_told(file):
    with suppress(FileNotFoundError):
        file.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def main(store, folder):
    fire = schedules.fire

    def fire_and_die(tx, moves):
        if made := fire(tx, moves):
            die_if_told(folder / "before")
        return made

    class Killer(Observer):
        def committed(self, loop, entries):
            if entries[0].kind == "started":
                die_if_told(folder / "after")

    schedules.fire = fire_and_die
    with Runtime(make_agent(folder), store, lease_ms=1_500, observers=[Killer()]):
        print("ready", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
