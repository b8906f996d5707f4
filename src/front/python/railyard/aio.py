"""The calls on objects, for asyncio. They take the same arguments.

A call that is cancelled stops its transfer, and ends once it no longer uses the caller's memory.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec

from railyard import _objects
from railyard._calls import CALLS_AT_ONCE, Cancellation, Name, Result, Setting
from railyard._progress import Progress

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

__all__ = ["Writer", "exists", "get", "get_many", "get_range", "put", "remove", "stat"]
_Arguments = ParamSpec("_Arguments")


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """The loop's own pool has a thread for each core, which is too few to wait for a store."""
    return ThreadPoolExecutor(CALLS_AT_ONCE, "railyard")


async def _run(call: Callable[[], Result]) -> Result:
    cancellation = Cancellation()
    task = _threads(os.getpid()).submit(lambda: cancellation.run(call))
    outcome = asyncio.wrap_future(task)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        if not task.cancel():
            cancellation.cancel()
            with suppress(Exception):
                await outcome
        raise


def awaitable(call: Callable[_Arguments, Result]
              ) -> Callable[_Arguments, Coroutine[Any, Any, Result]]:
    """Makes a coroutine function of any of the package's calls."""
    @wraps(call)
    async def on_a_thread(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Result:
        return await _run(partial(call, *arguments, **options))
    return on_a_thread


put = awaitable(_objects.put)
get = awaitable(_objects.get)
get_range = awaitable(_objects.get_range)
get_many = awaitable(_objects.get_many)
list = awaitable(_objects.list_files)
stat = awaitable(_objects.stat)
exists = awaitable(_objects.exists)
remove = awaitable(_objects.remove)


class Writer:
    """Like `railyard.Writer`. Writes take their turns in the order of the calls."""

    def __init__(self, location: Name, *, progress: Progress = None, **settings: Setting) -> None:
        self._open = partial(_objects.Writer, location, progress=progress, **settings)
        self._writer: _objects.Writer | None = None
        self._turn = asyncio.Lock()
        self._is_broken = False

    async def write(self, data: "ReadableBuffer") -> int:
        return await self._in_turn(lambda writer: writer.write(data))

    async def close(self) -> None:
        await self._in_turn(_objects.Writer.close)

    async def abort(self) -> None:
        self._is_broken = True
        async with self._turn:
            if self._writer:
                await _run(self._writer.abort)

    async def __aenter__(self) -> "Writer":
        await self._in_turn(_objects.Writer.tell)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind:
            await self.abort()
        elif self._writer and not self._writer.closed:
            await self.close()

    async def _in_turn(self, call: Callable[[_objects.Writer], Result]) -> Result:
        def run() -> Result:
            self._writer = self._writer or self._open()
            if self._is_broken:
                self._writer.abort()
                raise ValueError(f"{self._writer.name} is not written, as it was aborted, or a "
                                 "write was cancelled")
            return call(self._writer)

        try:
            async with self._turn:
                return await _run(run)
        except asyncio.CancelledError:
            self._is_broken = True  # The stream may lack this write.
            raise
