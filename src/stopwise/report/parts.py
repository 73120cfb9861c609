"""What reports are made of. Every string is plain text, which the terminal and the page each make safe."""

from collections.abc import Sequence

from msgspec import Struct

from stopwise.analysis.headline import Headline
from stopwise.logs.run import Logs
from stopwise.report import figures

MOST_NAMED = 10
HEADLINE_COLUMNS = ("Resolved", "Cost per resolved task", "P99 cost")


class Table(Struct, frozen=True):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)
    """The columns that hold words. The others hold figures, and are set to the right."""
    note: str = ""


def headline_cells(headline: Headline) -> tuple[str, str, str]:
    """The cells under `HEADLINE_COLUMNS`. Costs are in tokens where a price is unknown."""
    rate = figures.share(headline.resolution_rate)
    if headline.resolution_rate_at_most != headline.resolution_rate:
        rate += f" to {figures.share(headline.resolution_rate_at_most)}"
    unit, each, p99 = "usd", headline.cost_per_resolved_usd, headline.p99_cost_usd
    if p99 is None:
        unit, each, p99 = "tokens", headline.tokens_per_resolved, headline.p99_tokens
    per_resolved = figures.spend(each, unit, headline.estimated)
    if headline.resolution_rate == 0:
        per_resolved = "none resolved"
    return rate, per_resolved, figures.spend(p99, unit, headline.estimated)


def input_notes(logs: Logs) -> list[str]:
    """What was skipped, counted once, or is of unknown result."""
    notes = [f"Skipped {skipped}" for skipped in logs.skipped[:MOST_NAMED]]
    if len(logs.skipped) > MOST_NAMED:
        notes.append(f"Skipped {len(logs.skipped) - MOST_NAMED:,} more; --json lists them all.")
    if logs.duplicates:
        notes.append(f"Given more than once, and counted once: {figures.counted(logs.duplicates, 'run')}.")
    if unmatched := logs.unmatched_labels:
        notes.append(f"No run matches {figures.counted(len(unmatched), 'label')}: {some_of(unmatched)}.")
    unknown = [run for run in logs.runs if run.resolved is None]
    if unlabelled := [run.run_id for run in unknown if not run.cut_short]:
        if len(unlabelled) == len(logs.runs):
            notes.append(
                "No run has a label, so it is unknown which resolved. Pass --labels with a CSV file "
                "of run_id and resolved."
            )
        else:
            notes.append(
                f"No label for {len(unlabelled):,} of {len(logs.runs):,} runs: {some_of(unlabelled)}. "
                "Their spend counts, and their result is unknown."
            )
    if cut_short := len(unknown) - len(unlabelled):
        notes.append(
            f"Cut short by a policy or a crash: {figures.counted(cut_short, 'run')}. "
            "Their spend counts, and what they would have come to is unknown."
        )
    return notes


def some_of(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
