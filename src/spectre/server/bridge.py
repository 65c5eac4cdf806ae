"""Either kind of Runtime, as one that can be awaited."""

from functools import partial
from typing import Any, cast

from anyio import CapacityLimiter, to_thread
from starlette.concurrency import run_in_threadpool

from spectre.errors import Invalid
from spectre.runtime.blocking import Runtime
from spectre.runtime.runtime import AsyncRuntime


def awaitable(runtime: AsyncRuntime | Runtime) -> AsyncRuntime:
    if not isinstance(runtime, AsyncRuntime | Runtime):
        raise Invalid.at("runtime", "wrong_type", "must be a Runtime or an AsyncRuntime")
    return cast(AsyncRuntime, _Threaded(runtime)) if isinstance(runtime, Runtime) else runtime


class _Threaded:
    """Makes a blocking Runtime or Instance awaitable, by calling each of its methods in a thread."""

    def __init__(self, blocking: Any) -> None:
        self._blocking = blocking

    def instance(self, id: str) -> "_Threaded":
        return _Threaded(self._blocking.instance(id))

    async def wait_loop(self, id: str, *, timeout: float) -> Any:
        """A wait is long, so it takes none of the threads that all other requests share."""
        return await to_thread.run_sync(
            partial(self._blocking.wait_loop, id, timeout=timeout), limiter=CapacityLimiter(1)
        )

    def watch(self, id: str, **options: Any) -> Any:
        """What it gives can be awaited as it is, so a watcher takes no thread."""
        return self._blocking.watch(id, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._blocking, name)
        return partial(run_in_threadpool, found) if callable(found) else found
