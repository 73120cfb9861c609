"""Running a user's command with no shell, and leaving nothing of it behind."""

import asyncio
import os
import re
import shlex
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stopwise.core.errors import InputError
from stopwise.wire.files import StrPath

# Runners put their summary last, and this is about a thousand tokens of it.
OUTPUT_TAIL_BYTES = 4000

Argv = str | Sequence[StrPath]

_SHELL_SYNTAX = {"|", "||", "|&", "&", "&&", ">", ">>", "<", "2>&1"}
_SHELLS_WITH_PIPEFAIL = {"bash", "zsh", "ksh"}


def checked_argv(command: Argv) -> list[str]:
    """The command's words. One in which a failure could hide behind a pipe is made safe, or refused."""
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
        lexed = shlex.shlex(command, punctuation_chars=True) if isinstance(command, str) else iter(words)
        syntax = (_SHELL_SYNTAX | {";"} if isinstance(command, str) else _SHELL_SYNTAX).intersection(lexed)
    except ValueError as error:
        raise InputError(f"cannot read the command {command!r}: {error}") from None
    if not words:
        raise InputError("the command is empty")
    if syntax:
        raise InputError(
            f"commands run without a shell, so {min(syntax)!r} would be an argument; "
            "use one verifier for each command, or bash -c '...'"
        )
    for at, word in enumerate(words):
        program, rest = Path(word).name, words[at + 1 :]
        if not any(re.fullmatch(r"-[a-z]*c[a-z]*", flag) for flag in rest):
            continue
        if program in _SHELLS_WITH_PIPEFAIL:
            return [*words[: at + 1], "-o", "pipefail", *rest]
        if program in ("sh", "dash") and any(re.search(r"(?<!\|)\|(?!\|)", script) for script in rest):
            raise InputError(
                f"under {program}, a pipe hides the failure of all but its last command; use bash"
            )
    return words


async def run_process(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[int, str]:
    """The exit status and the end of the output. Cancelling this ends the process and its children."""
    # A file rather than a pipe: it cannot fill memory, and a lingering child cannot hold it open.
    with tempfile.TemporaryFile() as output:
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=cwd,
            env={**os.environ, **env},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = await process.wait()
        finally:
            _end_family(process)
            await process.wait()
        output.seek(max(output.seek(0, os.SEEK_END) - OUTPUT_TAIL_BYTES, 0))
        return status, output.read().decode(errors="replace").strip()


def _end_family(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        import psutil

        with suppress(psutil.Error):  # this also finds children that left the process group
            parent = psutil.Process(process.pid)
            for member in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.Error):
                    member.kill()
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
