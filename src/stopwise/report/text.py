"""Text from logs, made safe to print."""

import re

# Control characters can move the cursor or set the clipboard, and direction marks can reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    def escaped(found: re.Match[str]) -> str:
        return "\n" if keep_lines and found[0] == "\n" else ascii(found[0])[1:-1]

    return _UNPRINTABLE.sub(escaped, text)
