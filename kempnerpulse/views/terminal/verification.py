"""The result of `kpulse verify` in a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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
        screen.line("The ledger is damaged, so nothing else was checked:", "bold red")
        _show_list(_sentences(verification["damaged"]), screen)
    else:
        screen.line("Every file of the ledger is readable.")
    if job_files := verification["job_files"]:
        _show_job_files(job_files, screen)
        if comparison := verification["slurm"]:
            _show_comparison(comparison, screen)
        else:
            screen.line("The ledger was not compared with Slurm: this machine has no accounting.")
    for remedy in _remedies(verification):
        screen.line(remedy, "bold")


def _remedies(verification: Verification) -> Iterator[str]:
    """What the admin should do next. A repair is named only where it would help."""
    job_files = verification["job_files"]
    comparison = verification["slurm"]
    differs = bool(comparison and comparison["differing_jobs"])
    mendable = verification["damaged"] or differs or (job_files and job_files["absent"])
    if mendable and not verification["repaired"]:
        yield "Run `kpulse verify --repair` as root to mend the ledger."
    elif differs:
        yield "Slurm's records did not mend these jobs. A run that Slurm no longer has is kept."
    elif mendable:
        yield "The repair did not mend this. Run it again, or restore the ledger from a backup."
    if job_files and job_files["unreadable"]:
        yield "Restore the unreadable job files from a backup, or move them out of jobs/."


def _show_repair(repaired: Repaired, screen: Screen) -> None:
    if repaired["damaged"]:
        screen.line("The repair found this damage:")
        _show_list(_sentences(repaired["damaged"]), screen)
    if repaired["job_files"]:
        screen.line(f"Added {count(repaired['job_files'], 'job file')} to the ledger.")
    if repaired["records"]:
        screen.line(f"Read {count(repaired['records'], 'accounting record')} from Slurm again.")
    if repaired["not_recovered"]:
        screen.line("Could not recover:", "bold red")
        _show_list(repaired["not_recovered"], screen)
    if repaired["moved_to"]:
        _show_whole(
            f"Any damaged files, and the list of losses, are in {repaired['moved_to']}", screen
        )
    if repaired["damaged"] or repaired["job_files"] or repaired["records"]:
        screen.line()
        screen.line("After the repair:")


def _show_job_files(job_files: JobFiles, screen: Screen) -> None:
    total = job_files["count"]
    if absent := job_files["absent"]:
        screen.line(
            f"Job files missing from the ledger ({len(absent):,} of {total:,}):", "bold red"
        )
        _show_list([f"jobs/{file}" for file in absent], screen)
    if unreadable := job_files["unreadable"]:
        screen.line(
            f"Job files that cannot be read and are not in the ledger ({len(unreadable):,} of "
            f"{total:,}):",
            "bold red",
        )
        _show_list(unreadable, screen)
    if not total:
        screen.line("The store has no job files.")
    elif not absent and not unreadable:
        screen.line(f"Every job file is in the ledger ({total:,} in all).")


def _show_comparison(comparison: Comparison, screen: Screen) -> None:
    if mended := comparison["mended_jobs"]:
        screen.line(f"Mended {count(mended, 'job')} from Slurm's records.")
    since = comparison["since_unix_seconds"]
    period = f"up to {moment(comparison['until_unix_seconds'])}"
    if since is not None:
        period = f"from {moment(since)} {period}"
    runs = f"Slurm's {count(comparison['runs'], 'run')} on {comparison['cluster']} {period}"
    if differing := comparison["differing_jobs"]:
        screen.line(f"The ledger differs in {count(differing, 'job')} from {runs}:", "bold red")
        _show_jobs(comparison, screen)
        _show_days(comparison, screen)
        if not comparison["runs"]:
            screen.line("Slurm showed no job at all. If PrivateData hides them, run this as root.")
    elif comparison["runs"]:
        screen.line(f"The ledger agrees with {runs}.")
    else:
        screen.line(f"Slurm has no runs to compare on {comparison['cluster']} {period}.")
    if purged := comparison["purged_runs"]:
        screen.line(f"The ledger also keeps {count(purged, 'older run')} that Slurm has purged.")


def _show_jobs(comparison: Comparison, screen: Screen) -> None:
    table = screen.table("Job", "Source", "Account", "User", "Start", "Core-s", "GPU-s", left=5)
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
        screen.line("Seconds that the ledger has more (+) or less (-) than Slurm:")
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
