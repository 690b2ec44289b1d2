"""A dump's lines as rows. sacct escapes nothing, so a name can hold delimiters and newlines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement, islice

from kempnerpulse.sources.text.lines import TextFile

from . import cells
from .columns import FREE_TEXT, ID_COLUMNS, PARSERS, Parsers, column_name
from .layout import Layout

Row = tuple[int, list[str]]  # The number of its first line, and a cell for each column.
_MOST_READINGS = 300
_LONGEST_ROW_CHARACTERS = 1 << 16
_LISTS = ("NodeList", "AllocTRES", "ReqTRES", "TRESUsageInTot", "TRESUsageInMax", "Partition")
# Endings that nothing longer begins with.
_WHOLE = re.compile(
    r"(?:(?:^|[-T ])\d+:\d\d:\d\d|\d:\d\d[.,]\d{3}|\d[KMGTP][cn]?|^\d{10}|[AP]M|Z"
    r"|^Unknown|^None|^UNLIMITED|^None assigned|\])$"
)


class Rows:
    def __init__(self, file: TextFile, layout: Layout, parsers: Parsers) -> None:
        self._file, self._layout, self._parsers = file, layout, parsers
        names = self._names = layout.names
        free = FREE_TEXT + _LISTS * (layout.delimiter == ",")
        self._free = [index for index, name in enumerate(names) if name in free]
        self._id_index = names.index(next(name for name in ID_COLUMNS if name in names))
        self._head = [layout.split(line.rstrip("\n")) for _, line in file.head()]
        self._held: Row | None = None  # The next line may carry on with its last cell.
        self._open: tuple[int, str] | None = None  # A row that still lacks cells.

    def __iter__(self) -> Iterator[Row]:
        layout, width = self._layout, len(self._names)
        plain = not (layout.spans or layout.quoted or layout.delimiter == " ")
        delimiter = layout.delimiter
        for number, line in islice(self._file, layout.header_line, None):
            text = line.removesuffix("\n")
            row = text.split(delimiter) if plain else layout.split(text)
            if len(row) == width and text != line and self._open is None:
                if self._held:
                    yield self._held
                self._held = number, row
            else:
                yield from self._irregular(number, text, row, ended=text != line)
        yield from self._close()

    def _irregular(self, number: int, text: str, row: list[str], ended: bool) -> Iterator[Row]:
        width = len(self._names)
        if self._open:
            first, before = self._open
            if not self._stands_alone(row, before) and len(before) < _LONGEST_ROW_CHARACTERS:
                number, text = first, f"{before}\n{text}"
                row, self._open = self._layout.split(text), None
        elif len(row) != width and (not text.strip() or text.startswith("#")):
            yield from self._close()
            return
        if len(row) < width and not self._lacks_only_last(row):
            if self._open:
                yield from self._close()
            self._open = number, text
            return
        yield from self._close()
        if not ended:
            self._mind_the_cut(number, text, row)
        if fitted := self._fitted(row):
            self._held = number, fitted
        else:
            cause = f"it has {len(row)} cells for {width} columns, and not just one way to fit them"
            self._file.skipped("row", number, cause)

    def _close(self) -> Iterator[Row]:
        if self._open:
            (number, text), self._open = self._open, None
            row = self._layout.split(text)
            if self._held and self._names[-1] in FREE_TEXT and not self._begins_a_row(row):
                self._held[1][-1] += f"\n{text.rstrip()}"
            elif any(map(str.strip, row)) or not row:
                self._file.skipped("row", number, f"it has {len(row)} of {len(self._names)} cells")
        if self._held:
            yield self._held
        self._held = None

    def _begins_a_row(self, row: list[str]) -> bool:
        if self._layout.quoted:  # A newline in a cell would be inside quotes.
            return True
        return (len(row) > 1 or self._id_index == 0) and not self._parsers.faults(row[:3])

    def _stands_alone(self, row: list[str], before: str) -> bool:
        """Whether a line is a row, and not the rest of the unfinished one before it."""
        if len(row) < len(self._names):
            return self._lacks_only_last(row)
        if self._names[0] in FREE_TEXT and self._layout.delimiter not in before:
            return False
        fitted = self._fitted(row)
        return fitted is not None and self._parsers.faults(fitted) < 2

    def _lacks_only_last(self, row: list[str]) -> bool:
        """A last column may come and go where the user named the columns, or if it is empty."""
        optional = not self._layout.header_line or not self._names[-1]
        return (
            optional
            and len(row) == len(self._names) - 1 > self._id_index
            and self._names[len(row) - 1] not in FREE_TEXT
            and self._parsers.faults(row) <= (len(row) > 8)
        )

    def _fitted(self, row: list[str]) -> list[str] | None:
        """The one way to give surplus cells back to free text that leaves the rest readable."""
        width = len(self._names)
        surplus = len(row) - width
        if surplus <= 0:
            return row + [""] * -surplus
        if self._layout.quoted and not any(row[width:]):
            return row[:width]
        if column_name(row[self._id_index]) in ID_COLUMNS:
            return row[:width]  # A header; whoever reads the ids checks it.
        ways = list(islice(combinations_with_replacement(self._free, surplus), _MOST_READINGS))
        if len(ways) == _MOST_READINGS:
            ways = [(index,) * surplus for index in self._free]
        readings = [self._joined(row, Counter(way)) for way in ways]
        if surplus == 1 and not self._layout.header_line and width - 1 not in self._free:
            readings.append(row[:width])
        faults = list(map(self._parsers.faults, readings))
        fewest = min([*faults, int(width > 8)])  # One bad cell does not condemn a long row.
        read = [index for index, name in enumerate(self._names) if name in PARSERS]
        sound = {
            tuple(reading[index] for index in read): reading
            for reading, count in zip(readings, faults, strict=True)
            if count == fewest
        }
        return sound.popitem()[1] if len(sound) == 1 else None

    def _joined(self, row: list[str], extra: Counter[int]) -> list[str]:
        joined = list(row)
        for index in sorted(extra):
            end = index + extra[index] + 1
            joined[index:end] = [self._layout.delimiter.join(joined[index:end])]
        return joined

    def _mind_the_cut(self, number: int, text: str, row: list[str]) -> None:
        """sacct ends every line, but editors do not: drop only a last cell that may be cut."""
        if spans := self._layout.spans:
            index = next((i for i, (_, end) in enumerate(spans) if len(text) < end), None)
            if index is None:
                return
        else:
            index = len(row) - 1
            if text.endswith('"') or not self._may_be_cut(row[index].strip(), index):
                return
        name = self._names[min(index, len(self._names) - 1)]
        self._file.skipped(
            "cell", number, f"{name}: the file ends in it, and may have been cut off"
        )
        row[index] = ""

    def _may_be_cut(self, cell: str, index: int) -> bool:
        name = self._names[min(index, len(self._names) - 1)]
        if name not in PARSERS or name == "JobName" or not cell:
            return False
        parse = PARSERS[name]
        if parse is not cells.tres and _WHOLE.search(cell):
            return False
        if parse is cells.state:
            return " " in cell  # The uid of "CANCELLED by 1001".
        above = [r[index].strip() for r in self._head[:-1] if len(r) > index]
        if name in ID_COLUMNS:
            return bool(above) and "." not in cell and len(cell) < len(above[-1].partition(".")[0])
        endings = {text.rpartition(",")[2] for text in above}
        ending = cell.rpartition(",")[2]
        begins_another = any(text != cell and text.startswith(cell) for text in above)
        if parse in (cells.words, cells.node_list, cells.exit_status):
            return begins_another and cell not in above
        return begins_another or ending not in endings
