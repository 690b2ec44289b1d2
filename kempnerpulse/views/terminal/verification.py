"""The result of `kpulse verify` in a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.units import UNKNOWN, count, moment
from kempnerpulse.ledger.comparison import Comparison, RunFigures
from kempnerpulse.ledger.verify import DamagedFile, JobFiles, Repaired, Verification

from .screen import Screen

_MOST_SHOWN = 25


def show_verification(verification: Verification, screen: Screen) -> None:
    """Print what was repaired, what is wrong, and what to do next."""
    repaired = verification["repaired"]
    if repaired:
        _show_repair(repaired, screen)
    if verification["damaged"]:
        screen.line("The ledger is damaged, so nothing was compared:", "bold red")
        _show_list(_sentences(verification["damaged"]), screen)
    else:
        screen.line("Every file of the ledger is readable.")
    if job_files := verification["job_files"]:
        _show_job_files(job_files, screen)
        if comparison := verification["slurm"]:
            _show_comparison(comparison, screen)
        else:
            screen.line("There is no Slurm accounting here to compare it with.")
    if not verification["ok"] and not repaired:
        screen.line("Run `kpulse verify --repair` as root to mend it.", "bold")


def _show_repair(repaired: Repaired, screen: Screen) -> None:
    if repaired["damaged"]:
        screen.line("Repaired the ledger, in which:")
        _show_list(_sentences(repaired["damaged"]), screen)
    if repaired["moved_to"]:
        _show_whole(f"What was set aside is in {repaired['moved_to']}.", screen)
    if repaired["job_files"] or repaired["records"]:
        screen.line(
            f"Read {count(repaired['job_files'], 'job file')} and "
            f"{count(repaired['records'], 'accounting record')} again."
        )
    if repaired["not_recovered"]:
        screen.line("Could not recover:", "bold red")
        _show_list(repaired["not_recovered"], screen)


def _show_job_files(job_files: JobFiles, screen: Screen) -> None:
    lacking = [*job_files["absent"], *job_files["unreadable"]]
    total = count(job_files["count"], "job file")
    if lacking:
        screen.line(f"It lacks {len(lacking):,} of the store's {total}:", "bold red")
        _show_list(lacking, screen)
    else:
        screen.line(f"It lacks none of the store's {total}.")


def _show_comparison(comparison: Comparison, screen: Screen) -> None:
    if mended := comparison["mended_jobs"]:
        screen.line(f"Mended {count(mended, 'job')} from Slurm's records.")
    since = comparison["since_unix_seconds"]
    period = f"up to {moment(comparison['until_unix_seconds'])}"
    if since is not None:
        period = f"from {moment(since)} {period}"
    runs = f"Slurm's {count(comparison['runs'], 'run')} on {comparison['cluster']} {period}"
    if differing := comparison["differing_jobs"]:
        screen.line(f"It differs in {count(differing, 'job')} from {runs}:", "bold red")
        _show_jobs(comparison, screen)
        _show_days(comparison, screen)
    else:
        screen.line(f"It agrees with {runs}.")
    if purged := comparison["purged_runs"]:
        screen.line(f"It also keeps {count(purged, 'older run')} that Slurm no longer has.")


def _show_jobs(comparison: Comparison, screen: Screen) -> None:
    table = screen.table("Job", "In", "Account", "User", "Start", "Core-s", "GPU-s", left=5)
    for job in comparison["jobs"][:_MOST_SHOWN]:
        for side, runs in (("ledger", job["ledger"]), ("Slurm", job["slurm"])):
            for run in runs:
                screen.row(table, job["id"], side, *_cells(run))
            if not runs:
                screen.row(table, job["id"], side, "no such run")
    screen.line()
    screen.show(table)
    _show_rest(comparison["differing_jobs"], screen)


def _cells(run: RunFigures) -> list[str]:
    names = run["account"] or UNKNOWN, run["user"] or UNKNOWN
    amounts = run["core_seconds"], run["gpu_seconds"]
    seconds = (UNKNOWN if amount is None else f"{amount:,.0f}" for amount in amounts)
    return [*names, moment(run["start_unix_seconds"]), *seconds]


def _show_days(comparison: Comparison, screen: Screen) -> None:
    screen.line()
    if days := comparison["days"]:
        screen.line("The ledger minus Slurm:")
        table = screen.table("Day", "Account", "Core-s", "GPU-s", left=2)
        for day in days[-_MOST_SHOWN:]:
            seconds = f"{day['core_seconds']:+,.0f}", f"{day['gpu_seconds']:+,.0f}"
            screen.row(table, day["day"], day["account"] or UNKNOWN, *seconds)
        screen.show(table)
        _show_rest(len(days), screen)
        screen.line()


def _sentences(damaged: Sequence[DamagedFile]) -> list[str]:
    return [f"{one['file']} {one['cause']}." for one in damaged]


def _show_list(lines: Sequence[str], screen: Screen) -> None:
    for line in lines[:_MOST_SHOWN]:
        _show_whole(f"  {line}", screen)
    _show_rest(len(lines), screen)


def _show_rest(total: int, screen: Screen) -> None:
    if total > _MOST_SHOWN:
        screen.line(f"  and {total - _MOST_SHOWN:,} more; see --format json")


def _show_whole(line: str, screen: Screen) -> None:
    """Print a line without breaking it, so that its path can be copied."""
    screen.print(screen.text(line), soft_wrap=True)
