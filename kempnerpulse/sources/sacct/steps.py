"""Rows as runs: steps are folded into their job, within a window so that memory is bounded."""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.numbers import Ambiguous

from .columns import ID_COLUMNS, Parsers, column_name
from .ids import array_tasks, split_id
from .model import AccountedRun
from .rows import Row
from .runs import JOB_COLUMNS, UNFINISHED, run_fields
from .usage import USAGE_COLUMNS, Usage, row_usage, run_usage

WINDOW_ROWS = 100_000
_CLUSTER, _STATE, _START, _CPUS = map(
    AccountedRun._fields.index, ("cluster", "state", "start_unix_seconds", "cpus")
)
_JOB_ONLY_COLUMNS = ("User", "Timelimit", "TimelimitRaw", "Partition")  # Surest first.

_Job = tuple[int, tuple[Any, ...], Usage]  # Line, the run's fields, what its own row says it used.
_Step = tuple[int, str, str, str, Usage]  # Line, name, the cells of start and cluster, usage.
_Group = tuple[list[_Job], list[_Step]]  # The rows of one job id.


class StepJoiner:
    def __init__(self, file: TextFile, parsers: Parsers, *, resaved: bool = False) -> None:
        self._file, self._parsers, self._names = file, parsers, parsers.names
        self._id_indexes = [self._names.index(name) for name in ID_COLUMNS if name in self._names]
        self._pick_job = parsers.picker(JOB_COLUMNS)
        self._read_job = parsers.reader(JOB_COLUMNS, self._bad_cell)
        self._pick_usage = parsers.picker(USAGE_COLUMNS)
        self._read_usage = parsers.reader(USAGE_COLUMNS, self._bad_cell)
        self._pick_place = parsers.picker(("Start", "Cluster"))
        self._job_only = [self._names.index(n) for n in _JOB_ONLY_COLUMNS if n in self._names][:1]
        self._resaved = resaved
        self.rows_read = 0

    def runs(self, rows: Iterable[Row]) -> Iterator[AccountedRun]:
        with closing(_Repeats()) as repeats:
            for jobs, steps in self._groups(rows):
                if not jobs:
                    for step in steps:
                        self._file.skipped("step", step[0], "no row of its job is near it")
                    continue
                for line, run in self._folded(jobs, steps):
                    if run.start_unix_seconds or run.submit_unix_seconds:
                        if run.id[-1] != "]":
                            yield run
                        else:
                            yield from self._tasks(line, run)
                    else:
                        yield from map(repeats.numbered, self._tasks(line, run))

    def _groups(self, rows: Iterable[Row]) -> Iterator[_Group]:
        groups: dict[str, _Group] = {}
        opened: deque[tuple[int, str]] = deque()
        group: _Group = [], []
        id_index, last = self._id_indexes[0], None
        for line, row in rows:
            job, _, step = row[id_index].partition(".")
            if not (step.isalnum() and job == last) and (step or not job.isdecimal()):
                if not (ids := self._ids(line, row)):
                    continue
                job, step = ids
            self.rows_read += 1
            if job != last:
                while opened and opened[0][0] < self.rows_read - WINDOW_ROWS:
                    yield groups.pop(opened.popleft()[1])
                if job not in groups:
                    groups[job] = [], []
                    opened.append((self.rows_read, job))
                last, group = job, groups[job]
            row.append("")
            try:
                self._add(group, line, job, step, row)
            except Ambiguous as error:
                raise self._file.error(line, error) from None
        yield from groups.values()

    def _add(self, group: _Group, line: int, job: str, step: str, row: list[str]) -> None:
        if self._resaved and not step and group[0] and self._looks_like_a_step(row):
            step = "0"  # A spreadsheet takes 123.0 for a number, and saves 123.
        usage = row_usage(step, self._read_usage(line, self._pick_usage(row)))
        if step:
            start, cluster = self._pick_place(row)
            group[1].append((line, step, start, cluster, usage))
        else:
            values = self._read_job(line, self._pick_job(row))
            group[0].append((line, tuple(run_fields(job, values)), usage))

    def _looks_like_a_step(self, row: list[str]) -> bool:
        return any(not row[index].strip() for index in self._job_only)

    def _ids(self, line: int, row: list[str]) -> tuple[str, str] | None:
        causes = []
        for index in self._id_indexes:
            try:
                job, step = split_id(row[index])
            except ValueError as error:
                causes.append(str(error))
                if "_[" in row[index]:  # The raw id of a range stands for none of its tasks.
                    break
            else:
                if causes and not step:
                    self._bad_cell(line, causes[0])
                return job, step
        names = [column_name(cell) for cell in row]
        if any(name in names for name in ID_COLUMNS):  # Dumps that were joined repeat the header.
            if any(a and b and a != b for a, b in zip(names, self._names, strict=False)):
                raise self._file.error(line, "other columns begin here; import each part alone")
        elif any(cell.strip(" -") for cell in row):
            self._file.skipped("row", line, causes[0])
        return None

    def _bad_cell(self, line: int, cause: str) -> None:
        self._file.skipped("cell", line, cause)

    def _folded(self, jobs: list[_Job], steps: list[_Step]) -> Iterator[tuple[int, AccountedRun]]:
        shares = [steps] if len(jobs) == 1 else self._shared_out(jobs, steps)
        for (line, fields, own), share in zip(jobs, shares, strict=True):
            # A step counts once, however often it is listed; a cut name may stand for several.
            used = {(s[1], s[4]) if s[1][-1] == "+" else s[1]: s[4] for s in share}
            usage = run_usage(own, used.values(), fields[_STATE] in UNFINISHED, fields[_CPUS])
            yield line, tuple.__new__(AccountedRun, fields + usage)

    def _shared_out(self, jobs: list[_Job], steps: list[_Step]) -> list[list[_Step]]:
        """A step belongs to the last run that began before it, or else to the row above it."""
        keys = [(f[_CLUSTER], f[_START]) if f[_START] else f for _, f, _ in jobs]
        shares: dict[tuple[Any, ...], list[_Step]] = {key: [] for key in keys}
        # Of a row that is repeated over and over, the first will do.
        rows = [next(same) for _, same in groupby(zip(jobs, keys, strict=True), itemgetter(1))]
        for step in steps:
            line, _, start_cell, cluster, _ = step
            near = [row for row in rows if row[0][1][_CLUSTER] == cluster.strip()] or rows
            start = self._step_start(start_cell)
            begun = [row for row in near if start and (row[0][1][_START] or start + 1) <= start]
            if begun:
                _, key = max(begun, key=lambda row: (row[0][1][_START], row[0][0] < line))
            else:
                _, key = ([row for row in near if row[0][0] < line] or near[:1])[-1]
            shares[key].append(step)
        return [shares[key] for key in keys]

    def _step_start(self, cell: str) -> float | None:
        try:
            start = self._parsers.memo("Start")[cell]
        except (ValueError, Ambiguous):
            return None
        return start if type(start) is float else None  # Not one in the hour that comes twice.

    def _tasks(self, line: int, run: AccountedRun) -> Iterator[AccountedRun]:
        if run.id[-1] != "]":
            yield run
            return
        try:
            tasks = array_tasks(run.id)
        except ValueError as error:
            self._file.skipped("row", line, error)
            return
        for task in tasks:  # A task gets a raw id of its own only when it starts.
            yield run._replace(id=task, raw_id=None)


class _Repeats:
    """Numbers an id's different runs where no time tells them apart. It spills to disk."""

    def __init__(self) -> None:
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("create table seen (id, digest, repeat, primary key (id, repeat))")

    def numbered(self, run: AccountedRun) -> AccountedRun:
        key, digest = ascii((run.cluster, run.id)), hash(run[:-2])
        known = dict(self._seen.execute("select digest, repeat from seen where id = ?", (key,)))
        repeat = known.get(digest, len(known))
        if digest not in known:
            self._seen.execute("insert into seen values (?, ?, ?)", (key, digest, repeat))
        return run._replace(repeat=repeat) if repeat else run

    def close(self) -> None:
        self._seen.close()
