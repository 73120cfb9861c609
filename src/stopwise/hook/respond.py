"""Answering one event."""

import signal
from contextlib import suppress

from stopwise.core.errors import StopwiseError
from stopwise.core.verdict import Verdict
from stopwise.hook.session import HANDLERS, NeedsCheck, Session
from stopwise.hook.setup import Setup
from stopwise.hook.store import opened
from stopwise.wire.claude_hooks import Answer, Event


def respond(setup: Setup, event: Event) -> Answer:
    """Claude Code takes a hook that crashes for one that agrees, so every fault becomes an answer."""
    try:
        return _respond(setup, event)
    except Exception as error:
        cause = error if isinstance(error, StopwiseError) else f"{type(error).__name__}: {error}"
        if not setup.fails_closed:
            return {"systemMessage": f"stopwise is not guarding this step: {cause}"}
        with suppress(Exception), opened(setup.project, event.session_id) as state:
            Session(setup, state, event).fail(error)
        return event.halt(cause)


def _respond(setup: Setup, event: Event) -> Answer:
    if event.hook_event_name not in HANDLERS or event.housekeeping:
        return {}
    with opened(setup.project, event.session_id) as state:
        answer = HANDLERS[event.hook_event_name](Session(setup, state, event))
    if not isinstance(answer, NeedsCheck):
        return answer
    verdict = _check(setup, event)
    with opened(setup.project, event.session_id) as state:
        return answer.then(Session(setup, state, event), verdict)


def _check(setup: Setup, event: Event) -> Verdict:
    import asyncio

    async def check() -> Verdict:
        task = asyncio.ensure_future(setup.verifier(event.cwd).run())
        with suppress(NotImplementedError):  # on Windows
            # A person's Esc ends this process, and the check must not outlive it.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await task

    try:
        return asyncio.run(check())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
