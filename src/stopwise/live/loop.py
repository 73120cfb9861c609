"""`AgentLoop`: the settings of a verified loop, and the ways to start and resume it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from stopwise.core.errors import InputError
from stopwise.core.events import Grant
from stopwise.core.outcome import Outcome
from stopwise.core.policy import PolicyData
from stopwise.core.state import State
from stopwise.core.step import Estimate
from stopwise.core.verdict import Verdict
from stopwise.live.attempt import Agent, Attempt
from stopwise.live.opening import Resumed, new_run_id
from stopwise.live.options import RunOptions, refuse_unknown
from stopwise.live.run import Run
from stopwise.verify.base import VerifierLike, as_verifier
from stopwise.verify.calling import run_sync
from stopwise.wire.files import StrPath

if TYPE_CHECKING:
    from stopwise.live.checkpoint import Checkpoint


class AgentLoop:
    """Runs `step` until the agent is done and the verifier agrees, or the policy stops it.

    `step(state)` gives `(state, Step)`, or `(state, Step, answer)` to claim that it is done. It, the verifier
    and the hooks may be sync or async. One loop can serve many runs at once.

    - `estimate(state)`: the most that the coming call may use, which is then reserved.
    - `on_stop(outcome)`: gives a `Grant` to go on, or `None` to give up.
    - `on_rollback(bad_state, good_state)`: undoes outside effects after a violation.
    - `fallback(good_state, verdict)`: gives a partial answer after a violation.
    - `finish_when_complete`: end at the first `COMPLETE`, without waiting for a claim.
    - `checkpoint`: a folder from which a killed run can resume.
    """

    def __init__(
        self,
        step: Callable[[State], Any],
        *,
        policy: PolicyData | None = None,
        verify: VerifierLike | None = None,
        estimate: Callable[[State], Estimate | None] | None = None,
        on_stop: Callable[[Outcome], Any] | None = None,
        on_rollback: Callable[[State, State], Any] | None = None,
        fallback: Callable[[State, Verdict], Any] | None = None,
        finish_when_complete: bool = False,
        checkpoint: StrPath | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        refuse_unknown(options)
        verifier = None if verify is None else as_verifier(verify)
        if finish_when_complete and (verifier is None or verifier.guard):
            raise InputError("finish_when_complete needs a verifier that says when the task is done")
        if not isinstance(policy, PolicyData | None):
            raise TypeError(f"policy= takes a Policy, such as Policy({policy!r})")
        self._agent = Agent(step, verifier, estimate, on_stop, on_rollback, fallback, finish_when_complete)
        self.policy, self._folder, self._options = policy or PolicyData(), checkpoint, options

    async def run(self, state: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Outcome:
        start = State().becomes(state or {}).stamped(0)
        verifier = self._agent.verifier if self._agent.finish_when_complete else None
        if verifier is not None and await verifier(start.stamped(0, claimed=True)):
            raise InputError("finish_when_complete is refused: the verifier passes before any work is done")
        options = self._options | options
        run_id = options["run_id"] = str(options.get("run_id") or new_run_id())
        checkpoint = self._checkpoint_of(run_id)
        if checkpoint is not None and checkpoint.path.exists():
            checkpoint.close(remove=False)
            raise InputError("this run has a checkpoint; resume it, or use another run_id", checkpoint.path)
        return await Attempt(
            self._agent, self._start(options, None, checkpoint), start, start, checkpoint
        ).go()

    async def resume(
        self, source: Outcome | StrPath, grant: Grant | None = None, **options: Unpack[RunOptions]
    ) -> Outcome:
        """Go on from an outcome or a checkpoint file, with the spend intact. `grant` raises the limits."""
        from stopwise.live.checkpoint import Checkpoint

        if isinstance(source, Outcome) and (source or source.state is None):
            raise InputError(
                f"only an unfinished run of an AgentLoop can resume; this one is {source.status}"
            )
        if not isinstance(source, Outcome) and not Path(source).is_file():
            raise InputError("there is no such checkpoint", source)
        checkpoint = (
            self._checkpoint_of(source.run_id) if isinstance(source, Outcome) else Checkpoint(Path(source))
        )
        saved = None if checkpoint is None else checkpoint.load()
        names: RunOptions
        if saved is not None:  # it is never behind an outcome, which may already have been resumed once
            header = saved.header
            names = {"run_id": header.run_id, "task_id": header.task_id}
            names |= {"workflow": header.workflow, "tenant": header.tenant}
            state, good, resumed = saved.state, saved.good, saved.last.resumed
        elif isinstance(source, Outcome) and source.state is not None:
            names = {"run_id": source.run_id, "task_id": source.task_id}
            state, good, resumed = (
                source.state,
                source.state,
                Resumed(source.spent, source.granted, source.shadow),
            )
        else:
            if checkpoint is not None:
                checkpoint.close(remove=False)
            raise InputError(
                "this checkpoint holds nothing, as the run never began; run the task anew", source
            )
        run = self._start(self._options | names | options, resumed, checkpoint)
        if saved is not None and saved.last.signals is not None:
            run.trail.write(saved.last.signals)
        if grant is not None:
            run.grant(grant)
        return await Attempt(self._agent, run, state, good, checkpoint).go(check_first=True)

    def run_sync(self, state: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Outcome:
        return run_sync(self.run(state, **options))

    def resume_sync(
        self, source: Outcome | StrPath, grant: Grant | None = None, **options: Unpack[RunOptions]
    ) -> Outcome:
        return run_sync(self.resume(source, grant, **options))

    def checkpoints(self) -> list[Path]:
        """Those of the runs that have not finished."""
        from stopwise.live.checkpoint import SUFFIX

        return [] if self._folder is None else sorted(Path(self._folder).glob(f"*{SUFFIX}"))

    def _checkpoint_of(self, run_id: str) -> "Checkpoint | None":
        if self._folder is None:
            return None
        from stopwise.live.checkpoint import Checkpoint

        return Checkpoint.of(self._folder, run_id)

    def _start(self, options: RunOptions, resumed: Resumed | None, checkpoint: "Checkpoint | None") -> Run:
        try:
            return Run(self.policy, options, resumed)
        except BaseException:
            if checkpoint is not None:
                checkpoint.close(remove=False)
            raise
