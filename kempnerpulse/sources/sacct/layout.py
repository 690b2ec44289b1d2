"""How a dump is laid out: its header, and its delimiter or column widths."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.delimiters import (
    HEADER_WITHIN_LINES,
    USUAL_DELIMITERS,
    Splitter,
    find_header,
    find_splitter,
    possible_delimiters,
)
from kempnerpulse.sources.text.lines import TextFile

from .clock import DumpClock
from .columns import ID_COLUMNS, PARSERS, column_name
from .row_parser import RowParser

_UNDERLINE = re.compile(r"-{2,}(?: -+)+\s*")
_ID_HEADING = re.compile(r"job[ _]?id(?:[ _]?raw)?", re.IGNORECASE)
_DEFAULT_ID_WIDTH = 12
_WIDEST_ROW_CHARACTERS = 2000


class DumpLayout(NamedTuple):
    """The columns of a dump, and how its lines split into them."""

    names: list[str]  # "" for a column that is not read.
    splitter: Splitter
    header_line: int = 0  # 0 if the user named the columns.

    def split(self, text: str) -> list[str]:
        """The cells of a row. There are none if a quote is left open, as by a newline in a cell."""
        try:
            return self.splitter.split(text, strict=True)
        except csv.Error:  # With --delimiter=, sacct prints a name's own quotes as they are.
            return [] if text.count('"') % 2 else text.split(self.splitter.delimiter)


def find_layout(file: TextFile, columns: Sequence[str], delimiter: str | None) -> DumpLayout:
    """The dump's layout. `columns` and `delimiter`, where given, overrule what the file shows."""
    head = [(number, line.rstrip("\n")) for number, line in file.head() if line.strip()]
    if not head:
        raise KpulseError(f"{file.name} is empty.")
    if re.match(r"\s*JobId=\d+ \w+=", head[0][1]):
        raise KpulseError(
            f"{file.name} is a jobcomp/filetxt log or the output of `scontrol show job`, which "
            "have no CPU time or memory. Import a dump of `sacct` instead: see docs/sacct.md."
        )
    layout = _fixed_width_under_header(head) or _delimited_under_header(head, delimiter)
    if columns:
        names = [column_name(name) for name in columns]
        _require_enough_columns(names, "--columns")
        if layout and len(layout.names) - len(names) in (0, 1) and _has_id(layout.names):
            return layout._replace(names=[*names, ""][: len(layout.names)])
        return _without_header(file, [line for _, line in head], names, delimiter)
    if layout is None:
        raise KpulseError(
            f"{file.name} is not a sacct dump with a header: no early line names sacct's columns. "
            "If it was made with --noheader, name its columns in order with --columns."
        )
    _require_enough_columns(layout.names, f"The header of {file.name}")
    return layout


def _has_id(names: Sequence[str]) -> bool:
    return any(name in names for name in ID_COLUMNS)


def _require_enough_columns(names: Sequence[str], source: str) -> None:
    if not _has_id(names):
        raise KpulseError(f"{source} lacks JobID or JobIDRaw, which tell jobs apart.")
    if len(PARSERS.keys() & names) < 2:
        raise KpulseError(f"{source} has only the job id. Add columns such as State or Elapsed.")


def _splitter(delimiter: str, first_line: str) -> Splitter:
    """The splitter for a delimiter. sacct quotes nothing, so quotes count only in a saved CSV."""
    if delimiter in (",", ";", "\t") or first_line.startswith('"'):
        return Splitter.for_csv(delimiter)
    return Splitter(delimiter)


def _fixed_width_under_header(head: list[tuple[int, str]]) -> DumpLayout | None:
    """sacct's default layout, in which a line of dashes shows the columns' widths."""
    for (_, header), (number, line) in pairwise(head[:HEADER_WITHIN_LINES]):
        if _UNDERLINE.fullmatch(line):
            spans = [match.span() for match in re.finditer(r"-+", line)]
            texts = [header[start:end] for start, end in spans]
            names = [column_name(text, maybe_cut=" " not in text) for text in texts]
            if any(names):
                return DumpLayout(names, Splitter(spans=spans), number)
    return None


def _delimited_under_header(
    head: list[tuple[int, str]], delimiter: str | None
) -> DumpLayout | None:
    header = find_header(head, column_name, delimiter=delimiter, key_name=_ID_HEADING)
    if header is None:
        return None
    names = [column_name(name) for name in header.names]
    if sum(map(bool, names)) < 2 and not _has_id(names):  # A row, with a job named "end".
        return None
    return DumpLayout(names, _splitter(header.delimiter, header.line), header.number)


def _without_header(
    file: TextFile, lines: list[str], names: list[str], delimiter: str | None
) -> DumpLayout:
    """The layout under which the most of the early rows can be read as these columns."""
    lines = [line for line in lines if not line.startswith("#")][:50] or lines
    delimiters = [delimiter] if delimiter else possible_delimiters(lines)
    candidates = [_splitter(each, lines[0]) for each in delimiters]
    if not delimiter and len(spans := _fixed_width_spans(lines)) == len(names):
        candidates.insert(0, Splitter(spans=spans))
    parser = RowParser(names, DumpClock(None, day_first=True))

    def row_fit(row: list[str]) -> float:
        if len(row) < 2 or abs(len(row) - len(names)) > 1:
            return 0
        return 1 / (1 + parser.count_faults(row))

    splitter = find_splitter(lines, candidates, row_fit)
    if splitter is None:
        width = max(len(each.split(lines[0])) for each in candidates[: len(USUAL_DELIMITERS)])
        raise KpulseError(
            f"--columns names {len(names)} columns, but the first row of {file.name} has "
            f"{width}. Name every column, in order, and pass --delimiter if it is unusual."
        )
    layout = DumpLayout(names, splitter)
    rows = [row for row in map(layout.split, lines) if len(row) >= len(names)]
    if rows and all(len(row) > len(names) and not row[-1] for row in rows):
        return layout._replace(names=[*names, ""])  # sacct -p ends each row with the delimiter.
    return layout


def _fixed_width_spans(lines: list[str]) -> list[tuple[int, int]]:
    """Each column's start and end, from the blanks that all lines share, if there are any."""
    # A title need not fit the columns. Unlike a row, it does not begin with a number.
    ((width, _),) = Counter(map(len, lines)).most_common(1)
    lines = [line for line in lines if len(line) == width or line.lstrip()[:1].isdigit()]
    picture = "".join(
        "x" if any(line[index : index + 1] not in ("", " ") for line in lines) else " "
        for index in range(min(len(lines[0]), _WIDEST_ROW_CHARACTERS))
    )
    ends = [match.end() for match in re.finditer(r"x+", picture)]
    if len(ends) < 2 or len({len(line) for line in lines}) > 1:
        return []
    # The id is aligned left and the rest right, so only the id's width is in doubt.
    ends[0] = max(ends[0], min(_DEFAULT_ID_WIDTH, picture.index("x", ends[0]) - 1))
    return list(zip([0, *ends], [*ends[:-1], len(lines[0])], strict=False))
