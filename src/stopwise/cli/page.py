"""The flag that every command with a report shares."""

import argparse


def add_page_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="also write the report as one page that works offline")
