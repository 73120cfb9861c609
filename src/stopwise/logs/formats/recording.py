"""stopwise's own recordings."""

from collections.abc import Iterator
from typing import Any

from msgspec import convert, structs

from stopwise.core.decision import Decision
from stopwise.core.errors import InputError
from stopwise.core.events import Verified
from stopwise.core.outcome import Status
from stopwise.core.signals import Signals, Spend
from stopwise.core.verdict import COMPLETE
from stopwise.logs.draft import Draft
from stopwise.logs.run import LoggedRun
from stopwise.logs.source import Format, Source
from stopwise.logs.totals import recount
from stopwise.wire.prices import Prices
from stopwise.wire.records import RECORDING_VERSION, Ended, Record, Started

NAME = "stopwise recording"


def _recognises(record: dict[str, Any]) -> bool:
    if "stopwise_recording" in record:
        _check_version(record["stopwise_recording"])
    return "stopwise_recording" in record


def _check_version(version: object) -> None:
    if version != RECORDING_VERSION:
        raise InputError(
            f"the recording is in format version {version}, and this stopwise reads version "
            f"{RECORDING_VERSION}; upgrade stopwise"
        )


def read(source: Source) -> Iterator[Draft]:
    drafts: list[Draft] = []
    latest: dict[str, Draft] = {}
    draft: Draft | None = None
    record: Record
    for record in source.records(Record):  # type: ignore[arg-type]
        if isinstance(record, Started):
            _check_version(record.stopwise_recording)
            draft = latest.get(record.run_id) if record.resumed else None
            if draft is None:
                draft = latest[record.run_id] = source.run(record.run_id)
                drafts.append(draft)
                draft.parent_id = record.parent_id
                draft.run.task_id, draft.run.workflow = record.task_id or "", record.workflow
                draft.run.started_at = record.started_at
        if draft is None:
            source.skip("the record comes before the start of any run")
            continue
        draft.run.records.append(record)
    for draft in drafts:
        _conclude(draft.run)
        _price_the_rest(draft.run, source.prices)
        yield draft


def _conclude(run: LoggedRun) -> None:
    # A step that was recorded just before a kill is taken again, under the same number.
    run.steps = list({step.steps: step for step in run.records if isinstance(step, Signals)}.values())
    ended = run.records[-1] if isinstance(run.records[-1], Ended) else None
    if ended is not None:
        run.spent = ended.spent
    elif run.steps:
        run.spent = convert(run.steps[-1], Spend, from_attributes=True)
    run.claimed = bool(run.steps) and run.steps[-1].claim

    verdicts = [record for record in run.records if isinstance(record, Verified)]
    stops = [record for record in run.records if isinstance(record, Decision) and record.stop]
    status = None if ended is None else ended.status
    rule = None if ended is None else ended.rule or (stops[-1].rule if stops else None)
    run.cut_short = status is None or (status is Status.STOPPED and rule != "max_refusals")
    if status is Status.VERIFIED:
        run.resolved, run.needed_steps = True, len(run.steps)
        for verdict in reversed(verdicts):
            if verdict.status is not COMPLETE:
                break
            run.needed_steps = min(verdict.step, run.needed_steps)
    elif status is Status.VIOLATED:
        run.resolved = False
    elif verdicts and not run.cut_short:
        last = verdicts[-1]
        if last.status is not COMPLETE and not last.fault and last.step >= len(run.steps):
            run.resolved = False


def _price_the_rest(run: LoggedRun, prices: Prices) -> None:
    """The user may know a price now that was not known when the run was recorded."""
    priced = {
        id(step): structs.replace(step, step_cost_usd=prices.cost(step.model, step.usage))
        for step in run.steps
        if step.step_cost_usd is None and step.model in prices.own and step.model
    }
    if priced:
        recount(run, [priced.get(id(step), step) for step in run.steps])


FORMAT = Format(name=NAME, recognises=_recognises, read=read)
