"""Rows as runs: steps are joined to their job, within a window so that memory is bounded."""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.numbers import Ambiguous

from .cells import duration, seconds
from .clock import RepeatedTime
from .columns import ID_COLUMNS, column_name
from .ids import NAMED_STEPS, array_tasks, split_id
from .model import AccountedRun
from .row_parser import RowParser
from .rows import Row
from .runs import JobCells, build_run
from .step_failure import has_failed
from .usage import RowUsage, UsageCells, used_by_row

WINDOW_ROWS = 100_000
_JOB_ONLY_COLUMNS = ("User", "Timelimit", "TimelimitRaw", "Partition")  # The surest first.


@dataclass(slots=True)
class _JobRow:
    """A job's own row."""

    line: int
    cells: JobCells
    used: RowUsage


@dataclass(slots=True)
class _StepRow:
    """A step's row."""

    line: int
    name: str
    start_cell: str  # These two are parsed only if the job has several runs.
    cluster_cell: str
    used: RowUsage
    failed: bool


@dataclass(slots=True)
class _RowsOfId:
    """The rows of one job id. A job that was requeued has several rows of its own."""

    job_id: str
    jobs: list[_JobRow]
    steps: list[_StepRow]


class StepJoiner:
    """Makes runs of a dump's rows, by joining each step's row to its job's."""

    def __init__(
        self, file: TextFile, parser: RowParser, *, from_spreadsheet: bool = False
    ) -> None:
        self.rows_read = 0
        self._file = file
        self._parser = parser
        self._names = parser.names
        self._id_indexes = [self._names.index(name) for name in ID_COLUMNS if name in self._names]
        self._read_job = parser.reader(JobCells, self._skip_cell)
        self._read_usage = parser.reader(UsageCells, self._skip_cell)
        self._pick_start_and_cluster = parser.picker(("Start", "Cluster"))
        self._pick_outcome = parser.picker(("State", "ExitCode"))
        self._pick_elapsed = parser.picker(("ElapsedRaw", "Elapsed"))
        self._job_only_index = next(
            (self._names.index(name) for name in _JOB_ONLY_COLUMNS if name in self._names), None
        )
        self._from_spreadsheet = from_spreadsheet

    def runs(self, rows: Iterable[Row]) -> Iterator[AccountedRun]:
        """A run for each job's row, or for each task if the row is a range of an array."""
        with closing(_RepeatCounter()) as repeats:
            for group in self._groups(rows):
                if not group.jobs:
                    for step in group.steps:
                        self._file.skipped("step", step.line, "no row of its job is near it")
                    continue
                for line, run in _joined(group, self._steps_of_each_job(group)):
                    tasks = self._tasks(line, run) if run.id.endswith("]") else (run,)
                    if run.start_unix_seconds or run.submit_unix_seconds:
                        yield from tasks
                    else:
                        yield from map(repeats.numbered, tasks)

    def _groups(self, rows: Iterable[Row]) -> Iterator[_RowsOfId]:
        """The rows of each id, once the window has moved past its first."""
        groups: dict[str, _RowsOfId] = {}
        first_rows: deque[tuple[int, str]] = deque()  # For each group: which row began it, its id.
        group: _RowsOfId | None = None
        for line, row in rows:
            job_id, _, step = row[self._id_indexes[0]].partition(".")
            # Most ids are a plain number or a step of the job above, and need no closer look.
            if step:
                is_plain = group is not None and job_id == group.job_id and step.isalnum()
            else:
                is_plain = job_id.isdecimal()
            if not is_plain:
                if not (ids := self._cut_step(row, group) or self._job_and_step(line, row)):
                    continue
                job_id, step = ids
            self.rows_read += 1
            if group is None or job_id != group.job_id:
                while first_rows and first_rows[0][0] < self.rows_read - WINDOW_ROWS:
                    yield groups.pop(first_rows.popleft()[1])
                if job_id not in groups:
                    groups[job_id] = _RowsOfId(job_id, [], [])
                    first_rows.append((self.rows_read, job_id))
                group = groups[job_id]
            row.append("")  # It stands for every absent column.
            try:
                self._add(group, line, step, row)
            except Ambiguous as error:
                raise self._file.error(line, error) from None
        yield from groups.values()

    def _add(self, group: _RowsOfId, line: int, step: str, row: list[str]) -> None:
        if self._from_spreadsheet and not step and group.jobs and self._looks_like_a_step(row):
            step = "0"  # A spreadsheet takes 123.0 for a number, and saves 123.
        used = used_by_row(step, self._read_usage(line, row))
        if step:
            if used.gpu_percent:
                used = used._replace(elapsed_seconds=self._step_seconds(row))
            start_cell, cluster_cell = self._pick_start_and_cluster(row)
            failed = step.isdecimal() and has_failed(*self._pick_outcome(row))
            group.steps.append(_StepRow(line, step, start_cell, cluster_cell, used, failed))
            return
        cells = self._read_job(line, row)
        # These names say who pays: one that is misread would split a bill in two.
        if cells.User and not cells.User.isascii():
            self._file.check_name(line, "user", cells.User)
        if cells.Account and not cells.Account.isascii():
            self._file.check_name(line, "account", cells.Account)
        group.jobs.append(_JobRow(line, cells, used))

    def _step_seconds(self, row: list[str]) -> float | None:
        raw, spelled = (cell.strip() for cell in self._pick_elapsed(row))
        try:
            return seconds(raw) if raw else duration(spelled)
        except ValueError:
            return None

    def _looks_like_a_step(self, row: list[str]) -> bool:
        return self._job_only_index is not None and not row[self._job_only_index].strip()

    def _cut_step(self, row: list[str], above: _RowsOfId | None) -> tuple[str, str] | None:
        """The ids of a named step of the job above, if a fixed width has cut them short."""
        cell = row[self._id_indexes[0]].strip()
        if not (above and cell.endswith("+") and cell.startswith(above.job_id)):
            return None
        shown = cell.removeprefix(above.job_id).removesuffix("+")
        if shown in ("", ".") and "JobName" in self._names:
            name = row[self._names.index("JobName")].strip()
            shown = f".{name.removesuffix('+')}" if name in NAMED_STEPS or "+" in name else ""
        fitting = [name for name in NAMED_STEPS if shown[1:] and f".{name}".startswith(shown)]
        return (above.job_id, fitting[0]) if fitting else None

    def _job_and_step(self, line: int, row: list[str]) -> tuple[str, str] | None:
        """The row's job id and step name, or None if it is a header or has to be left out."""
        causes = []
        for index in self._id_indexes:
            try:
                job_id, step = split_id(row[index])
            except ValueError as error:
                causes.append(str(error))
                if "_[" in row[index]:  # The raw id of a range stands for none of its tasks.
                    break
            else:
                if causes and not step:
                    self._skip_cell(line, causes[0])
                return job_id, step
        names = [column_name(cell) for cell in row]
        if any(name in names for name in ID_COLUMNS):  # Dumps that were joined repeat the header.
            if any(a and b and a != b for a, b in zip(names, self._names, strict=False)):
                raise self._file.error(line, "other columns begin here; import each part alone")
        elif any(cell.strip(" -") for cell in row):
            self._file.skipped("row", line, causes[0])
        return None

    def _skip_cell(self, line: int, cause: str) -> None:
        self._file.skipped("cell", line, cause)

    def _steps_of_each_job(self, group: _RowsOfId) -> list[list[_StepRow]]:
        """For each of the group's job rows, its steps. Rows of the same run get the same steps."""
        if len(group.jobs) == 1:
            return [group.steps]
        starts = [_RunStart.of(group.job_id, job) for job in group.jobs]
        steps: dict[object, list[_StepRow]] = {start.run_key: [] for start in starts}
        # Of a row that is repeated over and over, the first will do.
        distinct = [next(same) for _, same in groupby(starts, lambda start: start.run_key)]
        for step in group.steps:
            steps[_owner(step, self._step_start(step.start_cell), distinct).run_key].append(step)
        return [steps[start.run_key] for start in starts]

    def _step_start(self, cell: str) -> float | None:
        """When a step started in Unix seconds, or None if that is not certain."""
        try:
            start = self._parser.times[cell]
        except (ValueError, Ambiguous):
            return None
        return None if isinstance(start, RepeatedTime) else start

    def _tasks(self, line: int, array: AccountedRun) -> Iterable[AccountedRun]:
        """A run for each task of a range. A task gets a raw id of its own only when it starts."""
        try:
            task_ids = array_tasks(array.id)
        except ValueError as error:
            self._file.skipped("row", line, error)
            return ()
        return (array._replace(id=task_id, raw_id=None) for task_id in task_ids)


