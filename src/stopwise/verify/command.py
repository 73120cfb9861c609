"""A command whose exit status is the verdict."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from stopwise.core.state import State
from stopwise.core.verdict import Verdict
from stopwise.verify.base import Verifier
from stopwise.verify.process import Argv, checked_argv, run_process
from stopwise.wire.files import StrPath


class Command(Verifier):
    """`COMPLETE` when the command exits with 0. It runs on a claim, or with `every_step` after each step."""

    def __init__(
        self,
        command: Argv,
        *,
        cwd: StrPath = ".",
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
        every_step: bool = False,
    ) -> None:
        self.argv, self.cwd, self.env = checked_argv(command), Path(cwd).absolute(), dict(env or {})
        self.timeout, self.every_step = timeout, every_step

    async def check(self, state: State) -> Verdict:
        status, output = await run_process(self.argv, self.cwd, self.env)
        if status == 0:
            return Verdict.complete(exit_status=0)
        reason = f"`{shlex.join(self.argv)}` exited with status {status}"
        return Verdict.incomplete(reason, f"{reason}:\n{output}" if output else reason, exit_status=status)
