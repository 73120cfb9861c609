"""`stopwise audit`."""

import argparse
import shlex

from stopwise.analysis.auditing import GROUPINGS, audit
from stopwise.cli.inputs import add_input_arguments, read_inputs
from stopwise.cli.page import add_page_arguments
from stopwise.core.errors import InputError
from stopwise.report.audit import print_audit
from stopwise.report.parts import input_notes
from stopwise.report.terminal import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add = parser.add_argument
    add("--by", choices=GROUPINGS, help="also audit each model's, workflow's or day's runs on their own")
    add("--costs-only", action="store_true", help="read only usage, which is faster: no tools, loops or caps")
    add_page_arguments(parser)
    add("--with-text", action="store_true", help="put the start of each reply, call and result on the page")
    add("--export-steps", metavar="FILE", help="write a row for each step, to a .parquet or .csv file")
    add("--export-runs", metavar="FILE", help="write a row for each run, to a .parquet or .csv file")


def run(args: argparse.Namespace) -> int:
    if args.with_text and (args.costs_only or not args.html):
        raise InputError("--with-text needs --html, and cannot go with --costs-only")
    exports = {path: frame for frame in ("steps", "runs") if (path := getattr(args, f"export_{frame}"))}
    if exports:
        from stopwise.analysis import frames

        for path in exports:  # before the reading, which can be long
            frames.file_kind(path)

    logs = read_inputs(args, costs_only=args.costs_only, keep_text=args.with_text)
    result = audit(logs, by=args.by, costs_only=args.costs_only)
    for path, frame in exports.items():
        frames.write_frame(frames.steps_frame(logs) if frame == "steps" else frames.runs_frame(logs), path)
    if args.html:
        from stopwise.report.page import write_audit_page

        write_audit_page(args.html, logs, result, _input_words(args), with_text=args.with_text)
    if args.json:
        print_json(result)
    else:
        print_audit(result, input_notes(logs), _input_words(args))
    return 0


def _input_words(args: argparse.Namespace) -> str:
    flags = [("--labels", args.labels), ("--score", args.score), ("--prices", args.prices)]
    flags += [("--price", price) for price in args.price]
    # The shell may have turned one pattern into thousands of names.
    paths = args.paths if len(args.paths) <= 3 else ["PATH..."]
    return shlex.join([*paths, *(word for flag in flags if flag[1] for word in flag)])
