"""The formats that are read, in the order in which they are tried."""

from stopwise.logs.formats import (
    api_calls,
    atif,
    claude_code,
    claude_stream,
    codex,
    harbor,
    inspect_ai,
    inspect_archive,
    langfuse,
    langsmith,
    messages,
    mini_swe_agent,
    otel,
    recording,
    table,
)

FORMATS = (
    recording.FORMAT,
    atif.FORMAT,
    harbor.FORMAT,
    mini_swe_agent.FORMAT,
    claude_code.FORMAT,
    claude_stream.FORMAT,
    codex.FORMAT,
    inspect_ai.FORMAT,
    inspect_archive.FORMAT,
    langsmith.FORMAT,
    langfuse.FORMAT,
    otel.FORMAT,
    table.FORMAT,
    api_calls.FORMAT,
    messages.FORMAT,  # last, since other formats hold lists of messages too
)
