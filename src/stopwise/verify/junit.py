"""A test run, judged by the runner's own JUnit report and never by the agent's account of it."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from stopwise.core.errors import InputError
from stopwise.core.state import State
from stopwise.core.verdict import Verdict
from stopwise.verify.command import Command
from stopwise.verify.files import files_matching
from stopwise.verify.process import Argv, run_process
from stopwise.wire.files import StrPath

PLACEHOLDER = "{report}"
MOST_NAMED = 5
_NOT_RUN = {"notrun", "disabled", "suppressed", "skipped"}


class _Case(NamedTuple):
    name: str
    failed: bool
    skipped: bool


class Tests(Command):
    """`COMPLETE` when the runner exits with 0 and reports `at_least` passes, no failure and no skip.

    pytest is asked for its report. For another runner, put `{report}` in the command where the report's
    path goes, or name the files that it writes with `report`. `may_skip` has patterns of test names.
    """

    __test__ = False  # or pytest would collect this class from a module that imports it

    def __init__(
        self,
        command: Argv,
        *,
        report: StrPath | None = None,
        at_least: int = 1,
        may_skip: Sequence[str] = (),
        cwd: StrPath = ".",
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
        every_step: bool = False,
    ) -> None:
        super().__init__(command, cwd=cwd, env=env, timeout=timeout, every_step=every_step)
        self.report, self.at_least = report, max(at_least, 1)
        self.may_skip = [may_skip] if isinstance(may_skip, str) else list(may_skip)
        if report is None and not any(PLACEHOLDER in word for word in self.argv):
            if not any(re.fullmatch(r"py\.?test(\.exe)?", Path(word).name) for word in self.argv):
                raise InputError(
                    f"Tests needs a JUnit report: put {PLACEHOLDER} in the command, or pass report="
                )
            self.argv.append(f"--junitxml={PLACEHOLDER}")

    async def check(self, state: State) -> Verdict:
        with tempfile.TemporaryDirectory() as scratch:
            own_report = Path(scratch, "report.xml")
            pattern = self.report or own_report
            old = {file: file.stat().st_mtime_ns for file in files_matching(pattern, self.cwd)}
            argv = [word.replace(PLACEHOLDER, str(own_report)) for word in self.argv]
            status, output = await run_process(argv, self.cwd, self.env)
            fresh = [f for f in files_matching(pattern, self.cwd) if f.stat().st_mtime_ns != old.get(f)]
            cases = [case for file in fresh for case in _cases(file)]

        failed = [case.name for case in cases if case.failed]
        skipped = [case.name for case in cases if case.skipped]
        barred = [name for name in skipped if not self._may_skip(name)]
        passed = sum(not (case.failed or case.skipped) for case in cases)
        counts: dict[str, Any] = {"passed": passed, "failed": len(failed), "skipped": len(skipped)}
        if not fresh:
            reason = f"the test runner wrote no report, and exited with status {status}"
        elif failed:
            reason = f"{len(failed)} of {len(cases)} tests failed: {_named(failed)}"
        elif barred:
            reason = f"{len(barred)} of {len(cases)} tests were skipped, and must run: {_named(barred)}"
        elif passed < self.at_least:
            reason = f"{passed} tests ran, and at least {self.at_least} must"
        elif status != 0:
            reason = f"the test runner exited with status {status}"
        else:
            return Verdict.complete(f"{passed} of {len(cases)} tests passed", **counts)
        return Verdict.incomplete(reason, f"{reason}\n{output.replace(scratch, '')}", **counts)

    def _may_skip(self, name: str) -> bool:
        return any(fnmatchcase(name, each) or fnmatchcase(name, f"*.{each}") for each in self.may_skip)


def _cases(report: Path) -> Iterator[_Case]:
    root = ElementTree.parse(report).getroot()
    broken = False
    for case in root.iter("testcase"):
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        # pytest leaves a case with no name where the run was broken off.
        failed = not name or case.find("failure") is not None or case.find("error") is not None
        skipped = case.find("skipped") is not None or bool(
            _NOT_RUN & {case.get("status"), case.get("result")}
        )
        broken |= failed
        yield _Case(name or "a test that was broken off", failed, skipped)
    for suite in () if broken else root.iter("testsuite"):
        if suite.find("error") is not None or {suite.get("errors", "0"), suite.get("failures", "0")} != {"0"}:
            yield _Case(f"the suite {suite.get('name', '')}".strip(), failed=True, skipped=False)


def _named(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:MOST_NAMED]) + (", ..." if len(listed) > MOST_NAMED else "")
