"""Images and files within prompts and results. Providers do not charge for them by their length."""

import re
from typing import Any

from xxhash import xxh3_64_intdigest

from stopwise.core.content import BINARY_TOKENS, BYTES_PER_TOKEN, as_bytes

_IMAGE_BYTES = BINARY_TOKENS * BYTES_PER_TOKEN
# A JSON string, or the rest of a data URL, in base64. That is also the form that `as_bytes` gives to bytes.
_ENCODED = re.compile(rb'(?<=[",])[\w+/-]{%d,}+=*(?=")' % _IMAGE_BYTES)


def at_token_size(value: Any) -> Any:
    """The value itself or, if it holds media, as text in which each is as long as an image's tokens."""
    if isinstance(value, str | bytes | None) or len(data := as_bytes(value)) < _IMAGE_BYTES:
        return value
    shorter, found = _ENCODED.subn(_stand_in, data)
    return shorter.decode(errors="replace") if found else value


def _stand_in(encoded: re.Match[bytes]) -> bytes:
    # In decimal, since hex digits would pass for a random id.
    return (b"image_%d" % xxh3_64_intdigest(encoded[0])).ljust(_IMAGE_BYTES)
