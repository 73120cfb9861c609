"""Steps and runs as polars data frames, and as Parquet and CSV files. They hold no prompt or tool text."""

from pathlib import Path

import polars as pl

from stopwise.analysis.headline import Column
from stopwise.analysis.ledger import Ledger, Names
from stopwise.core.errors import InputError
from stopwise.logs.run import Logs
from stopwise.wire.files import StrPath, replacing

_USAGE = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
# A spreadsheet takes a cell that starts so for a formula. After a separator, too, if it splits on that one.
_FORMULA = r"(^|[;\t\r\n])(\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"


def steps_frame(logs: Logs) -> pl.DataFrame:
    """A row for each model call. `agent_id` differs from `run_id` for the steps of a sub-agent."""
    ledger = Ledger(logs.runs)
    steps = ledger.steps
    order = ledger.run.argsort(kind="stable")
    frame = pl.DataFrame(
        {
            "run_id": _texts([run.run_id for run in logs.runs]).gather(ledger.run),
            "task_id": _texts([run.task_id for run in logs.runs]).gather(ledger.run),
            "agent_id": _texts([agent.run_id for agent in ledger.agents]).gather(ledger.agent),
            "step": _whole(ledger.column("steps")),
            "model": _named(ledger.models),
            "phase": _named(ledger.phases),
            "ended_at": _times(ledger.column("ended_at")),
            **{name: _whole(ledger.column(f"usage.{name}")) for name in _USAGE},
            "prefix_tokens": _whole(ledger.column("prefix_tokens")),
            "history_tokens": _whole(ledger.column("history_tokens")),
            "tool_output_tokens": _whole(ledger.column("tool_output_tokens")),
            "cost_usd": _numbers(ledger.column("step_cost_usd")),
            "estimated": ledger.column("usage.estimated").astype(bool),
            "tools": _texts([" ".join([call.tool for call in step.calls]) for step in steps]),
            "tool_calls": pl.Series([len(step.calls) for step in steps], dtype=pl.Int64),
            "errors": pl.Series([sum([call.error for call in step.calls]) for step in steps], dtype=pl.Int64),
            "novelty": _numbers(ledger.column("novelty")),
            "claim": ledger.column("claim").astype(bool),
        }
    )
    return frame[order]


def runs_frame(logs: Logs) -> pl.DataFrame:
    """A row for each run. Its steps are its own; its tokens and cost include its sub-agents."""
    ledger, runs = Ledger(logs.runs), logs.runs
    owners = Names(map(str, range(len(runs)))).taken(ledger.run)
    return pl.DataFrame(
        {
            **{
                name: _texts([getattr(run, name) for run in runs])
                for name in ("run_id", "task_id", "workflow")
            },
            "started_at": _times(pl.Series([run.started_at for run in runs], dtype=pl.Float64).to_numpy()),
            "steps": pl.Series([run.spent.steps for run in runs], dtype=pl.Int64),
            "tool_calls": pl.Series([run.spent.tool_calls for run in runs], dtype=pl.Int64),
            **{name: _whole(owners.sums(ledger.column(f"usage.{name}"))) for name in _USAGE},
            "cost_usd": _numbers(ledger.runs.cost_usd),
            "estimated": pl.Series([run.spent.estimated for run in runs], dtype=pl.Boolean),
            "seconds": pl.Series([run.spent.seconds for run in runs], dtype=pl.Float64),
            "needed_steps": pl.Series([run.needed_steps for run in runs], dtype=pl.Int64),
            **{
                name: pl.Series([getattr(run, name) for run in runs], dtype=pl.Boolean)
                for name in ("resolved", "claimed", "cut_short")
            },
            **{name: _texts([getattr(run, name) for run in runs]) for name in ("format", "source")},
        }
    )


def write_frame(frame: pl.DataFrame, path: StrPath) -> None:
    """As Parquet or CSV, by the name's ending. In CSV, text that reads as a formula gets a leading `'`."""
    kind = file_kind(path)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if kind == ".parquet":
            frame.write_parquet(file)
        else:
            frame.with_columns(pl.col(pl.String).str.replace_all(_FORMULA, "$1'$2")).write_csv(file)


def file_kind(path: StrPath) -> str:
    if (kind := Path(path).suffix.lower()) not in (".parquet", ".csv"):
        raise InputError("an export's name must end in .parquet or .csv", path)
    return kind


def _texts(texts: list[str | None] | list[str]) -> pl.Series:
    # File names and JSON escapes can hold halves of a character, which Arrow refuses.
    whole = [
        text if not text or text.isascii() else text.encode(errors="backslashreplace").decode()
        for text in texts
    ]
    return pl.Series(whole, dtype=pl.String)


def _named(names: Names) -> pl.Series:
    return _texts(names.distinct).gather(names.numbers)


def _whole(column: Column) -> pl.Series:
    return pl.Series(column).cast(pl.Int64, strict=False)


def _numbers(column: Column) -> pl.Series:
    return pl.Series(column, nan_to_null=True)


def _times(seconds: Column) -> pl.Series:
    return _whole((seconds * 1e6).round()).cast(pl.Datetime("us", "UTC"))
