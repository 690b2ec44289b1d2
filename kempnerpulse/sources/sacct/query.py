"""What a running Slurm says of its past and its nodes."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator

from kempnerpulse.sources.slurm.client import NoSlurm, SlurmUnavailable, run_slurm
from kempnerpulse.sources.slurm.controller import NodeState, connect
from kempnerpulse.sources.text.lines import TextFile

from .dump import SACCT_COLUMNS, read_dump
from .model import AccountedRun

_DAY_SECONDS = 86400
_EARLIEST_UNIX_SECONDS = 1230768000.0  # 2009, when slurmdbd was new.
_WINDOW_RUNS = 50_000
_IDS_PER_QUERY = 200
_FINAL_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_LONGEST_WINDOW_SECONDS = 64 * _DAY_SECONDS  # Unless a longer stretch has just been empty.


class History:
    """The runs, accounts and nodes of this machine's cluster, as Slurm lists them.

    It raises SlurmUnavailable if Slurm is down. Where there is no Slurm, it lists nothing.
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

    def runs(self, since: float | None, until: float) -> Iterator[AccountedRun]:
        """The runs between two Unix times, or all before `until` if `since` is None.

        They are asked for in windows of time that grow while they hold few runs, so that no query
        burdens the database. The newest come first, since only then can the years before the first
        job be crossed in long steps.
        """
        first = _EARLIEST_UNIX_SECONDS if since is None else since
        end = until
        window_seconds = float(_DAY_SECONDS)
        empty_seconds = 0.0
        while self.has_accounting and first < end:
            start = max(end - window_seconds, first)
            count = 0
            for run in self._window(start, end):
                count += 1
                yield run
            empty_seconds = 0 if count else empty_seconds + end - start
            wanted_seconds = window_seconds * min(2.0, _WINDOW_RUNS / max(count, 1))
            longest_seconds = max(_LONGEST_WINDOW_SECONDS, empty_seconds)
            window_seconds = min(max(wanted_seconds, 3600), longest_seconds)
            end = start

    def _window(self, start: float, end: float) -> Iterator[AccountedRun]:
        """The runs between two Unix times. Some may come twice."""

        def period() -> tuple[str, str]:
            # As offsets from now, since a local time can come twice.
            start_age_seconds = math.ceil(time.time() - start) + 1
            end_age_seconds = math.floor(time.time() - end) - 1
            return (
                f"--starttime=now-{start_age_seconds}seconds",
                f"--endtime=now{-end_age_seconds:+d}seconds",
            )

        # By time, sacct finds only jobs with an eligible time. Held jobs have none, and short ones
        # can end without it; by state, they are found by their end. That query comes first,
        # since the time can arrive between the two.
        ended = self._query(*period(), f"--state={_FINAL_STATES}", "--allocations")
        missed = []
        for run in (run for run in ended if run.eligible_unix_seconds is None):
            yield run
            if run.start_unix_seconds is not None:
                missed.append(run.id)
        yield from self._query(*period())
        for at in range(0, len(missed), _IDS_PER_QUERY):  # Again, for their steps.
            yield from self._query(f"--jobs={','.join(missed[at : at + _IDS_PER_QUERY])}")

    def _query(self, *options: str) -> Iterator[AccountedRun]:
        """The runs that sacct lists with these options."""
        delimiter = f"|{os.urandom(4).hex()}|"  # No job's name can hold it.
        layout = "-P", f"--delimiter={delimiter}", f"--format={','.join(SACCT_COLUMNS)}"
        command = "sacct", "--allusers", "--duplicates", *layout, *options
        output = run_slurm(*command, timeout_seconds=900)
        if output.count("\n") <= 1:
            return
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as saved:
            saved.write(output)
            saved.flush()
            with TextFile(saved.name, "utf-8") as file:
                yield from read_dump(file, delimiter=delimiter)
                for warning in file.warnings():
                    self._warn(f"sacct: {warning}")
