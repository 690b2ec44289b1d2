"""CSV logs: nvidia-smi's, home-made ones, and kpulse's own exports."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, pairwise

import numpy as np

from kempnerpulse.sources.text.cut import CellKind, looks_cut
from kempnerpulse.sources.text.delimiters import HEADER_WITHIN_LINES, USUAL_DELIMITERS, Splitter
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.numbers import Ambiguous, is_blank
from kempnerpulse.sources.text.table import Table, TableRow

from .blocks import Block, batches, blocks_of, distinct
from .clock import LogClock
from .columns import guess_column
from .dialects import SMI_DMON, dialect_of, is_a_tools_name
from .layout import LogLayout, numbered_column
from .model import Entity, LogOptions, Reading
from .values import FLAG_WORDS, ValueReader

_ONE_CELL = re.compile(r'"?(\d[\d.,]* ?[^\d\s,;]{0,4}|\[?N/A\]?)"?')
_MOST_LAST_CELLS = 32  # By which the last line is judged to be cut off.
_ENTITY_ROLES = "host", "index", "uuid", "instance", "model", "board_share", "simulated", "bus"


def find_table(file: TextFile, options: LogOptions) -> Table | None:
    """The file's table, or None if the user named no columns and no header names a GPU reading."""
    if options.columns:
        return Table.with_columns(file, options.columns)
    for table in (_smi_dmon(file), _one_column(file), Table.find(file, _is_known)):
        if table:
            columns = map(dialect_of(table.header).column, table.header)
            if any(one and one.field for one in columns) or any(map(numbered_column, table.header)):
                return table
    return None


def _is_known(name: str) -> bool:
    return bool(guess_column(name) or is_a_tools_name(name) or numbered_column(name))


def _smi_dmon(file: TextFile) -> Table | None:
    """The table of `nvidia-smi dmon`, whose header has many names that are not read."""
    for number, line in file.head(HEADER_WITHIN_LINES):
        names = line.lstrip("# ").split()
        if line.startswith("#") and dialect_of(names) is SMI_DMON:
            return Table(file, Splitter(" "), names, number)
    return None


def _one_column(file: TextFile) -> Table | None:
    """The table of a query for one field. It is split at tabs, so that a comma is a decimal one."""
    for (number, line), (_, below) in pairwise(file.head(HEADER_WITHIN_LINES)):
        name = line.strip().strip('"')
        if any(mark in name for mark in USUAL_DELIMITERS):
            continue
        if (column := guess_column(name)) and column.field and _ONE_CELL.fullmatch(below.strip()):
            return Table(file, Splitter.for_csv("\t"), [name], number)
    return None


