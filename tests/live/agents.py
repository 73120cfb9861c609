"""Small step functions for tests of the loop."""

import json

from stopwise import Step, ToolCall, Usage


def work(n, cost=0.1, **more):
    return Step(calls=[ToolCall("work", n, f"result {n}")], usage=Usage(100, 10), cost_usd=cost, **more)


def counter(done_at=None, seen=None):
    """Counts up, and claims to be done from `done_at` on. Notes that reach it go into `seen`."""

    def step(state):
        n = state.get("n", 0) + 1
        if seen is not None:
            seen.extend((n, note.kind, note.text) for note in state.notes)
        closing = any(note.kind == "closing" for note in state.notes)
        if closing or (done_at is not None and n >= done_at):
            return (
                state.set(n=n),
                Step(text=f"reached {n}", usage=Usage(100, 10), cost_usd=0.1),
                f"answer {n}",
            )
        return state.set(n=n).append("history", n), work(n)

    return step


def recorded(folder, kind=None):
    lines = [json.loads(line) for file in sorted(folder.iterdir()) for line in file.read_text().splitlines()]
    return [line for line in lines if kind in (None, line["kind"])]
