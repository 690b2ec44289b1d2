"""The choices that providers take. Each may also be given as text, in any letter case."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from kempnerpulse.core.errors import KpulseError

from . import constants


class DataProviderError(KpulseError):
    """An argument is wrong, or the ledger cannot be read."""


class ArgumentError(DataProviderError, ValueError):
    """An argument is wrong. The command line reports this as wrong usage."""


def normalised(name: object) -> str:
    """A name without its letter case, dashes, underscores and spaces, for comparing spellings."""
    return re.sub(r"[-_ ]", "", str(name)).lower()


def not_a_choice(name: object, what: str, valid: Iterable[str]) -> ArgumentError:
    """The error for a name that is none of the `valid` ones, which it lists."""
    return ArgumentError(f"{name!r} is not a {what}. Choose from {', '.join(valid)}.")


class _Choice(StrEnum):
    """An enum that takes a member's name or value in any spelling."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        for name, member in cls.__members__.items():
            if normalised(value) in (normalised(name), normalised(member)):
                return member
        raise not_a_choice(value, "valid choice", cls)


class ResultStatus(_Choice):
    """Whether a provider has a result, or why it has none."""

    OK = "ok"
    NO_DATA = "no_data"  # The ledger does not hold what the analysis needs.
    NO_RESULTS = "no_results"  # Nothing matches the filters and dates.


class Resolution(_Choice):
    """The length of the buckets of a series over time."""

    MINUTE = "1minute"
    HOUR = "1hour"
    DAY = "1day"
    WEEK = "1week"
    MONTH = "1month"
    YEAR = "1year"


ComputeLoadResolution = Resolution


class SubmissionDatetimeCol(_Choice):
    """When a job begins to wait."""

    SUBMIT = "Submit"
    ELIGIBLE = "Eligible"


LoadDatetimeField = SubmissionDatetimeCol


class ThroughputDatetimeCol(_Choice):
    """Which of a job's times is counted."""

    SUBMIT = "Submit"
    ELIGIBLE = "Eligible"
    START = "Start"
    END = "End"


class DataType(_Choice):
    """The resource to look at. GPU keeps only the jobs that have GPUs."""

    CORE = "core"
    CPU = "core"
    GPU = "gpu"


class MetricCategory(_Choice):
    """What is added up for each state."""

    JOBS = "jobs"
    CORE_HOURS = "core_hours"
    GPU_HOURS = "gpu_hours"


class GpuAccountingField(_Choice):
    """Which GPUs count: those of jobs that started, or those of all jobs."""

    ALLOC_GPUS = "AllocGPUS"
    REQ_GPUS = "ReqGPUS"


class MemoryAccountingField(_Choice):
    """Which memory counts: the peak that was used, or what was asked for."""

    MAX_RSS = constants.MAXRSS
    REQMEM = constants.REQMEM


class GroupingField(_Choice):
    """The fields to group and filter by."""

    ACCOUNT = "Account"
    USER = "User"
    UID = "UID"
    GROUP = "Group"
    GID = "GID"
    PARTITION = "Partition"
    QOS = "QOS"
    CLUSTER = "Cluster"
    STATE = "State"
    JOB_NAME = "JobName"
    GPU_MODEL = "GPUModel"
