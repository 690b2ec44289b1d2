"""The output of `kpulse import list`, and what an import or its undoing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TextIO

from kempnerpulse.core import units
from kempnerpulse.ledger.import_effect import AccountChange, DetailChange, Effect, PayerChange
from kempnerpulse.ledger.imports import Import
from kempnerpulse.sources.sacct.model import AccountedRun, has_implausible_cpu_time

from .escaping import printable
from .formats import Listing, write_listing
from .phrases import implausible_cpu
from .sections.model import Column, section_of
from .terminal.screen import Screen
from .terminal.tables import show_section

_MOST_PAYER_CHANGES = 20
_LISTED_FIELDS = ("id", "imported_unix_seconds", "user", "file", "records", "can_undo")
_ACCOUNT_COLUMNS: tuple[Column[AccountChange], ...] = (
    Column("Account", lambda change: change.account or "unknown", left=True),
    Column("Runs", lambda change: change.runs, "{:+,}".format),
    Column("Core-hours", lambda change: change.core_hours, "{:+,.2f}".format),
    Column("GPU-hours", lambda change: change.gpu_hours, "{:+,.2f}".format),
    Column("CPU-hours used", lambda change: change.cpu_hours, "{:+,.2f}".format),
)


def write_imports(imports: Sequence[Import], output_format: str, out: TextIO) -> None:
    """Write a list of imports. In text each is a line, so that no id or path is ever cut."""

    def show(out: TextIO) -> None:
        for made in imports:
            print(printable(_described(made)), file=out)

    rows = ({name: getattr(made, name) for name in _LISTED_FIELDS} for made in imports)
    write_listing(Listing(rows, show, _LISTED_FIELDS), output_format, out)


def _described(made: Import) -> str:
    if made.of_first_release:
        return f"{made.id}  made by the first release, so it cannot be undone"
    lost = "its copy is lost, so it cannot be undone"
    if made.records is None:
        return f"{made.id}  {lost}"
    when = units.moment(made.imported_unix_seconds)
    records = units.count(made.records, "record")
    line = f"{made.id}  {when}  {records} from {made.file}, by {made.user}"
    return line if made.can_undo else f"{line}; {lost}"


def write_effect(
    effect: Effect, out: TextIO, say: Callable[[str], None], predicted: bool = False
) -> None:
    """Write what each account gains or loses, and `say` what else changes in which runs."""
    screen = Screen(out)
    verb = "would change" if predicted else "changed"
    if effect.accounts:
        show_section(section_of(f"It {verb}", _ACCOUNT_COLUMNS, effect.accounts), screen)
    else:
        screen.line(f"No account's runs or hours {verb}.")
    for sentence in payer_sentences(effect, predicted):
        say(sentence)
    for change in effect.details:
        say(f"{_runs(change)}: the {change.detail} {verb}.")


def payer_sentences(effect: Effect, predicted: bool = False) -> Iterator[str]:
    """A sentence for each change of user or account, and for each that the ledger does not take."""
    verb = "would move" if predicted else "moved"
    for change in effect.moved[:_MOST_PAYER_CHANGES]:
        old, new = _payers(change)
        yield f"{_runs(change)} {verb} from {old} to {new}."
    if rest := effect.moved[_MOST_PAYER_CHANGES:]:
        yield f"{_number(rest)} more {verb} to another user or account."
    for change in effect.overruled[:_MOST_PAYER_CHANGES]:
        old, new = _payers(change)
        yield f"{_runs(change)}: this dump says {new}, but {old} stands, from a better record."
    if rest := effect.overruled[_MOST_PAYER_CHANGES:]:
        yield f"{_number(rest)} more keep another user or account than this dump says."


def _payers(change: PayerChange) -> tuple[str, str]:
    """The old and the new payer, each as user/account."""
    return (
        f"{change.old_user or 'unknown'}/{change.old_account or 'unknown'}",
        f"{change.new_user or 'unknown'}/{change.new_account or 'unknown'}",
    )


def _runs(change: PayerChange | DetailChange) -> str:
    if change.runs == 1:
        return f"Job {change.first_id}"
    return f"Job {change.first_id} and {units.count(change.runs - 1, 'other run')}"


def _number(changes: Sequence[PayerChange]) -> str:
    return f"{sum(change.runs for change in changes):,}"


def warning_of_cpu_time(
    runs: Iterable[AccountedRun], warn: Callable[[str], None]
) -> Iterator[AccountedRun]:
    """The same runs. After the last, it warns of those whose CPU time cannot be."""
    count = 0
    first_id = None
    for run in runs:
        if has_implausible_cpu_time(run):
            count += 1
            first_id = first_id or run.id
        yield run
    if count:
        warn(f"{implausible_cpu(count)} The first is job {first_id}.")
