"""A dump's lines as rows. sacct escapes nothing, so a name can hold delimiters and newlines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement, islice
from typing import NamedTuple

from kempnerpulse.sources.text.cut import CellKind, looks_cut
from kempnerpulse.sources.text.lines import TextFile

from . import cells
from .columns import FREE_TEXT, ID_COLUMNS, PARSERS, column_name
from .layout import DumpLayout
from .row_parser import RowParser

Row = tuple[int, list[str]]  # The number of its first line, and a cell for each column.
_MOST_READINGS = 300
_FENCE = "```"  # Around a dump that was pasted into Markdown.
_LONGEST_ROW_CHARACTERS = 1 << 16
_LONG_ROW_CELLS = 8  # With more, one unreadable cell does not show that the cells have shifted.
_COMMA_LISTS = (
    *("NodeList", "Partition", "AllocTRES", "ReqTRES"),
    *("TRESUsageInTot", "TRESUsageInMax", "TRESUsageInAve"),
)
# The endings of values that no longer value of sacct's begins with.
_COMPLETE_VALUE = re.compile(
    r"(?:(?:^|[-T ])\d+:\d\d:\d\d|\d:\d\d[.,]\d{3}|\d[KMGTP][cn]?|^\d{10}|[AP]M|Z"
    r"|^Unknown|^None|^UNLIMITED|^None assigned|\])$"
)


class _ShortRow(NamedTuple):
    """One or more lines that have too few cells for a row so far."""

    line: int
    text: str


class RepairedRows:
    """The rows of a dump, with delimiters and newlines put back into the cells that they split."""

    def __init__(self, file: TextFile, layout: DumpLayout, parser: RowParser) -> None:
        self._file = file
        self._layout = layout
        self._parser = parser
        self._names = names = layout.names
        self._delimiter = layout.splitter.delimiter
        may_hold_delimiter = FREE_TEXT + _COMMA_LISTS if self._delimiter == "," else FREE_TEXT
        self._free_indexes = [i for i, name in enumerate(names) if name in may_hold_delimiter]
        self._id_index = names.index(next(name for name in ID_COLUMNS if name in names))
        self._early_rows = [layout.split(line.rstrip("\n")) for _, line in file.head()]
        self._held: Row | None = None  # It waits, since the next line may continue its last cell.
        self._short: _ShortRow | None = None

    def __iter__(self) -> Iterator[Row]:
        width = len(self._names)
        for number, line in islice(self._file, self._layout.header_line, None):
            text = line.removesuffix("\n")
            has_newline = text != line
            row = self._layout.split(text)
            if len(row) == width and has_newline and self._short is None:
                if self._held:
                    yield self._held
                self._held = number, row
            else:
                yield from self._take_irregular(number, text, row, has_newline)
        yield from self._flush()

    def _take_irregular(
        self, number: int, text: str, row: list[str], has_newline: bool
    ) -> Iterator[Row]:
        """Take in a line that is not simply one row, and give the rows that it shows to be done."""
        width = len(self._names)
        if short := self._short:
            has_room = len(short.text) < _LONGEST_ROW_CHARACTERS
            if has_room and not self._stands_alone(row, short.text):
                number = short.line
                text = f"{short.text}\n{text}"
                row = self._layout.split(text)
                self._short = None
        elif len(row) != width and (not text.strip() or text.startswith(("#", _FENCE))):
            yield from self._flush()
            return
        if len(row) < width and not self._lacks_only_last(row):
            if self._short:
                yield from self._flush()
            self._short = _ShortRow(number, text)
            return
        yield from self._flush()
        if not has_newline:
            self._drop_cut_cell(number, text, row)
        if fitted := self._fitted(row):
            self._held = number, fitted
        else:
            cause = f"it has {len(row)} cells for {width} columns, and not just one way to fit them"
            self._file.skipped("row", number, cause)

    def _flush(self) -> Iterator[Row]:
        """Give the held row. A short row after it continues its last cell, or is left out."""
        if self._short:
            number, text = self._short
            self._short = None
            row = self._layout.split(text)
            if self._held and self._names[-1] in FREE_TEXT and not self._begins_a_row(row):
                _, held_cells = self._held
                held_cells[-1] += f"\n{text.rstrip()}"
            elif any(map(str.strip, row)) or not row:
                self._file.skipped("row", number, f"it has {len(row)} of {len(self._names)} cells")
        if self._held:
            yield self._held
        self._held = None

    def _begins_a_row(self, row: list[str]) -> bool:
        """True if a line with too few cells is the start of a row, and not more of a name."""
        if self._layout.splitter.quoted:  # A newline in a cell would be inside quotes.
            return True
        return (len(row) > 1 or self._id_index == 0) and not self._parser.count_faults(row[:3])

    def _stands_alone(self, row: list[str], before: str) -> bool:
        """True if a line is a row, and not the rest of the short one before it."""
        if len(row) < len(self._names):
            return self._lacks_only_last(row)
        if self._names[0] in FREE_TEXT and self._delimiter not in before:
            return False
        fitted = self._fitted(row)
        return fitted is not None and self._parser.count_faults(fitted) < 2

    def _lacks_only_last(self, row: list[str]) -> bool:
        """True if a row is whole but for a last column that it may do without.

        That is one that is not read, or any where the user named the columns.
        """
        is_optional = not self._layout.header_line or not self._names[-1]
        return (
            is_optional
            and len(row) == len(self._names) - 1
            and len(row) > self._id_index
            and self._names[len(row) - 1] not in FREE_TEXT
            and self._parser.count_faults(row) <= _tolerated_faults(len(row))
        )

    def _fitted(self, row: list[str]) -> list[str] | None:
        """The row with a cell for each column, or None if there is not just one way to get that.

        Surplus cells are given back to free text, in the way that leaves the rest readable.
        """
        width = len(self._names)
        surplus = len(row) - width
        if surplus <= 0:
            return row + [""] * (width - len(row))
        if self._layout.splitter.quoted and not any(row[width:]):
            return row[:width]
        if column_name(row[self._id_index]) in ID_COLUMNS:
            return row[:width]  # A header, which is checked where the ids are read.
        # Each way names, for each surplus cell, the column that takes it back.
        ways = list(
            islice(combinations_with_replacement(self._free_indexes, surplus), _MOST_READINGS)
        )
        if len(ways) == _MOST_READINGS:
            ways = [(index,) * surplus for index in self._free_indexes]
        readings = [self._joined(row, Counter(way)) for way in ways]
        if surplus == 1 and not self._layout.header_line and width - 1 not in self._free_indexes:
            readings.append(row[:width])
        faults = list(map(self._parser.count_faults, readings))
        fewest = min([*faults, _tolerated_faults(width)])
        # Readings that differ only in columns that are not read count as one. What a comment
        # adds is not worth the loss of its job.
        read = PARSERS.keys() - {"Comment", "AdminComment"}
        read_indexes = [index for index, name in enumerate(self._names) if name in read]
        best = {
            tuple(reading[index] for index in read_indexes): reading
            for reading, count in zip(readings, faults, strict=True)
            if count == fewest
        }
        return best.popitem()[1] if len(best) == 1 else None

    def _joined(self, row: list[str], surplus_by_column: Counter[int]) -> list[str]:
        """The row after each of these columns has taken back so many of the cells after it."""
        joined = list(row)
        for index in sorted(surplus_by_column):
            end = index + surplus_by_column[index] + 1
            joined[index:end] = [self._delimiter.join(joined[index:end])]
        return joined

    def _drop_cut_cell(self, number: int, text: str, row: list[str]) -> None:
        """Empty the cell in which a last line without a newline ends, if it may be cut off."""
        if spans := self._layout.splitter.spans:
            index = next((i for i, (_, end) in enumerate(spans) if len(text) < end), None)
            if index is None:
                return
        else:
            index = len(row) - 1
            if text.endswith('"') or not self._may_be_cut(row[index].strip(), index):
                return
        cause = f"{self._name_at(index)}: the file ends in it, and may have been cut off"
        self._file.skipped("cell", number, cause)
        row[index] = ""

    def _may_be_cut(self, cell: str, index: int) -> bool:
        """Whether to doubt the last cell: by sacct's spellings, or else by the cells above."""
        name = self._name_at(index)
        if name not in PARSERS or name in FREE_TEXT or not cell:
            return False
        parse = PARSERS[name]
        if parse is not cells.tres and _COMPLETE_VALUE.search(cell):
            return False
        if parse is cells.state:
            return " " in cell  # The uid of "CANCELLED by 1001".
        above = [row[index].strip() for row in self._early_rows[:-1] if len(row) > index]
        if name in ID_COLUMNS:
            job_ids = [text.partition(".")[0] for text in above]
            return "." not in cell and looks_cut(cell, job_ids, CellKind.RISING_ID)
        is_name = parse in (cells.words, cells.node_list, cells.exit_status)
        return looks_cut(cell, above, CellKind.NAME if is_name else CellKind.TOTAL)

    def _name_at(self, index: int) -> str:
        """The column of a cell. Surplus cells count as part of the last."""
        return self._names[min(index, len(self._names) - 1)]


def _tolerated_faults(width: int) -> int:
    """How many unreadable cells a row may have and still be taken as rightly split."""
    return 1 if width > _LONG_ROW_CELLS else 0
