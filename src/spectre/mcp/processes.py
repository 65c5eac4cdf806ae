"""A server's process, which never outlives its worker for long.

It runs in a process group led by a guard: a shell that waits for the end of a pipe which only the worker holds.
However the worker ends, the server sees its input close and has a while to finish. Then the guard ends the group.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen
from time import monotonic
from typing import IO, cast

from spectre.agent.forks import call_in_children, detach

GRACE_SECONDS, LAST_SECONDS = 10, 2
"""How long a server has after its input closes, and then after SIGTERM."""
_GUARD = "trap '' HUP INT TERM; read line; sleep {}; kill -s TERM -- -$$; sleep {}; kill -s KILL -- -$$"
"""It names the group by its own id, so it can signal no group but the one that it leads."""
_POLL_SECONDS = 0.01


class Process:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: str | None) -> None:
        with ExitStack() as undo:
            log, log_end = os.pipe()
            self.log = undo.enter_context(open(log, "rb", buffering=0))
            with open(log_end, "wb") as stderr:
                # The guard holds the log open too, so that logging does not kill a server whose worker has died.
                self._guard = Popen(
                    ["/bin/sh", "-c", _GUARD.format(GRACE_SECONDS, LAST_SECONDS)],
                    stdin=PIPE,
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    pass_fds=[log],
                    env={"PATH": os.environ.get("PATH", os.defpath)},
                    process_group=0,
                )
                undo.enter_context(self._guard)
                undo.callback(self._guard.kill)
                self._server = Popen(
                    command, stdin=PIPE, stdout=PIPE, stderr=stderr, env=env, cwd=cwd, process_group=self._guard.pid
                )
            undo.pop_all()
        self.input, self.output = cast(IO[bytes], self._server.stdin), cast(IO[bytes], self._server.stdout)
        self._lifeline = cast(IO[bytes], self._guard.stdin)
        call_in_children(self._leave_to_parent)

    async def end(self) -> None:
        """Call it once the server's input is closed."""
        self._lifeline.close()  # if this wait is cut short, the guard finishes the job
        await _exit_of(self._server, GRACE_SECONDS)
        self._signal(signal.SIGTERM)
        await _exit_of(self._server, LAST_SECONDS)
        self._signal(signal.SIGKILL)
        self._server.kill()  # it may have left the group
        await _exit_of(self._server, LAST_SECONDS)
        await _exit_of(self._guard, LAST_SECONDS)

    def _signal(self, number: int) -> None:
        """Only while the guard lives is its id sure to name this group and no other."""
        if self._guard.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, number)

    def _leave_to_parent(self) -> None:
        for pipe in (self.input, self._lifeline):
            if not pipe.closed:
                detach(pipe.fileno())


async def _exit_of(process: Popen[bytes], seconds: float) -> None:
    deadline = monotonic() + seconds
    while process.poll() is None and monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def reading(pipe: IO[bytes]) -> AsyncIterator[asyncio.StreamReader]:
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
    try:
        yield reader
    finally:
        transport.close()


@asynccontextmanager
async def writing(pipe: IO[bytes]) -> AsyncIterator[asyncio.StreamWriter]:
    events, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await events.connect_write_pipe(lambda: protocol, pipe)
    writer = asyncio.StreamWriter(transport, protocol, None, events)
    try:
        yield writer
    finally:
        if not transport.is_closing():
            transport.abort()
