"""What Slurm and the stand-in boards say that the test cluster's jobs used."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

from kempnerpulse.core.slurm_syntax import count_gpus, parse_tres
from kempnerpulse.sources.sacct.cells import cpu_time
from tests.support.standin import true_joules

from .database import sql

# Run ahead of each hook, this notes when a job got and gave back its GPUs. $began is the uptime.
NOTE_HOOK = "echo $hook $SLURM_JOB_ID ${SLURM_JOB_GPUS:-none} $began >>/var/spool/allocations"


def held_seconds(lab):
    """`sacct`'s seconds by account, user and "cpu" or "gres/gpu".

    After a job shrinks, its new record is submitted at that time but has the job's start.
    """
    seconds = Counter()
    columns = "Account,User,Submit,Start,ElapsedRaw,AllocCPUS,AllocTRES"
    for account, user, submit, start, elapsed, cpus, tres in all_records(lab, columns, "-X"):
        if start.isdecimal():
            held = max(0, int(elapsed) - max(0, int(submit) - int(start)))
            seconds[account, user, "cpu"] += held * int(cpus)
            seconds[account, user, "gres/gpu"] += held * (count_gpus(parse_tres(tres)) or 0)
    return +seconds


def all_records(lab, columns, options=""):
    """The cells of every record. They are asked for by id, since a held job is in no period."""
    ids = ",".join(sql(lab, "SELECT DISTINCT id_job FROM lab_job_table").split())
    forms = "SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=%s"  # Whole lists of tasks, and Unix times.
    listed = lab.sh(f"{forms} sacct -anPD {options} -j {ids} -o {columns}")
    return [line.split("|") for line in listed.splitlines()]


def cpu_seconds_by_record(lab):
    """The `TotalCPU` of the records with each job id and time of submission."""
    found = defaultdict(list)
    for job_id, submit, total in all_records(lab, "JobID,Submit,TotalCPU"):
        found[job_id, int(submit)].append(cpu_time(total))
    return found


class Allocation(NamedTuple):
    """The boards that a job held on one node, between two readings of the monotonic clock."""

    raw_id: str
    node: str
    boards: list[dict]
    start: float
    end: float

    def joules(self, start, end):
        """What the boards drew between two readings of that clock."""
        return sum(true_joules(board, start, end) for board in self.boards)


def allocations(lab, node, boards):
    """The allocations with GPUs that NOTE_HOOK has noted on a node."""
    begun = {}
    asleep_seconds = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
    for line in (lab.root / node / "allocations").read_text().splitlines():
        hook, raw_id, gpus, uptime = line.split()
        now = float(uptime) - asleep_seconds
        if hook == "prolog" and gpus != "none":
            begun[raw_id] = [boards[int(index)] for index in gpus.split(",")], now
        elif hook == "epilog" and raw_id in begun:
            yield Allocation(raw_id, node, *begun.pop(raw_id), now)
