"""Writes a run's recording: a file of its own, to which each record is appended in one write."""

import os
from pathlib import Path

import msgspec

from stopwise.core.content import plain
from stopwise.core.decision import Decision
from stopwise.core.events import Verified
from stopwise.core.signals import Signals
from stopwise.wire.files import StrPath, append, file_name
from stopwise.wire.records import Record

_encode = msgspec.json.Encoder(enc_hook=plain).encode


class Recorder:
    def __init__(self, folder: StrPath, run_id: str, *, text: bool, rules_read_text: bool) -> None:
        self.path = Path(folder, file_name(run_id, ".jsonl")).absolute()
        self.text, self.rules_read_text = text, rules_read_text
        self._line_may_be_open = True

    def write(self, record: Record) -> None:
        try:
            line = _encode(record if self.text else self._without_text(record))
        except (TypeError, ValueError, RecursionError):  # text that JSON cannot hold must not cost the step
            self._append(_encode(self._without_text(record)))
            raise
        self._append(line)

    def _append(self, line: bytes) -> None:
        if self._line_may_be_open:  # after a kill or a full disk
            self.path.parent.mkdir(parents=True, exist_ok=True)
            line = line if self._ends_with_a_whole_line() else b"\n" + line
        self._line_may_be_open = True
        append(self.path, line + b"\n", private=self.text)
        self._line_may_be_open = False

    def _ends_with_a_whole_line(self) -> bool:
        if not self.path.exists() or not self.path.stat().st_size:
            return True
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() == b"\n"

    def _without_text(self, record: Record) -> Record:
        match record:
            case Signals() if record.content is not None:
                return msgspec.structs.replace(record, content=None)
            case Verified():
                return msgspec.structs.replace(record, reason="", feedback="")
            case Decision() if self.rules_read_text:  # such a rule could quote what it read
                return msgspec.structs.replace(record, reason="", text="")
        return record
