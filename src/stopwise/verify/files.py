"""Verifiers that look at files."""

import glob
import hashlib
from pathlib import Path

from stopwise.core.errors import InputError
from stopwise.core.state import State
from stopwise.core.verdict import Verdict
from stopwise.verify.base import Verifier
from stopwise.wire.files import StrPath

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}


def files_matching(pattern: StrPath, root: Path) -> list[Path]:
    """The file of that name, or those that the glob matches. A folder stands for the files in it."""
    named = root / pattern
    # Path.glob refuses absolute patterns.
    matches = [named] if named.exists() else glob.glob(str(pattern), root_dir=root, recursive=True)  # noqa: PTH207
    paths = [root / match for match in matches]
    found = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted(file for file in found if file.is_file() and not _CACHES.intersection(file.parts))


class Files(Verifier):
    """Each path or glob names a file that is not empty and, with `contains`, holds that text."""

    def __init__(self, path: StrPath, *paths: StrPath, contains: str = "", cwd: StrPath = ".") -> None:
        self.paths, self.contains, self.cwd = (path, *paths), contains, Path(cwd).absolute()

    def check(self, state: State) -> Verdict:
        problems = [f"{path} {problem}" for path in self.paths if (problem := self._problem(path))]
        return Verdict.incomplete("; ".join(problems)) if problems else Verdict.complete()

    def _problem(self, path: StrPath) -> str | None:
        files = files_matching(path, self.cwd)
        if not files:
            return "does not exist"
        if not any(file.stat().st_size for file in files):
            return "is empty"
        if self.contains and not any(self.contains.encode() in file.read_bytes() for file in files):
            return f"does not contain {self.contains!r}"
        return None


class Unchanged(Verifier):
    """A `VIOLATION` when a file that existed as this verifier was made has been changed or removed."""

    guard = True

    def __init__(self, path: StrPath, *paths: StrPath, cwd: StrPath = ".") -> None:
        self.cwd = Path(cwd).absolute()
        self.digests: dict[Path, bytes | None] = {}
        for pattern in (path, *paths):
            files = files_matching(pattern, self.cwd)
            if not files:
                raise InputError("Unchanged found no file to guard", self.cwd / pattern)
            self.digests |= {file: _digest(file) for file in files}

    def check(self, state: State) -> Verdict:
        changed = [
            str(file).removeprefix(f"{self.cwd}/")
            for file, digest in self.digests.items()
            if _digest(file) != digest
        ]
        if changed:
            return Verdict.violation(f"{', '.join(changed)} must not be changed", changed=changed)
        return Verdict.complete()


def _digest(file: Path) -> bytes | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
