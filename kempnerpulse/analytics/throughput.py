"""The providers of how jobs arrive, wait and run."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .columns import by
from .distributions import histogram, interarrival, since_queued, submissions
from .enums import DataType, Resolution, ResultStatus, SubmissionDatetimeCol, ThroughputDatetimeCol
from .over_time import frequency
from .results import (
    Counts,
    Distribution,
    ExecTimeVsTimelimitConfig,
    Stats,
    SubmitHourDTO,
    SubmitWeekdayDTO,
)
from .timeline import axis_of
from .workload import BaseDataProvider, answers


def _categories(config: ExecTimeVsTimelimitConfig | None) -> tuple[float, ...]:
    return 0, *(config or ExecTimeVsTimelimitConfig()).thresholds


def _described(gaps: Distribution) -> dict[str, Any]:
    stats = gaps.stats
    return {"data": stats.data, "columns": stats.columns, "median": stats.median}


class ExecTimeDataProvider(BaseDataProvider):
    """How long jobs ran, and how much of their limit that was."""

    @answers
    def get_exec_time(self, data_type: DataType = DataType.CORE) -> Distribution:
        return histogram(self.workload, "ExecTime", kind=data_type)[0]

    @answers
    def get_exec_time_grouped(
        self,
        data_type: DataType = DataType.CORE,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> list[Distribution]:
        return histogram(self.workload, "ExecTime", by(grouping_type, grouping_size), data_type)

    @answers
    def get_exec_time_vs_timelimit(
        self, config: ExecTimeVsTimelimitConfig | None = None
    ) -> Distribution:
        return histogram(self.workload, "TimelimitRatio", edges=_categories(config))[0]

    @answers
    def get_exec_time_vs_timelimit_grouped(
        self,
        config: ExecTimeVsTimelimitConfig | None = None,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> list[Distribution]:
        top = by(grouping_type, grouping_size)
        return histogram(self.workload, "TimelimitRatio", top, edges=_categories(config))


class WaitTimeDataProvider(BaseDataProvider):
    """How long jobs waited to start."""

    @answers
    def get_wait_time_distribution(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Distribution:
        return histogram(self.workload, since_queued("WaitTime", datetime_col))[0]

    @answers
    def get_wait_time_stats(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Stats:
        return histogram(self.workload, since_queued("WaitTime", datetime_col))[0].stats


class SlowdownDataProvider(BaseDataProvider):
    """Waits in proportion to run times."""

    @answers
    def get_slowdown_distribution(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Distribution:
        return histogram(self.workload, since_queued("Slowdown", datetime_col))[0]

    @answers
    def get_slowdown_stats(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Stats:
        return histogram(self.workload, since_queued("Slowdown", datetime_col))[0].stats


class JobFrequencyDataProvider(BaseDataProvider):
    """How often jobs arrive, start or end."""

    def get_job_frequency(
        self,
        resolution: Resolution = Resolution.DAY,
        datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT,
    ) -> tuple[Counts | None, ResultStatus]:
        """Dates that do not fill one bucket give NO_RESULTS, and a result without counts."""
        found, status = self._frequency(resolution, datetime_col)
        if found and len(found.counts) == 1 and self._shorter_than(found.resolution):
            return replace(found, timestamps=[], seconds=[], counts=[]), ResultStatus.NO_RESULTS
        return found, status

    @answers
    def get_job_frequency_grouped(
        self,
        resolution: Resolution = Resolution.DAY,
        datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> list[dict[str, Any]]:
        top = by(grouping_type, grouping_size)
        return [vars(one) for one in frequency(self.workload, resolution, datetime_col, top)]

    @answers
    def get_interarrival(
        self, datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT
    ) -> dict[str, Any]:
        return _described(interarrival(self.workload, datetime_col)[0])

    @answers
    def get_interarrival_grouped(
        self,
        datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> dict[str, Any]:
        top = by(grouping_type, grouping_size)
        groups = interarrival(self.workload, datetime_col, top)
        described = [{"group": gaps.group} | _described(gaps) for gaps in groups]
        return {"grouping_type": top.key.name, "grouped_data": described}

    @answers
    def _frequency(self, resolution: Resolution, column: str) -> Counts:
        return frequency(self.workload, resolution, column)[0]

    def _shorter_than(self, resolution: Resolution) -> bool:
        first, last = axis_of(self.workload, resolution).edges[:2]
        return bool(self.workload.until - self.workload.since < last - first)


class SubmitDateDataProvider(BaseDataProvider):
    """When in the day and the week jobs are submitted."""

    @answers
    def get_submit_hour(self) -> SubmitHourDTO:
        return submissions(self.workload)[0][0]

    @answers
    def get_submit_hour_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> list[dict[str, Any]]:
        return [
            vars(both[0]) for both in submissions(self.workload, by(grouping_type, grouping_size))
        ]

    @answers
    def get_submit_weekday(self) -> SubmitWeekdayDTO:
        return submissions(self.workload)[0][1]

    @answers
    def get_submit_weekday_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> list[dict[str, Any]]:
        return [
            vars(both[1]) for both in submissions(self.workload, by(grouping_type, grouping_size))
        ]
