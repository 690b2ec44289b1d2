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
    """The former, which the command line calls wrong usage."""


def plain(name: object) -> str:
    return re.sub(r"[-_ ]", "", str(name)).lower()


def unknown(name: object, what: str, valid: Iterable[str]) -> ArgumentError:
    return ArgumentError(f"{name!r} is not a {what}. Choose from {', '.join(valid)}.")


class _Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self:
        for name, member in cls.__members__.items():
            if plain(value) in (plain(name), plain(member)):
                return member
        raise unknown(value, "valid choice", cls)


class ResultStatus(_Choice):
    OK = "ok"
    NO_DATA = "no_data"  # The ledger does not hold what the analysis needs.
    NO_RESULTS = "no_results"  # Nothing matches the filters and dates.


class Resolution(_Choice):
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
    SUBMIT = "Submit"
    ELIGIBLE = "Eligible"
    START = "Start"
    END = "End"


class DataType(_Choice):
    CORE = "core"
    CPU = "core"
    GPU = "gpu"


class MetricCategory(_Choice):
    JOBS = "jobs"
    CORE_HOURS = "core_hours"
    GPU_HOURS = "gpu_hours"


class GpuAccountingField(_Choice):
    ALLOC_GPUS = "AllocGPUS"
    REQ_GPUS = "ReqGPUS"


class MemoryAccountingField(_Choice):
    MAX_RSS = constants.MAXRSS
    REQMEM = constants.REQMEM


class GroupingField(_Choice):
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