class TableLog:
    """The readings of a CSV log, one for each row and GPU."""

    def __init__(self, table: Table, options: LogOptions) -> None:
        self._table = table
        self._file = table.file
        self._layout = layout = LogLayout(table, options)
        early_rows = [row.cells for row in islice(table.rows(), 2000)]
        self._values = ValueReader(table, layout, early_rows)
        self._width = max(position for position, name in enumerate(table.header) if name) + 1
        self._last_cells: deque[str] = deque(maxlen=_MOST_LAST_CELLS)
        self._entities: dict[tuple[str, ...], Entity] = {}
        self._naming = [layout.roles[r].position for r in _ENTITY_ROLES if r in layout.roles]
        self.clock = LogClock(table, layout, self._values.numbers, options)
        self.names_gpus = layout.names_gpus
        if len(table.header) == 1:
            options.say("The log has one column, so all its rows are taken to be of one GPU.")

    def __iter__(self) -> Iterator[Reading]:
        self._count_rows_above_header()
        yield from self._readings_in(self._table.whole_lines())
        self._values.refuse_fractions_as_percent()

    def blocks(self) -> Iterator[Block]:
        """The same readings. Lines with nothing unusual in them are read a column at a time."""
        self._count_rows_above_header()
        header_line = self._table.header_line
        below = dropwhile(lambda line: line[0] <= header_line, self._table.whole_lines())
        for lines in batches(below):
            if block := self._plain_block(lines):
                yield block
            else:
                yield from blocks_of(self._readings_in(lines))
        self._values.refuse_fractions_as_percent()

    def _readings_in(self, lines: Iterable[tuple[int, str]]) -> Iterator[Reading]:
        for row in self._table.rows_in(lines):
            try:
                if row.cells[0][:1].isdigit() or not self._repeats_header(row):
                    yield from self._readings(row)
            except Ambiguous as cause:
                raise self._file.error(row.line, cause) from None
            except (ValueError, OverflowError) as cause:
                self._file.skipped("row", row.line, cause)

    def _plain_block(self, lines: list[tuple[int, str]]) -> Block | None:
        """The lines' readings, or None, with nothing counted, if a line needs a closer look."""
        numbers, texts = zip(*lines, strict=True)
        if None not in self._layout.readings or not (columns := self._table.columns_in(texts)):
            return None
        naming = [columns[position] for position in self._naming]
        keys, places = distinct(list(zip(*naming, strict=True)) if naming else [()] * len(lines))
        firsts = np.unique(places, return_index=True)[1]
        try:
            entities = [
                self._entity_in(key, [column[first].strip() for column in columns])
                for key, first in zip(keys, firsts, strict=True)
            ]
        except (Ambiguous, ValueError, OverflowError):
            return None
        if (seconds := self.clock.many_seconds(columns)) is None:
            return None
        self._last_cells.extend(map(str.strip, columns[self._width - 1][-_MOST_LAST_CELLS:]))
        fields = self._values.read_columns(numbers, columns)
        return Block(np.array(numbers), np.array(seconds), entities, places, fields)

    @property
    def blanks(self) -> int:
        """How many of the cells read so far held one of DCGM's codes for "no value"."""
        return self._values.blanks

    def _count_rows_above_header(self) -> None:
        """Count as skipped the lines above the header that are mostly numbers, and so no title."""
        for line, text in self._file.head(max(0, self._table.header_line - 1)):
            cells = self._table.cells(text)
            if sum(cell[:1].isdigit() for cell in cells) > max(1, len(cells) / 2):
                self._file.skipped("row", line, "it is above the header")

    def _repeats_header(self, row: TableRow) -> bool:
        """True for a further header, as in a log that was appended to. It must mean the same."""
        if not (self._table.header_line and row.has_newline) or _has_number(row.cells):
            return False
        columns = list(map(self._meaning, row.cells))
        if sum(map(bool, columns)) < 2:
            return False
        if columns != list(map(self._meaning, self._table.header)):
            raise Ambiguous(
                f"this header has other columns than that of line {self._table.header_line}; "
                "split the file here"
            )
        return True

    def _meaning(self, name: str) -> object:
        return self._layout.dialect.column(name) or numbered_column(name)

    def _readings(self, row: TableRow) -> Iterator[Reading]:
        """The row's readings. ValueError if the row has to be left out."""
        cells = row.cells
        if len(cells) < self._width or any(cells[len(self._table.header) :]):
            raise ValueError(f"it has {len(cells)} cells where {self._width} are named")
        last = cells[self._width - 1]
        if not row.has_newline and looks_cut(last, self._last_cells, CellKind.READING):
            raise ValueError("it is cut off")
        self._last_cells.append(last)
        entity = self._entity_in(tuple([cells[position] for position in self._naming]), cells)
        seconds = self.clock.seconds(cells, entity)
        for gpu in self._layout.readings:
            fields = self._values.read(row.line, cells, gpu)
            if not (fields or self._table.header_line or _has_number(cells)):
                raise ValueError("it holds no reading")
            yield Reading(
                row.line, seconds, entity if gpu is None else entity._replace(gpu=gpu), fields
            )

    def _entity_in(self, key: tuple[str, ...], cells: list[str]) -> Entity:
        """The GPU of a row, in which `key` are the cells that name it."""
        if (entity := self._entities.get(key)) is None:
            entity_cells = tuple(self._layout.cell(cells, role) for role in _ENTITY_ROLES)
            entity = self._entities[key] = self._entity(entity_cells)
        return entity

    def _entity(self, entity_cells: tuple[str, ...]) -> Entity:
        """The GPU that the cells of _ENTITY_ROLES describe."""
        texts = ("" if is_blank(text) else " ".join(text.split()) for text in entity_cells)
        host, index, uuid, instance, model, share, simulated, bus = texts
        if index.startswith("GPU-") and len(index) > 8:
            uuid = index
            index = ""
        number = re.fullmatch(r"(?:gpu|cuda|card)?[ :_-]?(\d{1,6})(?:[.,]0+)?", index.lower())
        roles = self._layout.roles
        if not number and any(map(str.isalpha, index)) and "model" not in roles:
            raise Ambiguous(f"{index[:40]!r} is not a GPU's number; name a model's column `model`")
        if not number and (index or ("index" in roles and not uuid)):
            raise ValueError(f"{index[:40]!r} is not a GPU's number")
        board_share = self._values.numbers.parse(share)
        instance_id = self._values.numbers.parse(instance)
        if board_share and not 0 <= board_share.number <= 1:
            raise ValueError(f"{share[:40]} is not a share of a board")
        if self._layout.dialect.is_amd and not model.startswith("AMD"):
            model = f"AMD {model or 'GPU'}"  # So that NVIDIA's limits and advice are not applied.
        return Entity(
            host=host,
            gpu=int(number[1]) if number else None,
            uuid=uuid or bus,
            instance=int(instance_id.number) if instance_id else None,
            model=model,
            board_share=board_share.number if board_share else None,
            simulated=bool(FLAG_WORDS.get(simulated.lower())),
        )


def _has_number(cells: list[str]) -> bool:
    return any(cell[:1].isdigit() for cell in cells)
