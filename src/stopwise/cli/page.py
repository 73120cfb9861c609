"""The flag that every command with a report shares."""

import argparse
from pathlib import Path


def add_page_arguments(parser: argparse.ArgumentParser) -> None:
    about = "also write the report as one page that works offline"
    parser.add_argument("--html", type=_page_name, metavar="FILE", help=about)


def _page_name(name: str) -> str:
    # With the name forgotten, as in `--html logs/*`, the first log would be taken for it.
    path = Path(name)
    if path.suffix.lower() not in (".html", ".htm") and path.is_file() and path.stat().st_size:
        raise argparse.ArgumentTypeError(
            f"{name!r} exists and is not a page; give a name such as report.html"
        )
    return name
