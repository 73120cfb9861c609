"""The labelled corpora, and the quarter of each one's tasks that no choice may be made on."""

import csv
import hashlib
import os
import sys
from pathlib import Path

SEED = "set-aside-1"


def corpora() -> list[Path]:
    data = os.environ.get("STOPWISE_DATA") or sys.exit("set STOPWISE_DATA to the folder that holds corpora/")
    return sorted(labels.parent for labels in Path(data).glob("corpora/*/labels.csv"))


def set_aside(corpus: Path) -> set[str]:
    with (corpus / "labels.csv").open(newline="") as labels:
        tasks = {row["task_id"] for row in csv.DictReader(labels)}
    shuffled = sorted(tasks, key=lambda task: hashlib.sha256(f"{SEED}:{task}".encode()).digest())
    return set(shuffled[: len(shuffled) // 4])
