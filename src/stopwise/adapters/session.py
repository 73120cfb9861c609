"""One run inside a framework. An adapter reports what happens, and does what it is told.

    before_call ─▶ replied ─▶ tool or held, returned ─▶ before_call ─▶ … ─▶ replied ─▶ claimed ─▶ end

`before_call` gives `None` when the run must stop, and `claimed` gives `False` when it must go on.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from stopwise.adapters.guard import Guard
from stopwise.adapters.turn import Turn, as_text, call_as_data
from stopwise.adapters.unfinished import Unfinished
from stopwise.adapters.watching import current_watch
from stopwise.core.content import tokens_in
from stopwise.core.decision import CONTINUE, Decision
from stopwise.core.errors import UnknownPrice
from stopwise.core.outcome import Outcome, RunStopped
from stopwise.core.state import State
from stopwise.core.step import Estimate, Step, ToolCall, Usage
from stopwise.core.verdict import Verdict
from stopwise.live.deadline import Deadline, by_deadline
from stopwise.live.feedback import Feedback
from stopwise.live.opening import Resumed
from stopwise.live.run import CURRENT_RUN, Run
from stopwise.verify.calling import call, run_sync

T = TypeVar("T")

DRAFT_TEXT = "That was a draft. Check it against the work so far, and give your final answer in full."
CUT_OFF_TEXT = "Not finished: the run reached its deadline."
# A window that slides keeps about its length, and must not wipe the evidence of a loop at every step.
COMPACTED_BELOW = 0.75


class NextCall(NamedTuple):
    note: str
    """To add to the history as a user's message, unless it is empty."""
    routed: Any
    """The model to call in place of the agent's own, if any."""
    closing: bool
    """The model is to answer, and call no tool."""


class NoResult(str):
    """What the model is told in place of a tool's result."""


