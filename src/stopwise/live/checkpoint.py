"""A journal of a run's state, from which a killed run resumes. Each entry holds only what changed."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from stopwise.core.errors import InputError
from stopwise.core.signals import Signals
from stopwise.core.state import Change, Note, State
from stopwise.live.opening import Resumed
from stopwise.live.run import Run
from stopwise.wire.files import StrPath, append, file_name

CHECKPOINT_VERSION = 1
SUFFIX = ".checkpoint"
_SIZE_BYTES = 8


class Header(Struct, frozen=True):
    stopwise_checkpoint: int
    run_id: str
    task_id: str | None = None
    workflow: str | None = None
    tenant: str | None = None


class Entry(Struct, frozen=True, omit_defaults=True):
    change: Change
    version: int
    resumed: Resumed
    notes: tuple[Note, ...] = ()
    good: bool = False
    """The verifiers have seen this state and found no violation."""
    signals: Signals | None = None
    """The step that led here, in case the kill came before it was recorded."""


class Saved(Struct, frozen=True):
    """Where a checkpoint leaves off."""

    header: Header
    state: State
    good: State
    last: Entry


class Checkpoint:
    """Holds a lock, so that no two processes carry on the same run."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._written = State()
        self._size = 0
        self._lock = FileLock(f"{self.path}.lock", blocking=False, thread_local=False, mode=0o600)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError("this run is still going on, in another task or process", path) from None

    @classmethod
    def of(cls, folder: StrPath, run_id: str) -> "Checkpoint":
        try:
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            return cls(Path(folder, file_name(run_id, SUFFIX)))
        except OSError as error:
            raise InputError(f"cannot hold checkpoints: {error.strerror}", folder) from None

    def begin(self, run: Run) -> None:
        if not self._size:
            names = (run.options.get("task_id"), run.options.get("workflow"), run.options.get("tenant"))
            self._append(Header(CHECKPOINT_VERSION, run.run_id, *(name and str(name) for name in names)))

    def load(self) -> Saved | None:
        """What it holds, if anything. Later entries follow on from that."""
        frames = self._frames()
        try:
            if (first := next(frames, None)) is None:
                return None
            header = msgspec.msgpack.decode(first, type=Header)
            if header.stopwise_checkpoint != CHECKPOINT_VERSION:
                found = header.stopwise_checkpoint
                raise InputError(f"this stopwise reads version {CHECKPOINT_VERSION}, not {found}", self.path)
            saved = None
            for frame in frames:
                entry = msgspec.msgpack.decode(frame, type=Entry)
                state = self._written = self._written.changed(entry.change).stamped(
                    entry.version, notes=entry.notes
                )
                saved = Saved(header, state, state if entry.good or saved is None else saved.good, entry)
        except msgspec.DecodeError as error:
            raise InputError(f"this is not a checkpoint, or it is damaged: {error}", self.path) from None
        return saved

    def write(self, run: Run, state: State, *, good: bool, signals: Signals | None = None) -> None:
        engine = run.progress.engine
        resumed = Resumed(run.spent, engine.allowance.as_grant(), engine.shadow)
        signals = signals and msgspec.structs.replace(signals, content=None)
        self.begin(run)
        self._append(Entry(state.since(self._written), state.version, resumed, state.notes, good, signals))
        self._written = state

    def close(self, *, remove: bool) -> None:
        if remove:
            self.path.unlink(missing_ok=True)
        self._lock.release()
        if not self.path.exists():
            Path(self._lock.lock_file).unlink(missing_ok=True)

    def _append(self, item: Header | Entry) -> None:
        frame = msgspec.msgpack.encode(item)
        if self.path.exists() and self.path.stat().st_size > self._size:
            with self.path.open("r+b") as file:
                file.truncate(self._size)  # an entry that a kill or a full disk cut short
        append(self.path, len(frame).to_bytes(_SIZE_BYTES) + frame, private=True)
        self._size += _SIZE_BYTES + len(frame)

    def _frames(self) -> Iterator[bytes]:
        if not self.path.exists():
            return
        total = self.path.stat().st_size
        with self.path.open("rb") as file:
            while (size := int.from_bytes(file.read(_SIZE_BYTES))) and file.tell() + size <= total:
                frame = file.read(size)
                self._size = file.tell()
                yield frame
        if total > _SIZE_BYTES and not self._size:
            raise InputError("this is not a checkpoint", self.path)
