"""A file for each account's bill."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from kempnerpulse.archive.store.atomic import open_to_users, replacing
from kempnerpulse.archive.store.paths import distinct_names
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.views.formats import write_bills

from .sheet import Bills


def write_each_bill(
    bills: Bills,
    output_format: str,
    directory: Path,
    readers: Mapping[str, Collection[int]] | None = None,
) -> list[Path]:
    """Write the files, and return them. With `readers`, each is closed to all but its uids."""
    names = distinct_names([bill["account"] for bill in bills.month["accounts"]])
    paths = []
    for bill in bills.accounts:
        path = directory / (names[bill["account"]] + _ending(bills, output_format))
        with replacing(path) as temporary:
            if readers is not None:
                temporary.touch(0o600)
                _open_to(temporary, readers.get(bill["account"], ()))
            with temporary.open("w", encoding="utf-8", errors="replace") as out:
                write_bills(bills._replace(accounts=[bill]), output_format, out)
        paths.append(path)
    return paths


def other_bills(
    bills: Bills, output_format: str, directory: Path, written: Collection[Path]
) -> list[Path]:
    """The files of the same month and format that an earlier run has left in the directory."""
    return sorted(set(directory.glob(f"*{_ending(bills, output_format)}")) - set(written))


def _ending(bills: Bills, output_format: str) -> str:
    return f"-{bills.month['month']}.{'txt' if output_format == 'text' else output_format}"


def _open_to(path: Path, uids: Collection[int]) -> None:
    try:
        open_to_users(path, uids)
    except OSError as error:
        raise KpulseError(
            f"{path.parent} cannot give files to coordinators, for want of POSIX ACLs: "
            f"{error.strerror}. Choose another directory, or send the files by other means."
        ) from None
