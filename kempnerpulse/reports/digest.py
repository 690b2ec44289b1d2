"""A week's waste by user, with the habits that cost most."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby
from typing import NamedTuple

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.queries import run_rows
from kempnerpulse.ledger.run_row import RunRow

from .arrays import total_waste
from .build import build_report
from .earlier_runs import check_against_other_runs
from .finding_model import FindingId, FindingJson, Waste
from .findings import waste_rank
from .model import Report
from .worth import CORE_HOURS_PER_GPU_HOUR

_MOST_HABITS = 3
_MOST_EXAMPLES = 4


class Week(NamedTuple):
    """An ISO week in the local zone."""

    monday: date

    @classmethod
    def last(cls) -> Week:
        """The latest week that is over."""
        today = date.today()
        return cls(today - timedelta(days=today.weekday() + 7))

    @property
    def name(self) -> str:
        return self.monday.strftime("%G-W%V")

    @property
    def sunday(self) -> date:
        return self.monday + timedelta(days=6)

    @property
    def since(self) -> float:
        return datetime.combine(self.monday, time()).timestamp()

    @property
    def until(self) -> float:
        return datetime.combine(self.monday + timedelta(days=7), time()).timestamp()


class Habit(NamedTuple):
    """One kind of finding in a user's week."""

    example: FindingJson  # As its worst run has it.
    runs: int
    ids: list[str]  # Of the worst runs, the example's first.
    waste: Waste


class UserWeek(NamedTuple):
    """The waste of one user's profiled runs that ended in a week."""

    user: str
    runs: int
    wasted_gpu_hours: float
    wasted_core_hours: float
    habits: list[Habit]  # The costliest first.
    simulated: bool

    def passes(self, settings: Settings) -> bool:
        """True if the waste is worth a mail."""
        mail = settings.mail
        return bool(self.habits) and (
            self.wasted_gpu_hours >= mail.digest_gpu_hours
            or self.wasted_core_hours >= mail.digest_core_hours
        )


class _Case(NamedTuple):
    """One finding of one run, which is all that is kept of its report."""

    run: RunRow
    finding: FindingJson


def user_weeks(
    ledger: Ledger, settings: Settings, week: Week, warn: Callable[[str], None]
) -> list[UserWeek]:
    """The week of each user who had a run that was long enough to judge, the worst first."""
    clauses = """WHERE counted AND file IS NOT NULL AND "user" IS NOT NULL
        AND stops >= $since AND stops < $until AND elapsed_seconds >= $least ORDER BY "user" """
    least_seconds = settings.findings.min_runtime_seconds
    runs = run_rows(
        ledger, clauses, {"since": week.since, "until": week.until, "least": least_seconds}
    )

    def report_of(run: RunRow) -> Report | None:
        path = ledger.store.jobs / (run["file"] or "")
        try:
            return build_report(read_summary(path), settings, run, path)
        except KpulseError as error:
            warn(f"Left out: {error}")
            return None

    weeks = [
        _user_week(user, own, report_of, settings)
        for user, own in groupby(runs, key=lambda run: run["user"] or "")
    ]
    return sorted(
        weeks,
        key=lambda one: -one.wasted_gpu_hours * CORE_HOURS_PER_GPU_HOUR - one.wasted_core_hours,
    )


def _user_week(
    user: str,
    runs: Iterator[RunRow],
    report_of: Callable[[RunRow], Report | None],
    settings: Settings,
) -> UserWeek:
    cases: defaultdict[FindingId, list[_Case]] = defaultdict(list)
    count = 0
    gpu_hours = core_hours = 0.0
    simulated = False
    for run in runs:
        if not (report := report_of(run)):
            continue
        findings = [finding for finding in report["findings"] if finding["fault"] == "job"]
        count += 1
        simulated |= report["simulated"]
        # Findings of one run can be about the same hours, so only its largest counts.
        gpu_hours += max((one["waste"]["gpu_hours"] or 0 for one in findings), default=0)
        core_hours += max((one["waste"]["core_hours"] or 0 for one in findings), default=0)
        for finding in findings:
            cases[finding["id"]].append(_Case(run, finding))
    habits: list[Habit] = []
    for kind in sorted(cases.values(), key=lambda kind: waste_rank(_waste(kind)), reverse=True):
        if len(habits) < _MOST_HABITS and any(waste_rank(_waste(kind))):
            habits += _habit(kind, report_of, settings)
    return UserWeek(user, count, gpu_hours, core_hours, habits, simulated)


def _waste(cases: Sequence[_Case]) -> Waste:
    return total_waste([case.finding["waste"] for case in cases])


def _habit(
    cases: list[_Case], report_of: Callable[[RunRow], Report | None], settings: Settings
) -> list[Habit]:
    """The habit, with advice that was checked against the job's other runs. Empty if none holds."""
    cases = sorted(cases, key=lambda case: waste_rank(case.finding["waste"]), reverse=True)
    for at, case in enumerate(cases[:_MOST_EXAMPLES]):
        if report := report_of(case.run):
            check_against_other_runs([report], settings)
            for finding in report["findings"]:
                if finding["id"] == case.finding["id"]:
                    rest = cases[at:]
                    ids = list(dict.fromkeys(one.run["id"] for one in rest))[:_MOST_EXAMPLES]
                    return [Habit(finding, len(rest), ids, _waste(rest))]
    return []
