"""The columns of sacct that are read, each with its parser and its other names."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from kempnerpulse.core.tasks import rule_in

from . import cells, ids, jobstats


class SacctColumn(NamedTuple):
    """A column of sacct's, by the name that --format takes."""

    name: str
    parse: Callable[[str], object] | None  # None for a time, which takes the dump's clock.
    aliases: tuple[str, ...] = ()
    requested: bool = True  # Whether sync asks for it. The others only stand in for one that is.


COLUMNS = (
    SacctColumn("JobID", ids.job_id),
    SacctColumn("JobIDRaw", ids.job_id),
    SacctColumn("DBIndex", cells.words),
    SacctColumn("Cluster", cells.words),
    SacctColumn("User", cells.words, ("UserName",)),
    SacctColumn("UID", cells.count),
    SacctColumn("Group", cells.words),
    SacctColumn("GID", cells.count),
    SacctColumn("Account", cells.words),
    SacctColumn("Partition", cells.words),
    SacctColumn("QOS", cells.words),
    SacctColumn("State", cells.state),
    SacctColumn("ExitCode", cells.exit_status),
    SacctColumn("Submit", None, ("SubmitTime",)),
    SacctColumn("Eligible", None),
    SacctColumn("Start", None, ("StartTime",)),
    SacctColumn("End", None, ("EndTime",)),
    SacctColumn("ElapsedRaw", cells.seconds),
    SacctColumn("Elapsed", cells.duration, requested=False),
    SacctColumn("Suspended", cells.duration),
    SacctColumn("Timelimit", cells.duration),
    SacctColumn("TimelimitRaw", cells.minutes, requested=False),
    SacctColumn("NodeList", cells.node_list),
    SacctColumn("NNodes", cells.small_count),
    SacctColumn("AllocNodes", cells.small_count, requested=False),
    SacctColumn("ReqNodes", cells.small_count, requested=False),
    SacctColumn("AllocCPUS", cells.small_count, ("NCPUS",)),
    SacctColumn("CPUTimeRAW", cells.allocated_cpu_seconds, requested=False),
    SacctColumn("CPUTime", cells.allocated_cpu_time, requested=False),
    SacctColumn("ReqCPUS", cells.small_count),
    SacctColumn("ReqMem", cells.requested_memory),
    SacctColumn("AllocTRES", cells.tres),
    SacctColumn("ReqTRES", cells.tres),
    SacctColumn("AllocGRES", cells.gres, requested=False),
    SacctColumn("ReqGRES", cells.gres, requested=False),
    SacctColumn("NTasks", cells.small_count),
    SacctColumn("TotalCPU", cells.cpu_time),
    SacctColumn("UserCPU", cells.cpu_time, requested=False),
    SacctColumn("SystemCPU", cells.cpu_time, requested=False),
    SacctColumn("MaxRSS", cells.size),
    SacctColumn("TRESUsageInTot", cells.tres_usage),
    SacctColumn("TRESUsageInMax", cells.tres_usage, requested=False),
    SacctColumn("TRESUsageInAve", cells.tres_usage, requested=False),
    SacctColumn("ConsumedEnergyRaw", cells.energy, requested=False),  # AllocTRES has it too.
    SacctColumn("ConsumedEnergy", cells.energy, requested=False),
    SacctColumn("Comment", rule_in),  # Slurm keeps it only with AccountingStoreFlags=job_comment.
    SacctColumn("AdminComment", jobstats.gpu_use_in),
    SacctColumn("JobName", cells.words, ("Name",)),
)
SACCT_COLUMNS = tuple(column.name for column in COLUMNS if column.requested)
ID_COLUMNS = ("JobID", "JobIDRaw")
TIME_COLUMNS = tuple(column.name for column in COLUMNS if column.parse is None)
# What users write, and sacct prints with its delimiters and newlines unescaped.
FREE_TEXT = (
    *("JobName", "SubmitLine", "Comment", "AdminComment", "SystemComment", "Constraints"),
    *("WorkDir", "Extra", "Container", "StdIn", "StdOut", "StdErr", "WCKey"),
)
PARSERS = {column.name: column.parse for column in COLUMNS}
_SPELLINGS = {name.lower(): name for name in FREE_TEXT} | {
    spelling.lower(): column.name
    for column in COLUMNS
    for spelling in (column.name, *column.aliases)
}


def column_name(spelling: str, *, maybe_cut: bool = False) -> str:
    """The name used here for a heading, or "" for a column that is not read.

    `JobName%30` is JobName. If `maybe_cut`, the start of a name will do where only one begins so.
    """
    key = re.sub(r"%-?\d+$|[\s_\"\ufeff]", "", spelling).lower()
    if maybe_cut and key not in _SPELLINGS:
        names = {name for known, name in _SPELLINGS.items() if known.startswith(key)}
        return names.pop() if len(names) == 1 else ""
    return _SPELLINGS.get(key, "")
