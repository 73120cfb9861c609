"""The formats that are read, in the order in which they are tried."""

from stopwise.logs.formats import api_calls, atif, claude_code, codex, messages, mini_swe_agent, recording

FORMATS = (
    recording.FORMAT,
    atif.FORMAT,
    mini_swe_agent.FORMAT,
    claude_code.FORMAT,
    codex.FORMAT,
    api_calls.FORMAT,
    messages.FORMAT,  # last, since other formats hold lists of messages too
)
