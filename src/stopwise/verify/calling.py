"""Calling users' functions, sync or async, from async code, and async code from sync callers."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Job = Callable[[], None]

SIGNAL_SECONDS = 0.2
STILL_RUNNING = "a sync call cannot be cancelled, and was left running"

_waiting_caller: ContextVar[tuple[asyncio.AbstractEventLoop, SimpleQueue[Job]]] = ContextVar("caller")


async def call(function: Callable[..., Any], *arguments: Any, timed: bool = False) -> Any:
    """Await a function's result without blocking the event loop.

    Under `run_sync`, a sync function runs on the caller's own thread, to which objects such as database
    connections are tied. One that is `timed` may have to be abandoned, so it gets a daemon thread.
    """
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return await function(*arguments)
    try:
        result = await _off_loop(function, arguments, timed)
    except asyncio.CancelledError as cancelled:
        cancelled.add_note(STILL_RUNNING)
        raise
    return await result if inspect.isawaitable(result) else result


def _off_loop(function: Callable[..., T], arguments: tuple[Any, ...], timed: bool) -> asyncio.Future[T]:
    future: Future[T] = Future()
    context = copy_context()
    loop, jobs = _waiting_caller.get((None, None))
    if timed or loop is not asyncio.get_running_loop():
        jobs = None

    def job() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(context.run(function, *arguments))
        except StopIteration as error:  # asyncio's futures refuse it, and the waiter would hang
            future.set_exception(RuntimeError(f"the function raised {error!r}"))
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:
            if jobs is not None:  # Ctrl-C or sys.exit on the caller's thread, which then cancels the work
                raise
            future.set_exception(RuntimeError(f"the function raised {error!r}"))

    if jobs is not None:
        jobs.put(job)
    else:
        threading.Thread(target=job, name="stopwise-call", daemon=True).start()
    return asyncio.wrap_future(future)


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a thread of its own, so that this works inside a running event loop too."""
    jobs: SimpleQueue[Job] = SimpleQueue()
    result: Future[T] = Future()
    started: Future[asyncio.Task[Any]] = Future()

    async def main() -> None:
        _waiting_caller.set((asyncio.get_running_loop(), jobs))
        started.set_result(asyncio.current_task())  # type: ignore[arg-type]
        try:
            result.set_result(await work)
        except BaseException as error:
            result.set_exception(error)
        finally:
            jobs.put(lambda: None)

    threading.Thread(target=copy_context().run, args=(asyncio.run, main()), daemon=True).start()
    try:
        while not result.done():
            with suppress(Empty):  # the time-out lets a signal that reached another thread be handled
                jobs.get(timeout=SIGNAL_SECONDS)()
    except BaseException:  # Ctrl-C: let the work record how it ended and end its subprocesses
        with suppress(RuntimeError):
            started.result().get_loop().call_soon_threadsafe(started.result().cancel)
        result.exception()
        raise
    return result.result()
