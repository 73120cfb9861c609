"""What `--json` prints."""

import json
import sys

import msgspec


def print_json(result: object) -> None:
    """One JSON object from dicts, lists, structs and numpy values. NaN becomes null."""
    plain = msgspec.to_builtins(result, enc_hook=lambda value: value.tolist(), str_keys=True)
    # The standard library escapes all that is not ASCII, so the output is safe on any terminal.
    text = json.dumps(plain)
    if sys.stdout.isatty() or "NaN" in text or "Infinity" in text:
        finite = json.loads(text, parse_constant=lambda _: None)
        text = json.dumps(finite, indent=2 if sys.stdout.isatty() else None)
    print(text)
