"""Generates Claude Code logs of any size: python -m benchmarks.claude_code_logs FOLDER MEGABYTES [--one-file]

The shape follows public session files: a line for each block of a reply, tool output logged twice, about
9 KB a step, sub-agents in their own files, compaction, and some forks. The text is Python's own source.
"""

import argparse
import random
import sysconfig
import uuid
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from msgspec.json import encode

MODELS = ("claude-sonnet-4-5-20250929", "claude-opus-4-5-20251101", "claude-haiku-4-5-20251001")
START = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
COMPACT_AT_TOKENS = 160_000


def source_files():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files = [(f"/home/dev/app/{path.name}", path.read_text("utf-8").splitlines()) for path in paths]
    return [
        (name, lines, [f"{number:6}→{line}" for number, line in enumerate(lines, 1)])
        for name, lines in files
        if len(lines) > 200
    ]


class Session:
    def __init__(self, rng, files, totals, session_id, agent_id=None):
        self.rng, self.totals = rng, totals
        self.files = rng.sample(files, 12)
        self.common = {"isSidechain": agent_id is not None, "userType": "external", "cwd": "/home/dev/app"}
        self.common |= {"sessionId": session_id, "version": "2.1.63", "gitBranch": "main"}
        self.common |= {"agentId": agent_id} if agent_id else {}
        self.model = MODELS[2] if agent_id else rng.choice(MODELS[:2])
        self.now = START + rng.uniform(0, 30 * 86400)
        self.cached, self.fresh = 0, 14_000
        self.parent = None
        self.lines = []

    def log(self, **fields):
        self.now += self.rng.uniform(0.1, 4)
        own = random_id(self.rng)
        when = datetime.fromtimestamp(self.now, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        record = {"parentUuid": self.parent, **self.common, **fields, "uuid": own, "timestamp": when}
        self.lines.append(encode(record) + b"\n")
        self.parent = own

    def excerpt(self, most):
        name, lines, numbered = self.rng.choice(self.files)
        start = self.rng.randrange(len(lines) - 50)
        end = start + self.rng.randint(1, most)
        return name, "\n".join(lines[start:end]), "\n".join(numbered[start:end])

    def tool(self):
        """A call's name and input, what the model is shown, and what is logged beside it."""
        kind = self.rng.choices(["Read", "Bash", "Grep", "Edit"], [30, 35, 15, 20])[0]
        name, text, numbered = self.excerpt({"Read": 300, "Bash": 60, "Grep": 40, "Edit": 12}[kind])
        if kind == "Read":
            asked = {"file_path": name, "offset": len(text)}
            return kind, asked, numbered, {"type": "text", "file": {"filePath": name, "content": text}}
        if kind == "Edit":
            asked = {"file_path": name, "old_string": text, "new_string": self.excerpt(15)[1]}
            shown = f"The file {name} has been updated:\n{numbered}"
            return kind, asked, shown, {**asked, "originalFile": self.excerpt(300)[1]}
        asked = (
            {"command": f"pytest -q {name} -k case_{len(text)}"} if kind == "Bash" else {"pattern": text[:30]}
        )
        return kind, asked, text, {"stdout": text, "stderr": "", "interrupted": False}

    def step(self, last):
        rng = self.rng
        calls = [] if last else [self.tool() for _ in range(rng.choices([1, 2, 3], [85, 10, 5])[0])]
        ids = [f"toolu_{rng.getrandbits(96):024x}" for _ in calls]
        blocks = [
            {"type": "tool_use", "id": call_id, "name": name, "input": asked}
            for call_id, (name, asked, _, _) in zip(ids, calls, strict=True)
        ]
        if last or rng.random() < 0.6:
            blocks.insert(0, {"type": "text", "text": self.excerpt(8)[1]})
        if rng.random() < 0.2:
            signature = rng.randbytes(300).hex()
            blocks.insert(0, {"type": "thinking", "thinking": self.excerpt(20)[1], "signature": signature})
        output = rng.randint(40, 600)
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": self.fresh,
            "cache_read_input_tokens": self.cached,
            "cache_creation": {"ephemeral_5m_input_tokens": self.fresh, "ephemeral_1h_input_tokens": 0},
            "output_tokens": 2,
            "service_tier": "standard",
        }
        reply = {"model": self.model, "id": f"msg_{rng.getrandbits(96):024x}", "type": "message"}
        request_id = f"req_{rng.getrandbits(96):024x}"
        for block in blocks:
            stop = None if block is not blocks[-1] else "end_turn" if last else "tool_use"
            usage["output_tokens"] = output if stop else 2
            message = {**reply, "role": "assistant", "content": [block], "stop_reason": stop, "usage": usage}
            self.log(message=message, requestId=request_id, type="assistant")
        self.totals.update(steps=1, input_tokens=3 + self.fresh + self.cached, output_tokens=output)
        self.cached, self.fresh = self.cached + self.fresh, output
        for call_id, (_, _, shown, beside) in zip(ids, calls, strict=True):
            result = {"tool_use_id": call_id, "type": "tool_result", "content": shown}
            self.log(type="user", message={"role": "user", "content": [result]}, toolUseResult=beside)
            self.fresh += len(shown) // 4

    def work(self, turns):
        for _ in range(turns):
            self.log(type="user", message={"role": "user", "content": self.excerpt(6)[1]})
            for left in reversed(range(int(self.rng.lognormvariate(2.3, 0.8)) + 1)):
                if self.cached > COMPACT_AT_TOKENS:
                    self.log(type="system", subtype="compact_boundary")
                    summary = {"role": "user", "content": self.excerpt(100)[1]}
                    self.log(type="user", message=summary, isCompactSummary=True)
                    self.cached, self.fresh = 14_000, 3000
                self.step(last=not left)
        return b"".join(self.lines)


def random_id(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def files_of_logs(totals, seed):
    rng, files = random.Random(seed), source_files()
    while True:
        session_id, project = random_id(rng), f"-home-dev-app-{rng.randrange(20)}"
        session = Session(rng, files, totals, session_id)
        started = session.now
        yield f"{project}/{session_id}.jsonl", session.work(int(rng.lognormvariate(1.2, 0.9)) + 1)
        for _ in range(rng.choices([0, 1, 3], [70, 20, 10])[0]):
            agent_id = f"a{rng.getrandbits(64):016x}"
            agent = Session(rng, files, totals, session_id, agent_id)
            agent.now = rng.uniform(started, session.now)
            yield f"{project}/{session_id}/subagents/agent-{agent_id}.jsonl", agent.work(1)
        if rng.random() < 0.03:
            fork_id = session.common["sessionId"] = random_id(rng)
            yield f"{project}/{fork_id}.jsonl", session.work(2).replace(session_id.encode(), fork_id.encode())


def generate(folder, size, *, one_file=False, seed=0):
    """Writes at least `size` bytes under `folder`/projects, and gives the true totals."""
    totals = Counter()
    for name, data in files_of_logs(totals, seed):
        path = Path(folder, "projects", "-home-dev-app/all.jsonl" if one_file else name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
        totals.update(bytes=len(data))
        if totals["bytes"] >= size:
            break
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("megabytes", type=int)
    parser.add_argument("--one-file", action="store_true")
    args = parser.parse_args()
    print(dict(generate(args.folder, args.megabytes * 10**6, one_file=args.one_file)))
