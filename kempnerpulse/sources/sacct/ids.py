"""Job ids: 123, 123_7, 123+1, 123_[1-5%2], and any of them with a step's `.suffix`."""

from __future__ import annotations

import re

MOST_ARRAY_TASKS = 100_000
NAMED_STEPS = "batch", "extern", "interactive"
_JOB = re.compile(r"\d{1,10}(?:[_+]\d{1,10}|_\[[\dA-Fa-fx,:%-]+\])?", re.ASCII)
_GROUPED = re.compile(r"\d{1,3}(?:[,' \xa0\u202f]\d{3})+|\d{1,3}(?:\.\d{3}){2,}")
_COMMA_STEP = re.compile(r"(\d+),(\d+)")


def split_id(cell: str) -> tuple[str, str]:
    """The job's id, and its step's name or "". ValueError if the cell is no id."""
    text = cell.strip()
    job, _, step = text.partition(".")
    if _JOB.fullmatch(job) and "E+" not in step.upper() and "." not in step:
        return job, step
    if _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", text), ""
    if match := _COMMA_STEP.fullmatch(text):  # A spreadsheet gave 123.0 a decimal comma.
        return match[1], match[2]
    if text.endswith("+"):
        raise ValueError(f"the job id {text[:40]!r} was cut short by sacct; dump with -P")
    if "_[" in text:
        raise ValueError(f"the tasks of {text[:40]!r} are cut short; set SLURM_BITSTR_LEN=0")
    raise ValueError(f"{text[:40]!r} is not a job id")


def job_id(cell: str) -> str:
    """The job's id without any step. ValueError if the cell is no id."""
    return cell if cell.isdecimal() and len(cell) <= 10 else split_id(cell)[0]


def array_tasks(job: str) -> list[str]:
    """An id for each task of `123_[1,3,7-9%2]`. The database's own form is a hexadecimal mask."""
    array, _, tasks = job.removesuffix("]").partition("_[")
    tasks = tasks.partition("%")[0]
    if re.fullmatch(r"0x[\dA-Fa-f]+", tasks):
        bits = reversed(f"{int(tasks, 16):b}")
        ranges = [range(task, task + 1) for task, bit in enumerate(bits) if bit == "1"]
    else:
        ranges = []
        for piece in tasks.split(","):
            match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", piece)
            if not match or int(match[2] or match[1]) < int(match[1]):
                raise ValueError(f"{job[:40]!r} is not a range of array tasks")
            ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if sum(map(len, ranges)) > MOST_ARRAY_TASKS:
        raise ValueError(f"{job[:40]!r} is over the limit of {MOST_ARRAY_TASKS:,} array tasks")
    return [f"{array}_{task}" for tasks_in_range in ranges for task in tasks_in_range]
