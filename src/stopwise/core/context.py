"""What is already in a run's context, kept as hashes so that a step costs only its own size."""

from msgspec import Struct
from xxhash import xxh3_64_intdigest as digest

from stopwise.core import content
from stopwise.core.signals import CallSignals
from stopwise.core.step import ToolCall

# Well over a million tokens of distinct lines: no context holds more, so the oldest are surely gone.
MOST_REMEMBERED = 150_000
# Results are kept whole only for this many calls, to compare them apart from times and random ids.
RECENT_CALLS = 32
VERSIONS_PER_CALL = 3
# A call's purpose shows in its name and first arguments; further on is the payload.
CALL_HEAD_BYTES = 48

_BLANK = digest(b"")


class Context(Struct):
    """Gives equal calls, results and texts equal numbers, and counts the chunks that are new."""

    chunks: set[int] = set()
    sentences: set[int] = set()
    calls: dict[int, int] = {}
    results: dict[int, int] = {}
    texts: dict[int, int] = {}
    recent: dict[int, list[tuple[int, list[bytes]]]] = {}

    @property
    def overfull(self) -> bool:
        return len(self.chunks) + len(self.sentences) + len(self.calls) + len(self.texts) > MOST_REMEMBERED

    def add_call(self, call: ToolCall, number: int) -> CallSignals:
        arguments = content.as_bytes(call.arguments)
        request = call.name.encode("utf-8", "replace") + b" " + arguments
        first_call = self.calls.setdefault(digest(request), number)

        data = content.as_bytes(call.result)
        if isinstance(call.result, str) or not isinstance(call.result, bytes | bytearray | memoryview):
            lines, head = content.chunks_of(data), data[: content.SHORT_BYTES].lower()
            tokens = content.tokens_in(len(data))
        else:
            lines, head = [b"%d" % digest(data)], b"binary"
            tokens = min(content.BINARY_TOKENS, content.tokens_in(len(data)))

        call_head = request[: len(call.name) + CALL_HEAD_BYTES].lower()
        search = call.chunk_ids is not None or content.searches(call_head)
        if call.chunk_ids is None:
            found = set(map(digest, content.without_echo(lines, call.arguments) if search else lines))
            found.discard(_BLANK)
            chunks = len(found)
        else:
            # The seed keeps an id apart from a line that reads the same.
            ids = [repr(chunk_id).encode() for chunk_id in call.chunk_ids]
            found, chunks = {digest(chunk_id, 1) for chunk_id in ids}, len(ids)
            data, lines = b"\n".join([data, *ids]), [*lines, *ids]
        known = len(self.chunks)
        self.chunks |= found

        short = len(data) <= content.SHORT_BYTES
        error = content.opens_like_error(head) if call.error is None else bool(call.error)
        empty = not chunks or (call.chunk_ids is None and short and content.says_nothing(head))
        repeat = first_call != number
        failure = error or b"fail" in head or b"error" in head
        return CallSignals(
            call.name,
            first_call,
            self._number_of_result(data, lines, first_call, number, failure),
            tokens,
            chunks,
            len(self.chunks) - known,
            content.tokens_in(len(arguments)),
            repeat,
            error,
            empty,
            search,
            repeat
            and not error
            and (content.says_to_wait(head, short=short) or (short and content.sleeps(call_head))),
        )

    def _number_of_result(
        self, data: bytes, lines: list[bytes], call: int, number: int, failure: bool
    ) -> int:
        key = digest(data)
        result = self.results.get(key)
        versions = self.recent.pop(call, [])
        if result is None:
            alike = (
                known
                for known, other in versions
                if content.differ_only_by_chance(lines, other, failure=failure)
            )
            result = self.results[key] = next(alike, number)
        if all(known != result for known, _ in versions):
            versions = [(result, lines), *versions[: VERSIONS_PER_CALL - 1]]
        self.recent[call] = versions
        if len(self.recent) > RECENT_CALLS:
            del self.recent[next(iter(self.recent))]
        return result

    def add_text(self, text: bytes, step: int) -> int:
        """The first step that wrote this text."""
        return self.texts.setdefault(digest(text), step)

    def text_novelty(self, text: bytes) -> float:
        sentences = list(map(digest, content.sentences_of(text.lower())))
        known = len(self.sentences)
        self.sentences.update(sentences)
        return (len(self.sentences) - known) / len(sentences) if sentences else 0.0
