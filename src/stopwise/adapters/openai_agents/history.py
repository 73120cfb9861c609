"""A run's input items, with the notes that were added to them."""

from typing import Any

from agents import ModelResponse

from stopwise.adapters.session import CUT_OFF_TEXT


class History:
    def __init__(self, *, kept_by_provider: bool) -> None:
        self.kept_by_provider = kept_by_provider
        """Each request then holds only what is new."""
        self.reply: ModelResponse | None = None
        self.results: dict[str, object] = {}
        self._sent: list[Any] = []
        self._notes: list[tuple[int, Any]] = []

    def before_call(self, items: list[Any]) -> None:
        """The SDK keeps nothing that a filter adds, so each note is put back in its place for every call."""
        self._notes = [(place, note) for place, note in self._notes if _is_boundary(items, place)]
        self._sent, self.reply, self.results = list(items), None, {}
        for place, note in reversed(self._notes):
            self._sent.insert(place, note)

    def with_note(self, text: str) -> list[Any]:
        if text:
            note = {"role": "user", "content": text}
            if not self.kept_by_provider:
                self._notes.append((len(self._sent) - len(self._notes), note))
            self._sent.append(note)
        return list(self._sent)

    def items(self) -> list[Any]:
        """With a result for every call, also where the run ends within a step."""
        if self.reply is None:
            return list(self._sent)
        ids = [item.call_id for item in self.reply.output if item.type == "function_call"]
        results = [
            {
                "type": "function_call_output",
                "call_id": id_,
                "output": str(self.results.get(id_, CUT_OFF_TEXT)),
            }
            for id_ in ids
        ]
        return results if self.kept_by_provider else [*self._sent, *self.reply.to_input_items(), *results]


def _is_boundary(items: list[Any], place: int) -> bool:
    """A handoff's filter can shorten the history, and nothing may come between a call and its result."""
    return place == len(items) or (place < len(items) and "output" not in items[place])
