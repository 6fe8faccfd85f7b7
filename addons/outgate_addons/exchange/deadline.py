"""A time limit that costs nothing for a step that never waits, as most steps of most requests do not."""

import asyncio
import types
from collections.abc import Coroutine, Generator
from typing import Any


async def within[T](seconds: float, step: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.wait_for`, but the clock starts when the step first waits. Raises TimeoutError."""
    try:
        awaited = step.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    async with asyncio.timeout(seconds):
        return await _resume(step, awaited)


@types.coroutine
def _resume[T](step: Coroutine[Any, Any, T], awaited: object) -> Generator[object, None, T]:
    """What `await` does, for a coroutine that has already started."""
    try:
        while True:
            try:
                yield awaited
            except BaseException as error:
                awaited = step.throw(error)
            else:
                awaited = step.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
