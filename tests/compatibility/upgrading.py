"""Upgrades that are killed, or that race. Run it as a process of its own, since it forks."""

import multiprocessing
import os
import signal
import sys
from itertools import count

import spectre.store.postgres  # noqa: F401  # imported once here, and not in each child
from spectre import Runtime
from spectre.store import schema

Process = multiprocessing.get_context("fork").Process
_REACHED_THE_COMMIT = 3


def kill_at_each_statement(store):
    """Kill one process after the upgrade's first statement, the next after its second, and the last at its commit."""
    for statements in count(1):
        (child := Process(target=_die_upgrading, args=(store, statements))).start()
        child.join()
        if child.exitcode != -signal.SIGKILL:
            break
    assert child.exitcode == _REACHED_THE_COMMIT, "there was nothing to upgrade, or the upgrade failed"
    assert statements > 3


def _die_upgrading(store, statements):
    upgrade, executed = schema.upgrade, count(1)

    def doomed(tx):
        def rows(*arguments, execute=tx.rows):
            found = execute(*arguments)
            if next(executed) == statements:
                os.kill(os.getpid(), signal.SIGKILL)
            return found

        tx.rows = rows
        upgrade(tx)
        os._exit(_REACHED_THE_COMMIT)

    schema.upgrade = doomed
    Runtime(None, store).close()


def race(store):
    """Four processes each find the old format before any of them begins to upgrade it."""
    all_have_looked, is_current = multiprocessing.get_context("fork").Barrier(4), schema.is_current

    def look_and_wait(tx):
        assert not is_current(tx), "there was nothing to upgrade"
        all_have_looked.wait(60)
        return False

    schema.is_current = look_and_wait
    children = [Process(target=_list_loops, args=(store,)) for _ in range(all_have_looked.parties)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def _list_loops(store):
    with Runtime(None, store) as runtime:
        assert runtime.loops()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
