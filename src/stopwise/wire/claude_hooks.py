"""Claude Code's hook protocol, which its command hooks and the Agent SDK's callbacks both speak."""

import json
from collections.abc import Callable, Container, Sized
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from stopwise.core.decision import Decision
from stopwise.core.errors import InputError
from stopwise.core.step import ToolCall
from stopwise.wire.messages import result_of

ANSWER_TOOL = "StructuredOutput"
"""Carries a typed answer. Once it has run the turn ends, whatever the `Stop` hook says."""
# A reply that only waits for sub-agents. Without a call, saying so again and again would pass for a loop.
WAITING = ToolCall("wait", ran=False)

Answer = dict[str, Any]

_AGENTS_AT_WORK = ("subagent", "workflow")


def comparable(call: ToolCall) -> ToolCall:
    """Without a command's caption, which is for the person and which a looping model rewords each time."""
    if call.name != "Bash" or not isinstance(call.arguments, dict):
        return call
    return structs.replace(call, arguments={k: v for k, v in call.arguments.items() if k != "description"})


class Call(Struct, kw_only=True):
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    tool_response: Any = None

    def as_tool_call(self, failed: Container[str] = ()) -> ToolCall:
        result = result_of(self.tool_response)
        error = self.tool_use_id in failed or (
            isinstance(result, str) and result.startswith("<tool_use_error>")
        )
        return comparable(ToolCall(self.tool_name, self.tool_input, result, error, id=self.tool_use_id))


class _Task(Struct):
    type: str = ""


class Event(Call, kw_only=True):
    hook_event_name: str
    session_id: str
    transcript_path: str | None = None
    cwd: str = "."
    permission_mode: str | None = None
    model: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    agent_transcript_path: str | None = None
    prompt: str = ""
    tool_calls: list[Call] = []
    duration_ms: float | None = None
    last_assistant_message: str | None = None
    background_tasks: list[_Task] = []
    compact_summary: str = ""

    @classmethod
    def parse(cls, data: bytes) -> "Event":
        try:
            # Output cut in the middle of an emoji leaves half a surrogate pair, which msgspec refuses.
            whole = json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace")
            return msgspec.json.decode(whole, type=cls)
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not an event from Claude Code: {error}") from None

    @property
    def housekeeping(self) -> bool:
        """It comes from an agent of the program's own, such as the one that writes summaries."""
        return self.agent_id is not None and not self.agent_type

    @property
    def from_person(self) -> bool:
        """The end of background work is announced as a prompt too."""
        return not self.prompt.lstrip().startswith("<task-notification>")

    @property
    def waits_for_agents(self) -> bool:
        """Such a `Stop` is no claim: the turn goes on when they report."""
        return any(task.type in _AGENTS_AT_WORK for task in self.background_tasks)

    def transcript_of(self, agent_id: str | None) -> str:
        if not agent_id or not self.transcript_path:
            return self.transcript_path or ""
        if agent_id == self.agent_id and self.agent_transcript_path:
            return self.agent_transcript_path
        return str(Path(self.transcript_path.removesuffix(".jsonl"), "subagents", f"agent-{agent_id}.jsonl"))

    def tell(self, text: str) -> Answer:
        """Go on, with this for the model to read."""
        return self._specific(additionalContext=text) if text else {}

    def send_back(self, feedback: str) -> Answer:
        """Refuse a `Stop` in a way that the person sees too."""
        return {"decision": "block", "reason": feedback}

    def deny(self, result: str) -> Answer:
        return self._specific(permissionDecision="deny", permissionDecisionReason=result)

    def halt(self, why: object) -> Answer:
        """End the turn of the agent that this event is from."""
        reason = f"stopwise: {why}"
        answer: Answer = {"continue": False, "stopReason": reason}
        if self.hook_event_name == "UserPromptSubmit":
            return answer | {"decision": "block", "reason": reason}
        return answer | (self.deny(f"Not run. {reason}") if self.hook_event_name == "PreToolUse" else {})

    def _specific(self, **fields: str) -> Answer:
        return {"hookSpecificOutput": {"hookEventName": self.hook_event_name, **fields}}


class Batch(Struct):
    """The ids of one reply's tool calls. Hooks learn of them one by one, and of their results together."""

    allowed: list[str] = []
    held: list[str] = []
    failed: list[str] = []

    def admit(self, event: Event, before_tools: Callable[[Sized], Decision]) -> Answer:
        decision = before_tools([*self.allowed, event.tool_use_id])
        (self.held if decision.stop else self.allowed).append(event.tool_use_id)
        return event.deny(decision.not_run_result) if decision.stop else {}

    def close(self, event: Event) -> list[ToolCall]:
        """The calls with their results. The next batch begins."""
        calls = [
            structs.replace(call.as_tool_call(self.failed), ran=call.tool_use_id not in self.held)
            for call in event.tool_calls
        ]
        self.allowed, self.held, self.failed = [], [], []
        return calls
