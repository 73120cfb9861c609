"""One run, fed to the engine event by event."""

from collections.abc import Iterable, Iterator, Sequence

from stopwise.core.decision import Decision
from stopwise.core.engine import Engine
from stopwise.core.events import CallAhead, Event
from stopwise.core.outcome import Status
from stopwise.core.policy import PolicyData
from stopwise.core.signals import Signals
from stopwise.logs.run import LoggedRun
from stopwise.wire.records import Ended, Record, Started


def decisions(
    policy: PolicyData, records: Iterable[Record], *, as_recorded: bool = True
) -> Iterator[tuple[Event, Decision]]:
    """Each event with the policy's answer to it. Under the recorded policy, those are the live run's.

    Without `as_recorded`, a run that was in shadow mode is answered as if the policy were enforced.
    """
    engine = Engine(policy)
    for record in records:
        if isinstance(record, Started):
            engine = Engine(policy, shadow=as_recorded and record.shadow)
        elif isinstance(record, Event):
            yield record, engine.feed(record)


def final_stop(policy: PolicyData, run: LoggedRun) -> Decision | None:
    """The stop that ends the run: one that still stands when the log goes on to another step.

    A stop after the last step is none, since the run had finished, unless it really was stopped there.
    """
    engine = Engine(policy)
    for record in records_of(run):
        if isinstance(record, Started):
            engine = Engine(policy)
            if record.resumed is not None:  # resuming lifts a soft stop, but not a limit that is used up
                engine.feed(CallAhead(spent=record.resumed))
        elif isinstance(record, Signals) and engine.state.stop is not None:
            return engine.state.stop
        elif isinstance(record, Event):
            engine.feed(record)
    return engine.state.stop if was_stopped(run) else None


def records_of(run: LoggedRun) -> Sequence[Record]:
    return run.records or run.steps


def ending(run: LoggedRun) -> Status | None:
    """How a recording ended. `None` for an imported log, and for a run that was killed."""
    for record in reversed(run.records):
        if isinstance(record, Ended | Started):
            return record.status if isinstance(record, Ended) else None
    return None


def was_stopped(run: LoggedRun) -> bool:
    return ending(run) in (Status.STOPPED, Status.VIOLATED)
