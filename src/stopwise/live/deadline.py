"""Waiting for a call no longer than a run's deadline allows."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from stopwise.live.run import Run
from stopwise.verify.calling import STILL_RUNNING

T = TypeVar("T")

# Time for a cancelled call to close its connections and end its subprocesses.
CLEAN_UP_SECONDS = 0.25


class Deadline(Exception):
    """A call was cut off."""


async def by_deadline(work: Awaitable[T], run: Run) -> T:
    """The result, or `Deadline`. A call that goes on after it is cancelled marks the run as `abandoned`."""
    if (seconds_left := run.seconds_left) is None:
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
        run.abandoned = True
    except asyncio.CancelledError as cancelled:
        run.abandoned |= STILL_RUNNING in getattr(cancelled, "__notes__", ())
    raise Deadline