class _RunStart(NamedTuple):
    """Where and when the run of one job row started."""

    line: int
    cluster: str | None
    unix_seconds: float | None
    run_key: object  # Equal for rows of the same run.

    @classmethod
    def of(cls, job_id: str, job: _JobRow) -> _RunStart:
        """The start that a job's row states, or that follows from its other times."""
        run = build_run(job_id, job.cells, RowUsage(), ())
        start = run.start_unix_seconds
        # The rows of a job that was resized share their start, but each has its own steps.
        resized_after = run.elapsed_seconds if run.state == "RESIZING" else None
        key = (run.cluster, start, resized_after) if start else run
        return cls(job.line, run.cluster, start, key)


def _owner(step: _StepRow, step_start: float | None, runs: list[_RunStart]) -> _RunStart:
    """The run that a step belongs to: the last that started before it, or else the row above it."""
    runs = [run for run in runs if run.cluster == step.cluster_cell.strip()] or runs
    started = [run for run in runs if run.unix_seconds and run.unix_seconds <= (step_start or 0)]
    if started:
        latest = max(run.unix_seconds or 0 for run in started)
        runs = [run for run in started if run.unix_seconds == latest]
    above = [run for run in runs if run.line < step.line]
    return above[-1] if above else runs[0]


def _joined(
    group: _RowsOfId, steps_of_each_job: list[list[_StepRow]]
) -> Iterator[tuple[int, AccountedRun]]:
    """The line and the run of each of the group's job rows."""
    for job, steps in zip(group.jobs, steps_of_each_job, strict=True):
        # A step counts once, however often it is listed. A name that was cut short may stand
        # for several steps, which only their figures tell apart.
        used = {
            (step.name, step.used) if step.name.endswith("+") else step.name: step.used
            for step in steps
        }
        run = build_run(group.job_id, job.cells, job.used, list(used.values()))
        failed = {step.name for step in steps if step.failed}
        yield job.line, run._replace(failed_step_count=len(failed)) if failed else run


class _RepeatCounter:
    """Numbers an id's different runs where no time tells them apart. It keeps them on disk."""

    def __init__(self) -> None:
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("create table seen (id, digest, repeat, primary key (id, repeat))")

    def numbered(self, run: AccountedRun) -> AccountedRun:
        """The run with its `repeat`, which is that of an equal run if one came before."""
        key = ascii((run.cluster, run.id))
        unused = run._replace(cpu_seconds=None, memory_peak_bytes=None, failed_step_count=None)
        digest = hash(unused._replace(gpu_peak_fraction=None, gpu_memory_peak_bytes=None))
        known = dict(self._seen.execute("select digest, repeat from seen where id = ?", (key,)))
        repeat = known.get(digest, len(known))
        if digest not in known:
            self._seen.execute("insert into seen values (?, ?, ?)", (key, digest, repeat))
        return run._replace(repeat=repeat) if repeat else run

    def close(self) -> None:
        """Delete what was kept."""
        self._seen.close()
