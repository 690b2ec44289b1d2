"""How a dump is laid out: its header, and its delimiter or column widths."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.lines import TextFile

from .clock import Clock
from .columns import ID_COLUMNS, PARSERS, Parsers, column_name

_USUAL_DELIMITERS = ("|", ",", ";", "\t")
_RULE = re.compile(r"-{2,}(?: -+)+\s*")
_ID_HEADING = re.compile(r"job[ _]?id(?:[ _]?raw)?", re.IGNORECASE)
_LONGEST_DELIMITER = 16


class Layout(NamedTuple):
    names: list[str]  # "" for a column that is not read.
    delimiter: str = ""
    spans: Sequence[tuple[int, int]] = ()  # Of fixed-width columns, which have no delimiter.
    header_line: int = 0  # 0 if the user named the columns.
    quoted: bool = False  # sacct quotes nothing; spreadsheets do.

    def split(self, text: str) -> list[str]:
        """No cells if a quote is left open."""
        if self.spans:
            return [text[start:end].strip() for start, end in self.spans]
        if self.quoted and '"' in text:
            try:
                return next(
                    csv.reader([text], delimiter=self.delimiter, skipinitialspace=True, strict=True)
                )
            except csv.Error:
                return [] if text.count('"') % 2 else text.split(self.delimiter)
        return text.split(None if self.delimiter == " " else self.delimiter)


def find_layout(file: TextFile, columns: Sequence[str], delimiter: str | None) -> Layout:
    head = [(number, line.rstrip("\n")) for number, line in file.head() if line.strip()]
    if not head:
        raise KpulseError(f"{file.name} is empty.")
    layout = _fixed_width(head) or _under_header(head, delimiter)
    if columns:
        names = [column_name(name) for name in columns]
        _require(names, "--columns")
        if layout and len(layout.names) - len(names) in (0, 1) and _has_id(layout.names):
            return layout._replace(names=[*names, ""][: len(layout.names)])
        return _without_header(file, [line for _, line in head], names, delimiter)
    if layout is None:
        raise KpulseError(
            f"{file.name} is not a sacct dump with a header: no early line names sacct's columns. "
            "If it was made with --noheader, name its columns in order with --columns."
        )
    _require(layout.names, f"The header of {file.name}")
    return layout


def _has_id(names: Sequence[str]) -> bool:
    return any(name in names for name in ID_COLUMNS)


def _require(names: Sequence[str], source: str) -> None:
    if not _has_id(names):
        raise KpulseError(f"{source} lacks JobID or JobIDRaw, which tell jobs apart.")
    if len(PARSERS.keys() & names) < 2:
        raise KpulseError(f"{source} has only the job id. Add columns such as State or Elapsed.")


def _fixed_width(head: list[tuple[int, str]]) -> Layout | None:
    for (_, header), (number, line) in pairwise(head[:60]):
        if _RULE.fullmatch(line):
            spans = [match.span() for match in re.finditer(r"-+", line)]
            texts = [header[start:end] for start, end in spans]
            names = [column_name(text, maybe_cut=" " not in text) for text in texts]
            if any(names):
                return Layout(names, spans=spans, header_line=number)
    return None


def _delimited(names: list[str], delimiter: str, line: str, number: int) -> Layout:
    quoted = len(delimiter) == 1 and (delimiter in ",;\t" or line.startswith('"'))
    return Layout(names, delimiter, header_line=number, quoted=quoted)


def _under_header(head: list[tuple[int, str]], delimiter: str | None) -> Layout | None:
    """The early line with the most known names. Its delimiter is what stands beside JobID."""
    best, most = None, (0, False, 0)
    for (number, text), (_, below) in pairwise([*head[:60], (0, "")]):
        line = text.lstrip("# ")
        candidates = [*_USUAL_DELIMITERS, " "]
        if match := _ID_HEADING.search(line):
            for length in range(1, _LONGEST_DELIMITER + 1):
                candidates += [line[match.end() :][:length], line[: match.start()][-length:]]
        for candidate in [delimiter] if delimiter else dict.fromkeys(filter(None, candidates)):
            layout = _delimited([], candidate, line, number)
            names = [column_name(cell) for cell in layout.split(line)[:500]]
            known = sum(map(bool, names))
            # A sentence split at its spaces has a known word or two among many.
            plausible = known > len(names) / 2 or candidate in _USUAL_DELIMITERS or match
            score = known, candidate in below, -len(names)
            if (known > 1 or _has_id(names)) and plausible and score > most:
                best, most = layout._replace(names=names), score
    return best


def _without_header(
    file: TextFile, lines: list[str], names: list[str], delimiter: str | None
) -> Layout:
    """The delimiter is the one under which most rows make sense."""
    lines = [line for line in lines if not line.startswith("#")][:50] or lines
    runs = Counter(run for line in lines for run in re.findall(r"[^\w\s]+", line[:2000]))
    found = [run[:length] for run, _ in runs.most_common(8) for length in (1, 2, 3)]
    candidates = [delimiter] if delimiter else dict.fromkeys([*_USUAL_DELIMITERS, *found, " "])
    layouts = [_delimited(names, candidate, lines[0], 0) for candidate in candidates]
    if not delimiter and len(spans := _filled_spans(lines)) == len(names):
        layouts.insert(0, Layout(names, spans=spans))
    parsers = Parsers(names, Clock(None, day_first=True))

    def fit(layout: Layout) -> float:
        rows = [row for row in map(layout.split, lines) if len(row) > 1]
        return sum(1 / (1 + parsers.faults(row)) for row in rows if abs(len(row) - len(names)) < 2)

    layout = max(layouts, key=fit)
    if not fit(layout):
        widths = (len(each.split(lines[0])) for each in layouts[: len(_USUAL_DELIMITERS)])
        raise KpulseError(
            f"--columns names {len(names)} columns, but the first row of {file.name} has "
            f"{max(widths)}. Name every column, in order, and pass --delimiter if it is unusual."
        )
    rows = [row for row in map(layout.split, lines) if len(row) >= len(names)]
    if rows and all(len(row) > len(names) and not row[-1] for row in rows):  # sacct -p
        return layout._replace(names=[*names, ""])
    return layout


def _filled_spans(lines: list[str]) -> list[tuple[int, int]]:
    """Fixed-width columns, told from the gaps that all lines share."""
    filled = {index for line in lines for index, mark in enumerate(line[:2000]) if mark != " "}
    picture = "".join("x" if index in filled else " " for index in range(2001))
    ends = [match.end() for match in re.finditer(r"x+", picture)]
    if len(ends) < 2 or len({len(line) for line in lines}) > 1:
        return []
    # The id is aligned left and the rest right, so only the id's width is in doubt.
    ends[0] = max(ends[0], min(12, picture.index("x", ends[0]) - 1))
    return list(zip([0, *ends], [*ends[:-1], len(lines[0])], strict=False))
