"""A `Section` is a titled table whose cells are already text, and a `Column` says how to fill it.

Any output can therefore draw a section without knowing what it is about.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from kempnerpulse.core import units

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

Cell = str | float | None
# A statistic is the most, the median or the least of many rows. A heading names the rows below it.
RowKind = Literal["plain", "statistic", "heading", "total"]


class Link(NamedTuple):
    """Where a cell leads in the web application. Other outputs ignore it."""

    page: Literal["jobs", "job", "workflow", "now", "account", "dashboard"]
    arguments: Mapping[str, str | Sequence[str] | None] = {}


def job_link(job_id: str, cluster: str | None) -> Link:
    """The link to a job's page. Waiting tasks, as in 123_[4-9], have only their array's."""
    return Link("job", {"job": job_id.partition("_[")[0], "cluster": cluster})


def account_link(account: str | None) -> Link | None:
    """The link to an account's statement, if the account is known."""
    return Link("account", {"account": account}) if account else None


class Column(NamedTuple, Generic[T_contra]):
    """One column of a table that has a row for each item of some type."""

    header: str
    value: Callable[[T_contra], Cell]
    spell: Callable[[float], str] = units.figure  # For numbers. Text is shown as it is.
    left: bool = False  # It holds names, which are aligned left. Such columns come first.
    brief_header: str | None = None  # The header in a brief table, if that is another.
    detail: bool = False  # A brief table leaves it out.
    mark: Callable[[T_contra], str] | None = None  # Gives a sign to put before an item's value.
    link: Callable[[T_contra], Link | None] | None = None

    def text(self, cell: Cell) -> str:
        """One of this column's values, as it is shown."""
        if cell is None:
            return units.UNKNOWN
        return cell if isinstance(cell, str) else self.spell(cell)


class Row(NamedTuple):
    """One row of a section. Its cells may hold users' text, which the output must escape."""

    cells: Sequence[str]
    kind: RowKind = "plain"
    bar_fraction: float | None = None  # The length of its bar, in a table that has bars.
    links: Mapping[int, Link] = {}  # By the place of the cell.


class Section(NamedTuple):
    """A titled table, ready to be drawn."""

    title: str
    headers: Sequence[str]
    left: int  # How many of the first columns are aligned left.
    rows: Sequence[Row]
    notes: Sequence[str] = ()


def row_of(columns: Sequence[Column[T]], item: T, kind: RowKind = "plain") -> Row:
    """The row of one item."""
    cells = []
    for column in columns:
        value = column.value(item)
        mark = column.mark(item) if column.mark and value is not None else ""
        cells.append(mark + column.text(value))
    links = {at: column.link(item) for at, column in enumerate(columns) if column.link}
    return Row(cells, kind, links={at: link for at, link in links.items() if link})


def section_of(
    title: str, columns: Sequence[Column[T]], items: Iterable[T], notes: Sequence[str] = ()
) -> Section:
    """A section with a row for each item."""
    headers = [column.header for column in columns]
    rows = [row_of(columns, item) for item in items]
    return Section(title, headers, sum(column.left for column in columns), rows, notes)


def brief_columns(columns: Iterable[Column[T]]) -> list[Column[T]]:
    """The columns of a brief table, which has to fit a terminal of 80 characters."""
    return [
        column._replace(header=column.brief_header or column.header)
        for column in columns
        if not column.detail
    ]


def known_columns(columns: Iterable[Column[T]], items: Sequence[T]) -> list[Column[T]]:
    """The columns in which at least one of the items has a value."""
    return [column for column in columns if any(column.value(item) is not None for item in items)]
