"""The real Claude Code program, cut off from everything but a scripted model on loopback."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.adapters.driver import KEY
from tests.adapters.script import Reply

PROGRAM = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled" / "claude"
MODEL = "claude-sonnet-4-5"
CALL_USD = 0.0045
"""A scripted call's 1,000 + 100 tokens, at that model's list price."""


def bash(*commands, **more):
    return Reply(calls=[("Bash", {"command": command}) for command in commands], **more)


def environment(home, server):
    """Built from nothing, so that no key, proxy or setting of the machine reaches the program."""
    (home / "config").mkdir(parents=True, exist_ok=True)
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "HOME": str(home),
        "TMPDIR": str(home),
        "CLAUDE_CONFIG_DIR": str(home / "config"),
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_MODEL": MODEL,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def claude(project, server, prompt, *flags):
    """One headless turn in `project`, and what the program reports of it."""
    done = subprocess.run(
        [PROGRAM, "-p", prompt, "--output-format", "json", "--allowedTools", "Bash,Read,Agent", *flags],
        cwd=project,
        env=environment(project.parent / "home", server),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
        check=False,
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
