"""The providers of how jobs arrive, wait and run."""

from __future__ import annotations

from dataclasses import replace

from .columns import by
from .distributions import counted_from, histogram, interarrival, submissions
from .enums import DataType, Resolution, ResultStatus, SubmissionDatetimeCol, ThroughputDatetimeCol
from .over_time import frequency
from .results import (
    Counts,
    CountsDict,
    Distribution,
    ExecTimeVsTimelimitConfig,
    GroupedInterarrival,
    GroupInterarrival,
    Interarrival,
    Stats,
    SubmitHourDict,
    SubmitHourDTO,
    SubmitWeekdayDict,
    SubmitWeekdayDTO,
)
from .timeline import axis_of
from .workload import BaseDataProvider, with_status


def _lower_edges(config: ExecTimeVsTimelimitConfig | None) -> tuple[float, ...]:
    return 0, *(config or ExecTimeVsTimelimitConfig()).thresholds


def _as_table(gaps: Distribution) -> Interarrival:
    return Interarrival(data=gaps.stats.data, columns=gaps.stats.columns, median=gaps.stats.median)


class ExecTimeDataProvider(BaseDataProvider):
    """How long jobs ran, and how much of their limit that was."""

    @with_status
    def get_exec_time(self, data_type: DataType = DataType.CORE) -> Distribution:
        """The distribution of run times."""
        return histogram(self.workload, "ExecTime", kind=data_type)[0]

    @with_status
    def get_exec_time_grouped(
        self,
        data_type: DataType = DataType.CORE,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> list[Distribution]:
        """The distribution of run times, for each of the largest groups."""
        return histogram(self.workload, "ExecTime", by(grouping_type, grouping_size), data_type)

    @with_status
    def get_exec_time_vs_timelimit(
        self, config: ExecTimeVsTimelimitConfig | None = None
    ) -> Distribution:
        """The distribution of run time / time limit."""
        return histogram(self.workload, "TimelimitRatio", edges=_lower_edges(config))[0]

    @with_status
    def get_exec_time_vs_timelimit_grouped(
        self,
        config: ExecTimeVsTimelimitConfig | None = None,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> list[Distribution]:
        """The distribution of run time / time limit, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return histogram(self.workload, "TimelimitRatio", top, edges=_lower_edges(config))


class WaitTimeDataProvider(BaseDataProvider):
    """How long jobs waited to start."""

    @with_status
    def get_wait_time_distribution(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Distribution:
        """The distribution of waits, in seconds."""
        return histogram(self.workload, counted_from("WaitTime", datetime_col))[0]

    @with_status
    def get_wait_time_stats(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Stats:
        """The statistics of waits, in seconds."""
        return histogram(self.workload, counted_from("WaitTime", datetime_col))[0].stats


class SlowdownDataProvider(BaseDataProvider):
    """Waits in proportion to run times."""

    @with_status
    def get_slowdown_distribution(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Distribution:
        """The distribution of bounded slowdown."""
        return histogram(self.workload, counted_from("Slowdown", datetime_col))[0]

    @with_status
    def get_slowdown_stats(
        self, datetime_col: SubmissionDatetimeCol = SubmissionDatetimeCol.SUBMIT
    ) -> Stats:
        """The statistics of bounded slowdown."""
        return histogram(self.workload, counted_from("Slowdown", datetime_col))[0].stats


class JobFrequencyDataProvider(BaseDataProvider):
    """How often jobs arrive, start or end."""

    def get_job_frequency(
        self,
        resolution: Resolution = Resolution.DAY,
        datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT,
    ) -> tuple[Counts | None, ResultStatus]:
        """The number of jobs in each bucket.

        Dates that do not fill one bucket give NO_RESULTS, and a result without counts.
        """
        found, status = self._frequency(resolution, datetime_col)
        if found and len(found.counts) == 1 and self._shorter_than_a_bucket(found.resolution):
            return replace(found, timestamps=[], seconds=[], counts=[]), ResultStatus.NO_RESULTS
        return found, status

    @with_status
    def get_job_frequency_grouped(
        self,
        resolution: Resolution = Resolution.DAY,
        datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> list[CountsDict]:
        """The number of jobs in each bucket, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return [
            CountsDict(
                group=one.group,
                resolution=one.resolution,
                timestamps=one.timestamps,
                seconds=one.seconds,
                since=one.since,
                counts=one.counts,
            )
            for one in frequency(self.workload, resolution, datetime_col, top)
        ]

    @with_status
    def get_interarrival(
        self, datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT
    ) -> Interarrival:
        """The statistics of the gaps between jobs."""
        return _as_table(interarrival(self.workload, datetime_col)[0])

    @with_status
    def get_interarrival_grouped(
        self,
        datetime_col: ThroughputDatetimeCol = ThroughputDatetimeCol.SUBMIT,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> GroupedInterarrival:
        """The statistics of the gaps between jobs, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        groups = interarrival(self.workload, datetime_col, top)
        tables = [GroupInterarrival(group=gaps.group, **_as_table(gaps)) for gaps in groups]
        return GroupedInterarrival(grouping_type=top.key.name, grouped_data=tables)

    @with_status
    def _frequency(self, resolution: Resolution, column: str) -> Counts:
        return frequency(self.workload, resolution, column)[0]

    def _shorter_than_a_bucket(self, resolution: Resolution) -> bool:
        first, last = axis_of(self.workload, resolution).edges[:2]
        return bool(self.workload.until - self.workload.since < last - first)


class SubmitDateDataProvider(BaseDataProvider):
    """When in the day and the week jobs are submitted."""

    @with_status
    def get_submit_hour(self) -> SubmitHourDTO:
        """The submissions in each hour of the day."""
        return submissions(self.workload)[0].by_hour

    @with_status
    def get_submit_hour_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> list[SubmitHourDict]:
        """The submissions in each hour of the day, for each of the largest groups."""
        groups = submissions(self.workload, by(grouping_type, grouping_size))
        return [
            SubmitHourDict(group=one.group, hours=one.hours, counts=one.counts) for one, _ in groups
        ]

    @with_status
    def get_submit_weekday(self) -> SubmitWeekdayDTO:
        """The submissions on each day of the week."""
        return submissions(self.workload)[0].by_weekday

    @with_status
    def get_submit_weekday_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> list[SubmitWeekdayDict]:
        """The submissions on each day of the week, for each of the largest groups."""
        groups = submissions(self.workload, by(grouping_type, grouping_size))
        return [
            SubmitWeekdayDict(group=one.group, weekdays=one.weekdays, counts=one.counts)
            for _, one in groups
        ]
