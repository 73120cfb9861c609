"""From paths to runs."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stopwise.core.errors import InputError
from stopwise.logs.draft import Part
from stopwise.logs.files import find_files, one_file
from stopwise.logs.formats import FORMATS
from stopwise.logs.join import join
from stopwise.logs.labels import apply_labels, apply_score, read_labels
from stopwise.logs.pieces import Found, read_pieces
from stopwise.logs.run import Logs, Skipped
from stopwise.logs.source import Options, Piece
from stopwise.wire.files import StrPath
from stopwise.wire.prices import OwnPrices, Prices

CAUSES_SHOWN = 5


def read_logs(
    paths: StrPath | Iterable[StrPath],
    *,
    labels: StrPath | Mapping[str, Any] | None = None,
    score: str | None = None,
    prices: OwnPrices | None = None,
    strict: bool = False,
    keep_text: bool = False,
    costs_only: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Logs:
    """Read the runs in files, folders, globs or fsspec URLs, plain or compressed, of any known formats.

    `labels` is a CSV or JSON file, or a mapping from run id to whether it was resolved. `score` names a
    score in the logs that says so instead; a label wins over it. What cannot be read is listed in
    `skipped`, or is an error with `strict`. `keep_text` keeps each step's content. `costs_only` is faster,
    and leaves only usage, cost and time to be relied on. `progress` is told the bytes read and in all.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    options = Options(prices=Prices(prices), keep_text=keep_text, costs_only=costs_only and not keep_text)
    labelled = labels if labels is None or isinstance(labels, Mapping) else one_file(labels)
    known = None if labelled is None else read_labels(labelled)
    files = [file for file in find_files(given) if file.address != getattr(labelled, "address", None)]

    pieces = [Piece(file) for file in files]
    found, done, size = [], 0, sum(file.size for file in files)
    for piece in pieces:
        found.append(read_pieces([piece], options))
        done += piece.file.size
        if progress:
            progress(done, size)
    parts = [part for each in found for part in each.parts]
    skipped = [entry for each in found for entry in each.skipped]
    for group, keys in _scattered(pieces, found):
        again = read_pieces(group, options, keys)
        parts = [part for part in parts if part.run.format != again.format or part.key not in keys]
        parts += [part for part in again.parts if part.key in keys]
        skipped += again.skipped

    logs = _logs(parts, list(dict.fromkeys(skipped)))
    logs.prices = options.prices
    if logs.runs and score is not None:
        apply_score(logs, score)
    if known is not None:
        apply_labels(logs, known)
    if strict and logs.skipped:
        raise InputError(logs.skipped[0].cause, logs.skipped[0].file, logs.skipped[0].line)
    if not logs.runs:
        raise _nothing_found(given, len(files), logs.skipped)
    return logs


def _scattered(pieces: list[Piece], found: list[Found]) -> list[tuple[list[Piece], set[str]]]:
    """The pieces that must be read again together, and the keys that they share."""
    places: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index, each in enumerate(found):
        for key in each.keys:
            places[each.format, key].append(index)
    groups: defaultdict[tuple[int, ...], set[str]] = defaultdict(set)
    for (_, key), indexes in places.items():
        if len(indexes) > 1:
            groups[tuple(indexes)].add(key)
    return [([pieces[index] for index in indexes], keys) for indexes, keys in sorted(groups.items())]


def _logs(parts: list[Part], skipped: list[Skipped]) -> Logs:
    runs, duplicates = join(parts)
    logs = Logs(runs=[], skipped=skipped, duplicates=duplicates)
    for run in runs:
        if run.records or any(member.steps for member in run.family()):
            logs.runs.append(run)
        else:
            skipped.append(Skipped(run.source, None, f"the run {run.run_id!r} has no model call"))
    return logs


def _nothing_found(given: list[StrPath], files: int, skipped: list[Skipped]) -> InputError:
    lines = [
        f"no runs were found in {', '.join(map(str, given))} ({files} file{'s' * (files != 1)})",
        *(f"  {entry}" for entry in skipped[:CAUSES_SHOWN]),
        *([f"  and {len(skipped) - CAUSES_SHOWN:,} more"] if len(skipped) > CAUSES_SHOWN else []),
        f"These formats were looked for: {'; '.join(known.name for known in FORMATS)}.",
    ]
    return InputError("\n".join(lines))
