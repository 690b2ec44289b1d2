"""How a table's lines split into cells, found from its header or else from its rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

USUAL_DELIMITERS = (",", ";", "\t", "|")
HEADER_WITHIN_LINES = 60
_SPACES = " "  # As a delimiter, it stands for any run of white space.
_LONGEST_DELIMITER = 16
_MOST_COLUMNS = 500
_EXAMINED_CHARACTERS = 2000  # Of each line of a table without a header.


class Splitter(NamedTuple):
    """A way to split lines: at a delimiter, or at fixed positions."""

    delimiter: str = ""
    quoted: bool = False  # Whether a cell may be in quotes, as in CSV. sacct quotes nothing.
    spans: Sequence[tuple[int, int]] = ()  # Of fixed-width columns, which have no delimiter.

    @classmethod
    def for_csv(cls, delimiter: str) -> Splitter:
        """The splitter that honours quotes, unless CSV cannot have this delimiter."""
        return cls(delimiter, quoted=len(delimiter) == 1 and delimiter not in '"\r\n')

    def split(self, line: str, *, strict: bool = False) -> list[str]:
        """The cells of a line without its newline. If `strict`, a stray quote is a csv.Error."""
        if self.spans:
            return [line[start:end].strip() for start, end in self.spans]
        if self.quoted and '"' in line:
            rows = csv.reader(
                [line], delimiter=self.delimiter, skipinitialspace=True, strict=strict
            )
            try:
                return next(rows)
            except csv.Error:
                if strict:
                    raise
                return [line]  # A cell is longer than csv allows.
        return line.split(None if self.delimiter == _SPACES else self.delimiter)


class Header(NamedTuple):
    """The line that names a table's columns."""

    number: int
    line: str
    delimiter: str
    names: list[str]


def find_header(
    lines: Iterable[tuple[int, str]],
    is_known: Callable[[str], object],
    *,
    delimiter: str | None = None,
    key_name: re.Pattern[str] | None = None,
) -> Header | None:
    """The early line, and the delimiter, that give the most known column names.

    Only `delimiter` is tried if it is given. Otherwise the usual ones are, and whatever stands
    beside `key_name`, the name of a column that every such table has.
    """
    early = [(number, line.rstrip("\n").lstrip("# ")) for number, line in lines if line.strip()]
    # For each delimiter, its first line with the most known names, and how well that fits.
    best: dict[str, tuple[tuple[int, bool, int, int], Header]] = {}
    for (number, line), (_, below) in pairwise([*early[:HEADER_WITHIN_LINES], (0, "")]):
        key = key_name.search(line) if key_name else None
        for candidate in [delimiter] if delimiter else _candidates_for_header(line, key):
            names = [name.strip() for name in Splitter.for_csv(candidate).split(line)]
            known = sum(bool(is_known(name)) for name in names[:_MOST_COLUMNS])
            if not known or (not key and len(names) < 2):
                continue
            if candidate == _SPACES and not key and _is_sentence(line, known, len(names)):
                continue
            if candidate not in best or known > best[candidate][0][0]:
                fit = known, candidate in below, -len(names), -number
                best[candidate] = fit, Header(number, line, candidate, names)
    return max(best.values(), key=lambda found: found[0])[1] if best else None


def find_splitter(
    lines: Sequence[str],
    candidates: Iterable[Splitter],
    row_fit: Callable[[list[str]], float],
) -> Splitter | None:
    """The candidate under which the lines of a table without a header make the most sense.

    `row_fit` rates the cells of one line from 0 to 1. The result is None if no line fits at all.
    """
    fits = [(sum(row_fit(each.split(line)) for line in lines), each) for each in candidates]
    fit, splitter = max(fits, key=lambda found: found[0])
    return splitter if fit else None


def possible_delimiters(lines: Sequence[str] = ()) -> list[str]:
    """The usual delimiters, then the commonest runs of punctuation in `lines`, then spaces."""
    runs = Counter(
        run for line in lines for run in re.findall(r"[^\w\s]+", line[:_EXAMINED_CHARACTERS])
    )
    found = [run[:length] for run, _ in runs.most_common(8) for length in (1, 2, 3)]
    return list(dict.fromkeys([*USUAL_DELIMITERS, *found, _SPACES]))


def _candidates_for_header(line: str, key: re.Match[str] | None) -> list[str]:
    candidates = possible_delimiters()
    if key:
        for length in range(1, _LONGEST_DELIMITER + 1):
            candidates += [line[key.end() :][:length], line[: key.start()][-length:]]
    return list(dict.fromkeys(filter(None, candidates)))


def _is_sentence(line: str, known_words: int, words: int) -> bool:
    """True for a title, which has a known word or two among others when split at its spaces."""
    return known_words < words or any(delimiter in line for delimiter in USUAL_DELIMITERS)