class Session:
    def __init__(self, guard: Guard, *, sync: bool = False, after: Outcome | None = None) -> None:
        """With `sync`, the functions that it is given are sync, and its own methods are run by `now`."""
        self.guard, self.sync, self._watch = guard, sync, current_watch()
        options, grant = guard.options, None
        if self._watch is not None:
            guard.check_router(self._watch.options)
            options, grant = options | self._watch.options, self._watch.grant
            after, self._watch.resume = after or self._watch.resume, None
        if after is None:
            self.run = Run(guard.policy, options)
        else:
            options = options | {"run_id": after.run_id, "task_id": after.task_id}
            self.run = Run(guard.policy, options, Resumed(after.spent, after.granted, after.shadow))
        if grant is not None:
            self.run.grant(grant)
        self.answer: Any = None
        self.abandoned = False
        self._state = after.state if after is not None and after.state else State(texts=[], calls=[])
        self._not_in_state: list[Step] = []
        self._turn: Turn | None = None
        self._feedback = Feedback()
        self._notes: list[str] = []
        self._prompt = ""
        self._asked: str | None = None
        self._messages = self._longest_reply = 0
        self._first, self._closing, self._sent_back = True, False, False
        self._own_limit = ""
        self._closing_verdict: Verdict | None = None
        self._reserves = any(
            run.options.get("budget")
            or any(limit.measure in ("tokens", "cost_usd") for limit in run.policy.limits)
            for run in (self.run, *self.run.ancestors)
        )
        self.has_deadline = self.run.seconds_left is not None
        self.may_hold = (
            self._reserves or self.has_deadline or guard.policy.closing_call or guard.limits("tool_calls")
        )
        """Whether a tool call can ever be held back, for a framework in which watching for that costs time."""

    async def before_call(
        self, model: Any, sent: Callable[[], Any], *, messages: int = 0, max_output: int | None = None
    ) -> NextCall | None:
        """`sent` gives the text of the request, and `messages` is its length, by which compaction shows."""
        run = self.run
        if self._turn is not None:
            await self._judge(claimed=False)
        if self._own_limit:
            self.halt(self._own_limit, f"it reached the framework's own {self._own_limit}")
        if self._closing or run.progress.violation is not None or run.outcome is not None:
            return None
        if messages < COMPACTED_BELOW * self._messages:
            run.compacted()
        self._messages, routed = messages, self._route()
        self._asked, own_limit = self.guard.describe(model if routed is None else routed)
        self._prompt = as_text(sent()) if self._first else "".join(self._notes)
        estimate = self._estimate(max_output or own_limit) if self._reserves else None
        decision = run.before_call(estimate)
        if decision.stop:
            if not decision.closing or run.before_call(estimate, closing=True).stop:
                return None
            self._closing, self._notes = True, [decision.text]
        self._sent_back = False
        return NextCall(self.take_note(), routed, self._closing)

    def replied(self, text: str, calls: Sequence[ToolCall], usage: Usage | None, model: str | None) -> None:
        """The model's reply, before any tool runs. `calls` leaves out a tool that only carries the answer."""
        if usage is not None and not usage.input_tokens:  # frameworks put zeros where none was reported
            usage = None
        self._first, own = False, self.run.prices.own
        if not model or (self._asked in own and model not in own):
            model = self._asked
        if calls and usage is not None and self._reserves:
            self._reserve_what_was_used(usage, model)
        self._turn = Turn(text, calls, usage, model, self.run.before_tools(calls) if calls else CONTINUE)

    @property
    def awaits_tools(self) -> bool:
        return self._turn is not None and bool(self._turn.allowed or self._turn.held)

    def held(self, call_id: str | None) -> NoResult | None:
        """The result of a tool call that must not run."""
        for call_ in () if self._turn is None else self._turn.held:
            if call_.id == call_id:
                return NoResult(call_.result)
        return None

    async def tool(self, call_id: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a tool, if it may, as the parent of any agent that it starts."""
        if held := self.held(call_id):
            return held
        try:
            with self.as_parent():
                return await self.timed(function, *arguments)
        except Deadline:
            self.abandoned = True  # frameworks run sync tools on threads, which nothing can end
            return NoResult(CUT_OFF_TEXT)
        except RunStopped as stopped:
            return NoResult(Unfinished(stopped.outcome))

    def returned(self, call_id: str | None, result: Any, error: bool | None = None) -> None:
        if self._turn is not None:
            self._turn.results[call_id] = result, error

    async def claimed(self, answer: Any, *, last: bool = False) -> bool:
        """The agent says that it is done. Whether the run may end, be it finished or stopped.

        With `last`, the framework cannot send the answer back.
        """
        if self._turn is None:  # no model call lies behind it
            if self.run.progress.stop is not None:
                return True
            last = True
        self.answer = answer
        accepted, stop = await self._judge(claimed=True, last=last), self.run.progress.stop
        if accepted or last or self._closing or (stop is not None and not stop.closing):
            return True
        self._sent_back = True
        return False

    def at_own_limit(self, name: str) -> None:
        """The limit that the user gave the framework allows no further call. The next one stops the run."""
        self._own_limit = name

    def take_note(self) -> str:
        """For a framework that needs words to send an answer back. Otherwise `before_call` gives them."""
        notes, self._notes = self._notes, []
        return "\n\n".join(notes)

    async def timed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or `Deadline`."""
        if not self.has_deadline:
            return function(*arguments) if self.sync else await function(*arguments)
        work = call(function, *arguments, timed=True) if self.sync else function(*arguments)
        try:
            return await self._wait(work)
        except Deadline:
            self.abandoned |= self.sync
            raise

    async def stream(self, events: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """The events, or `Deadline`. Agents begun on the way are this run's sub-agents."""
        async with aclosing(events):
            while True:
                try:
                    # In this very task, since frameworks keep their tracing context across events.
                    async with asyncio.timeout(self.run.seconds_left if self.has_deadline else None) as limit:
                        with self.as_parent():
                            event = await anext(events)
                except StopAsyncIteration:
                    return
                except TimeoutError:
                    if limit.expired():
                        raise Deadline from None
                    raise
                yield event

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        token = CURRENT_RUN.set(self.run)
        try:
            yield
        finally:
            CURRENT_RUN.reset(token)

    def out_of_time(self) -> None:
        self.abandoned |= self.awaits_tools
        self._observe(claimed=False)
        self.run.out_of_time()

    def halt(self, rule: str, reason: str) -> None:
        """Stop for a cause outside the policy, such as a limit that the user gave the framework."""
        self._observe(claimed=False)
        if self.run.progress.stop is None:
            self.run.halt(rule, reason)

    def pause(self) -> None:
        """The framework hands back to its caller with tool calls open. That is no error, and no answer."""
        self.halt("paused", "it waits for a person or an outside tool")
        self.finish()

    def taken_up(self) -> None:
        """The framework has paused the run, and now goes on with it for another caller."""
        self._watch = current_watch()
        self.run.set_clock(self.run.progress.seconds)

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.finish(error)
            raise

    def end(self, history: Any) -> Unfinished | None:
        """Raise `RunStopped` unless the run finished. With `partial`, give what stands for the answer."""
        outcome = self.finish()
        if outcome:
            return None
        if not self.guard.partial:
            raise RunStopped(outcome, history)
        return Unfinished(outcome)

    def finish(self, error: BaseException | None = None) -> Outcome:
        if self.run.outcome is not None:
            return self.run.outcome
        with suppress(UnknownPrice):  # nothing is left to limit
            self._observe(claimed=False)
        if self._sent_back and error is None and self.run.drafted:
            self.halt("framework", "its answer is a draft, which could not be sent back")
        violated = self.run.progress.violation is not None
        outcome = self.run.finish(
            None if violated else self.answer,
            error,
            state=self._snapshot(),
            abandoned=self.abandoned,
            partial_verdict=None if violated else self._closing_verdict,
        )
        if self._watch is not None:
            self._watch.outcomes.append(outcome)
        return outcome

    async def _judge(self, *, claimed: bool, last: bool = False) -> bool:
        decision, verdict, verifier = self._observe(claimed), None, self.guard.verifier
        if claimed and self.run.drafted and not (last or self._closing):
            self._notes.append(DRAFT_TEXT)
            return False
        if verifier is not None and (claimed or verifier.every_step):
            state = self._snapshot()
            state = state.stamped(state.version, claimed=claimed, answer=self.answer if claimed else None)
            try:
                with self.as_parent():
                    verdict = await self._wait(verifier(state))
            except Deadline:
                self.out_of_time()
                return False
            self.run.verdict(verdict, claimed=claimed)
            self._closing_verdict = verdict if self._closing and claimed else None
        if claimed and (verdict is None or verdict):
            return True
        self._notes += [note.text for note in self._feedback.notes(decision, verdict, claimed)]
        return False

    def _observe(self, claimed: bool) -> Decision:
        turn, self._turn = self._turn, None
        if turn is None:
            return CONTINUE
        step = turn.as_step(self._prompt, self.answer if claimed else None, claimed)
        self._not_in_state.append(step)
        self._longest_reply = max(self._longest_reply, step.usage.output_tokens if step.usage else 0)
        return self.run.observe(step)

    def _snapshot(self) -> State:
        steps, self._not_in_state = self._not_in_state, []
        calls = [call_as_data(call) for step in steps for call in step.calls if call.ran]
        state = self._state.append("calls", *calls).append("texts", *(s.text for s in steps if s.text))
        self._state = state.stamped(self.run.progress.tracker.steps)
        return self._state

    def _route(self) -> Any:
        if (route := self.run.route()) is None:
            return None
        try:
            return self.guard.model(route.model)
        except Exception as error:
            self.run.trail.fault("the router chose a model that cannot be used", error)
            return None

    def _estimate(self, max_output: int | None) -> Estimate:
        history = 0 if self._first else self.run.progress.tracker.context_tokens
        return Estimate(
            input_tokens=history + tokens_in(len(self._prompt)),
            max_output_tokens=max_output or self._longest_reply,
            model=self._asked,
        )

    def _reserve_what_was_used(self, usage: Usage, model: str | None) -> None:
        """A step is charged once its tools have run. Until then, sub-agents must not spend the same money."""
        tokens, dollars = self.run.progress.reserved or (0, None)
        cost = None if model is None else self.run.prices.cost(model, usage)
        if not self._closing and (usage.tokens > tokens or (cost or 0) > (dollars or 0)):
            self.run.before_call(Estimate(input_tokens=usage.tokens, model=model, cost_usd=cost))

    async def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        timed = by_deadline(work, self.run.seconds_left)
        try:
            return run_sync(timed) if self.sync else await timed
        except Deadline as deadline:
            self.abandoned |= deadline.abandoned
            raise


def now(work: Coroutine[Any, Any, T]) -> T:
    """The result of a sync session's method. It never waits for an event loop, so it needs none."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("only a sync session can be run without an event loop")
