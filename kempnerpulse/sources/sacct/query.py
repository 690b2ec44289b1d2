"""What a running Slurm says of its past and its nodes."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator

from kempnerpulse.sources.slurm.client import NoSlurm, SlurmUnavailable, run_slurm
from kempnerpulse.sources.slurm.controller import NodeState, connect
from kempnerpulse.sources.text.lines import TextFile

from .dump import SACCT_COLUMNS, read_dump
from .model import FROM_SLURM, AccountedRun

_DAY_SECONDS = 86400
_EARLIEST_UNIX_SECONDS = 1230768000.0  # 2009, when slurmdbd was new.
_WINDOW_RUNS = 50_000
_IDS_PER_QUERY = 200
_CLOCK_SKEW_SECONDS = 120  # A step's times may come from a node's clock.
_FINAL_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_LONGEST_WINDOW_SECONDS = 64 * _DAY_SECONDS  # Unless a longer stretch has just been empty.


class History:
    """The runs, accounts and nodes of this machine's cluster, as Slurm lists them.

    It raises SlurmUnavailable if Slurm is down. Where there is no Slurm, it lists nothing.
    Its runs say when they were read, so in the ledger they replace what was read before.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.cluster: str | None = None
        self.has_accounting = False
        try:
            self._controller = connect()
            self.cluster = self._controller.cluster_name()
        except SlurmUnavailable as error:
            if not isinstance(error, NoSlurm):
                raise
            warn("There is no Slurm here, so only job files are synced.")
            return
        if shutil.which("sacct"):
            slurm_config = run_slurm("scontrol", "show", "config")
            self.has_accounting = "accounting_storage/slurmdbd" in slurm_config
        if not self.has_accounting:
            warn("Slurm keeps no accounting here, so only profiled jobs are counted.")

    def nodes(self) -> list[NodeState]:
        """The nodes as they are now."""
        return self._controller.nodes() if self.cluster else []

    def account_parents(self) -> dict[str, str]:
        """The parent of each account that has one."""
        if not self.has_accounting:
            return {}
        where = f"cluster={self.cluster}", "format=Account,User,ParentName"
        rows = (
            line.split("|")
            for line in run_slurm("sacctmgr", "-nP", "show", "assoc", *where).splitlines()
        )
        return {row[0]: row[2] for row in rows if len(row) == 3 and row[2] and not row[1]}

    def usage_factors(self) -> dict[str, float]:
        """The UsageFactor of each QOS."""
        if not self.has_accounting:
            return {}
        listed = run_slurm("sacctmgr", "-nP", "show", "qos", "format=Name,UsageFactor")
        rows = re.findall(r"(?m)^(.+)\|([0-9.]+)$", listed)
        return {name: float(factor) for name, factor in rows}

    def runs(self, since: float | None, until: float) -> Iterator[AccountedRun]:
        """The runs between two Unix times, or all before `until` if `since` is None.

        Each is whole, with all its steps. Some may come twice, and the job of a run that crosses
        either time comes with all its runs.
        """
        for _, runs in self.windows(since, until):
            yield from runs

    def windows(
        self, since: float | None, until: float
    ) -> Iterator[tuple[float, list[AccountedRun]]]:
        """The same runs in windows of time, each with the Unix time at which it starts.

        The windows grow while they hold few runs, so that no query burdens the database. The newest
        comes first, since only then can the years before the first job be crossed in long steps.
        """
        first = _EARLIEST_UNIX_SECONDS if since is None else since
        end = until
        window_seconds = float(_DAY_SECONDS)
        empty_seconds = 0.0
        while self.has_accounting and first < end:
            start = max(end - window_seconds, first)
            runs = list(self._window(start, end))
            yield start, runs
            empty_seconds = 0 if runs else empty_seconds + end - start
            wanted_seconds = window_seconds * min(2.0, _WINDOW_RUNS / max(len(runs), 1))
            longest_seconds = max(_LONGEST_WINDOW_SECONDS, empty_seconds)
            window_seconds = min(max(wanted_seconds, 3600), longest_seconds)
            end = start

    def runs_by_id(self, ids: Iterable[str]) -> Iterator[AccountedRun]:
        """Every run that Slurm has of these jobs, whenever it was, with all its steps.

        An id may be raw, or such as 123_7. The number of an array stands for all its tasks.
        """
        wanted = set(ids) if self.has_accounting else set()
        # sacct does not find a waiting task by its own id, so its whole array is asked for.
        numbers = sorted({_job_number(job_id) for job_id in wanted})
        for at in range(0, len(numbers), _IDS_PER_QUERY):
            for run in self._query(f"--jobs={','.join(numbers[at : at + _IDS_PER_QUERY])}"):
                if not wanted.isdisjoint((run.id, run.raw_id, _job_number(run.id))):
                    yield run._replace(all_runs_unix_seconds=run.read_unix_seconds)

    def _window(self, start: float, end: float) -> Iterator[AccountedRun]:
        """The runs between two Unix times.

        sacct leaves out the steps that lie outside a window, and their CPU time and memory with
        them. So a run that is not well inside it is asked for again, by its id.
        """
        period = f"--starttime={_utc(start - 1)}", f"--endtime={_utc(end + 2)}"
        lacking_steps = set()
        # By time, sacct finds only jobs that were eligible by then. Held jobs never are, others are
        # cancelled before their time, and short ones can end without it. By state, they are found
        # by their end. That query comes first, since the time can arrive between the two.
        for run in self._query(*period, f"--state={_FINAL_STATES}", "--allocations"):
            if run.eligible_unix_seconds is None or run.eligible_unix_seconds > end:
                if run.start_unix_seconds is None:
                    yield run
                else:
                    lacking_steps.add(run.raw_id or run.id)
        for run in self._query(*period):
            if _has_all_steps(run, start, end):
                yield run
            else:
                lacking_steps.add(run.raw_id or run.id)
        yield from self.runs_by_id(lacking_steps)

    def _query(self, *options: str) -> Iterator[AccountedRun]:
        """The runs that sacct lists with these options, each marked as read from Slurm now."""
        delimiter = f"|{os.urandom(4).hex()}|"  # No job's name can hold it.
        layout = "-P", f"--delimiter={delimiter}", f"--format={','.join(SACCT_COLUMNS)}"
        command = "sacct", "--allusers", "--duplicates", *layout, *options
        now = time.time()
        output = run_slurm(*command, timeout_seconds=900)
        if output.count("\n") <= 1:
            return
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as saved:
            saved.write(output)
            saved.flush()
            with TextFile(saved.name, "utf-8") as file:
                for run in read_dump(file, delimiter=delimiter):
                    if run.billing is None and run.shards is not None:
                        run = run._replace(billing=0)  # Slurm leaves out a TRES that is 0.
                    yield run._replace(read_from=FROM_SLURM, read_unix_seconds=now)
                for warning in file.warnings():
                    self._warn(f"sacct: {warning}")


def _has_all_steps(run: AccountedRun, start: float, end: float) -> bool:
    """True if no step of a run can lie outside the window between two Unix times."""
    if run.start_unix_seconds is None:
        return True
    return (
        run.end_unix_seconds is not None
        and start + _CLOCK_SKEW_SECONDS < run.start_unix_seconds
        and run.end_unix_seconds < end - _CLOCK_SKEW_SECONDS
    )


def _job_number(job_id: str) -> str:
    """The 123 of 123, 123_7 or 123+1."""
    return job_id.partition("_")[0].partition("+")[0]


def _utc(unix_seconds: float) -> str:
    """A time as sacct takes it. `run_slurm` runs sacct in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(max(unix_seconds, 1)))
