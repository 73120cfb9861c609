"""Waiting for a call no longer than a run's deadline allows."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from stopwise.verify.calling import STILL_RUNNING

T = TypeVar("T")

# Time for a cancelled call to close its connections and end its subprocesses.
CLEAN_UP_SECONDS = 0.25


class Deadline(Exception):
    def __init__(self, abandoned: bool = False) -> None:
        self.abandoned = abandoned
        """The call did not end when it was cancelled."""


async def by_deadline(work: Awaitable[T], seconds_left: float | None) -> T:
    if seconds_left is None:
        return await work
    # Not asyncio.timeout, which would wait for a call that ignores its cancellation.
    task = asyncio.ensure_future(work)
    try:
        done, _ = await asyncio.wait([task], timeout=max(seconds_left, 0))
    finally:
        if task.cancel():
            task.add_done_callback(lambda late: late.cancelled() or late.exception())
            await asyncio.wait([task], timeout=CLEAN_UP_SECONDS)
    if done:
        return task.result()
    try:
        task.exception()
    except asyncio.InvalidStateError:
        raise Deadline(abandoned=True) from None
    except asyncio.CancelledError as cancelled:
        raise Deadline(abandoned=STILL_RUNNING in getattr(cancelled, "__notes__", ())) from None
    raise Deadline
