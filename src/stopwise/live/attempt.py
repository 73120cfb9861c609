"""One run of an `AgentLoop`: act, verify, decide, feed back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from stopwise.core.decision import Decision
from stopwise.core.errors import UnknownPrice
from stopwise.core.events import Grant
from stopwise.core.outcome import Outcome
from stopwise.core.signals import Signals
from stopwise.core.state import Note, State
from stopwise.core.step import Step
from stopwise.core.verdict import COMPLETE, VIOLATION, Verdict
from stopwise.live.checkpoint import Checkpoint
from stopwise.live.deadline import Deadline, by_deadline
from stopwise.live.feedback import Feedback
from stopwise.live.run import Run
from stopwise.verify.base import NOT_CHECKED, Verifier
from stopwise.verify.calling import call


class Agent(NamedTuple):
    """The user's functions; see `AgentLoop`."""

    step: Callable[[State], Any]
    verifier: Verifier | None
    estimate: Callable[[State], Any] | None
    on_stop: Callable[[Outcome], Any] | None
    on_rollback: Callable[[State, State], Any] | None
    fallback: Callable[[State, Verdict], Any] | None
    finish_when_complete: bool


class Attempt:
    def __init__(
        self, agent: Agent, run: Run, state: State, good: State, checkpoint: Checkpoint | None
    ) -> None:
        self.agent, self.run, self.state, self.good, self.checkpoint = agent, run, state, good, checkpoint
        self.answer: Any = None
        self.details: dict[str, Any] = {}
        self._has_deadline = run.seconds_left is not None
        self._feedback = Feedback()
        self._granted_at: tuple[int, str | None, float | None] | None = None

    async def go(self, *, check_first: bool = False) -> Outcome:
        with self.run:
            try:
                self.run.before_recording = self._save
                self._save()
                await self._work(check_first)
                return self._end()
            except BaseException as error:
                outcome = self._end(error)
                if isinstance(error, Exception) and not isinstance(error, UnknownPrice):
                    return outcome
                raise

    async def _work(self, check_first: bool) -> None:
        while True:
            try:
                if check_first:  # the run may have been cut off between a step and its verdict
                    check_first = False
                    if await self._verify(claimed=False) and self.agent.finish_when_complete:
                        return None
                await self._take_steps()
            except Deadline:
                self.run.out_of_time()
            if self.run.progress.violation is not None:
                return await self._roll_back(self.run.progress.violation)
            stop = self.run.progress.stop
            if stop is None:
                return None
            if not await self._escalate(stop):
                return await self._close(stop)

    async def _take_steps(self) -> None:
        """Until the agent is done or something stops it."""
        while not (await self._before_call()).stop:
            before = self.state
            decision, claimed = await self._act()
            if self.run.drafted:
                claimed = False
                if self.run.signals is not None and not self.run.signals.calls:
                    self.state = before  # the strong model answers the same question, not the draft
                    continue
            verdict = await self._verify(claimed=claimed)
            accepted = verdict is None or verdict.status is COMPLETE
            if accepted and (claimed or self.agent.finish_when_complete) and not self.run.drafted:
                self.answer = self.answer if claimed else None  # an earlier one was refused
                return
            self._brief(self._feedback.notes(decision, verdict, claimed))
            self._save()
            if self.run.progress.stop is not None:
                return

    async def _act(self) -> tuple[Decision, bool]:
        try:
            result = await self._in_time(self.agent.step, self.state)
        except BaseException:
            self.run.progress.tracker.estimated = True  # the call may have been billed
            raise
        match result:
            case (Mapping() as state, Step() as step, *rest) if len(rest) <= 1:
                answer = rest[0] if rest else None
            case _:
                raise TypeError("a step function gives (state, Step) or (state, Step, answer)")
        claimed = answer is not None or step.claim
        if claimed:
            self.answer = step.text if answer is None else answer
        try:
            self.state = self.state.becomes(state).stamped(self.run.progress.tracker.steps + 1)
        finally:  # the call was paid for, even if its state cannot be kept
            decision = self.run.observe(structs.replace(step, claim=claimed))
        return decision, claimed

    async def _verify(self, *, claimed: bool) -> Verdict | None:
        verdict = None
        if self.agent.verifier is not None:
            snapshot = self.state.stamped(
                self.state.version, claimed=claimed, answer=self.answer if claimed else None
            )
            verdict = await by_deadline(self.agent.verifier(snapshot), self.run)
            self.run.verdict(verdict, claimed=claimed or (self.agent.finish_when_complete and bool(verdict)))
        if verdict is None or not (verdict.fault or verdict.status is VIOLATION or verdict is NOT_CHECKED):
            self.good = self.state
        return verdict

    def _brief(self, notes: Sequence[Note], model: str | None = None) -> None:
        was_good = self.good is self.state
        self.state = self.state.stamped(self.state.version, notes=notes, model=model)
        self.good = self.state if was_good else self.good

    async def _escalate(self, stop: Decision) -> bool:
        # A grant that did not move this very stop would be asked for without end.
        again = self._granted_at == (stop.step, stop.rule, stop.limit)
        if self.agent.on_stop is None or self.run.abandoned or again:
            return False
        outcome = self.run.so_far(self.answer, state=self.state, good_state=self.good)
        grant = await self._hook("on_stop", self.agent.on_stop, outcome)
        self.run.set_clock(outcome.spent.seconds or 0.0)
        if not isinstance(grant, Grant):
            if grant:
                self.run.trail.fault("on_stop gave something other than a Grant or None")
            return False
        self._granted_at = stop.step, stop.rule, stop.limit
        self.run.grant(grant)
        return True

    async def _close(self, stop: Decision) -> None:
        """Make the closing call, if the stop leaves room for one. A fault in it leaves the run as stopped."""
        if not stop.closing:
            return
        try:
            if (await self._before_call(closing=True)).stop:
                return
            self._brief([Note("closing", stop.text, stop.rule or "")], self.state.model)
            await self._act()
            self.details["partial_verdict"] = await self._verify(claimed=True)
        except Exception as error:
            self.run.call_lost()
            self.run.trail.raised("the closing call", error)
        self._brief([])
        if self.run.progress.violation is not None:
            await self._roll_back(self.run.progress.violation)

    async def _roll_back(self, violation: Verdict) -> None:
        bad, self.state, self.answer = self.state, self.good, None
        self.details.pop("partial_verdict", None)
        self._save()
        if self.agent.on_rollback is not None:
            await self._hook("on_rollback", self.agent.on_rollback, bad, self.good)
        if self.agent.fallback is not None:
            self.details["used_fallback"] = True
            await self._hook("the fallback", self._fall_back, self.agent.fallback, violation)

    async def _fall_back(self, fallback: Callable[[State, Verdict], Any], violation: Verdict) -> None:
        self.answer = await self._in_time(fallback, self.good, violation)
        if self.answer is not None and self.agent.verifier is not None:
            self.details["partial_verdict"] = await self._in_time(
                self.agent.verifier.run, self.good, self.answer
            )

    async def _in_time(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await by_deadline(call(function, *arguments, timed=self._has_deadline), self.run)

    async def _hook(self, name: str, hook: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await call(hook, *arguments)
        except Exception as error:
            self.run.trail.raised(name, error)
            return None

    async def _before_call(self, *, closing: bool = False) -> Decision:
        if (route := self.run.route()) is not None:
            self._brief(self.state.notes, route.model)
        if self.agent.estimate is None:
            return self.run.before_call(closing=closing)
        decision = self.run.before_call(await self._in_time(self.agent.estimate, self.state), closing=closing)
        self._save()  # with the reservation, which counts as spent if the process is killed in the call
        return decision

    def _save(self, signals: Signals | None = None) -> None:
        if self.checkpoint is not None:
            try:
                self.checkpoint.write(self.run, self.state, good=self.state is self.good, signals=signals)
            except Exception as error:
                self.run.trail.raised("the checkpoint", error)

    def _end(self, error: BaseException | None = None) -> Outcome:
        if error is not None:
            self.run.call_lost()
        self._save()
        outcome = self.run.finish(self.answer, error, state=self.state, good_state=self.good, **self.details)
        if outcome and self.checkpoint is not None:
            self.checkpoint.path.unlink(missing_ok=True)
        return outcome
