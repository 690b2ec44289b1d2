"""CSV logs: nvidia-smi's, home-made ones, and kpulse's own exports."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from kempnerpulse.sources.text.lines import TextFile, looks_cut
from kempnerpulse.sources.text.numbers import Ambiguous, is_blank
from kempnerpulse.sources.text.table import Table, split

from .clock import Clock
from .columns import guess
from .layout import Layout
from .model import Entity, Options, Reading
from .values import FLAG_WORDS, Values

_NAMING = "host", "index", "uuid", "instance", "model", "board_share", "simulated", "bus"


def find_table(file: TextFile, options: Options) -> Table | None:
    if options.columns:
        return Table.with_columns(file, options.columns)
    table = Table.find(file, guess)
    return table if table and any(c and c.field for c in map(guess, table.header)) else None


class TableLog:
    def __init__(self, table: Table, options: Options) -> None:
        self._table, self._file = table, table.file
        self._layout = layout = Layout(table, options)
        sample = [cells for _, cells, _ in islice(table.rows(), 2000)]
        self._values = Values(table.file, layout, sample, table.delimiter)
        self.clock = Clock(table, layout, self._values.numbers, sample, options)
        self._width = max(at for at, name in enumerate(table.header) if name) + 1
        self._last_cells: deque[str] = deque(maxlen=32)
        self._entities: dict[tuple[str, ...], Entity] = {}
        self.names_gpus = bool({"index", "uuid", "bus"} & layout.roles.keys())

    def __iter__(self) -> Iterator[Reading]:
        self._count_rows_above_header()
        for line, cells, ended in self._table.rows():
            try:
                if not self._repeats_header(cells, ended):
                    yield self._reading(line, cells, ended)
            except Ambiguous as cause:
                raise self._file.error(line, cause) from None
            except (ValueError, OverflowError) as cause:
                self._file.skipped("row", line, cause)
        self._values.refuse_fractions_as_percent()

    def _count_rows_above_header(self) -> None:
        for line, text in self._file.head(max(0, self._table.header_line - 1)):
            cells = split(text, self._table.delimiter)
            if sum(cell[:1].isdigit() for cell in cells) > max(1, len(cells) / 2):
                self._file.skipped("row", line, "it is above the header")

    def _repeats_header(self, cells: list[str], ended: bool) -> bool:
        """A log that was appended to has more headers, and they must mean the same."""
        if not (self._table.header_line and ended) or any(c[:1].isdigit() for c in cells):
            return False
        columns = list(map(guess, cells))
        if sum(map(bool, columns)) < 2:
            return False
        if columns != list(map(guess, self._table.header)):
            raise Ambiguous(
                f"this header has other columns than that of line {self._table.header_line}; "
                "split the file here"
            )
        return True

    def _reading(self, line: int, cells: list[str], ended: bool) -> Reading:
        if len(cells) < self._width or any(cells[len(self._table.header) :]):
            raise ValueError(f"it has {len(cells)} cells where {self._width} are named")
        last = cells[self._width - 1]
        if not ended and looks_cut(last, self._last_cells):
            raise ValueError("it is cut off")
        self._last_cells.append(last)
        key = tuple(self._layout.cell(cells, role) for role in _NAMING)
        entity = self._entities.get(key) or self._entities.setdefault(key, self._entity(key))
        seconds, fields = self.clock.seconds(cells, entity), self._values.read(line, cells)
        if not (fields or self._table.header_line or any(c[:1].isdigit() for c in cells)):
            raise ValueError("it holds no reading")
        return Reading(line, seconds, entity, fields)

    def _entity(self, key: tuple[str, ...]) -> Entity:
        texts = ("" if is_blank(text) else " ".join(text.split()) for text in key)
        host, index, uuid, instance, model, share, simulated, bus = texts
        if index.startswith("GPU-") and len(index) > 8:
            index, uuid = "", index
        number = re.fullmatch(r"(?:gpu|cuda)?[ :_-]?(\d{1,6})(?:[.,]0+)?", index.lower())
        roles = self._layout.roles
        if not number and any(map(str.isalpha, index)) and "model" not in roles:
            raise Ambiguous(f"{index[:40]!r} is not a GPU's number; name a model's column `model`")
        if not number and (index or ("index" in roles and not uuid)):
            raise ValueError(f"{index[:40]!r} is not a GPU's number")
        board_share, instance_number = map(self._values.numbers.parse, (share, instance))
        if board_share and not 0 <= board_share[0] <= 1:
            raise ValueError(f"{share[:40]} is not a share of a board")
        return Entity(
            host,
            int(number[1]) if number else None,
            uuid or bus,
            int(instance_number[0]) if instance_number else None,
            model,
            board_share[0] if board_share else None,
            bool(FLAG_WORDS.get(simulated.lower())),
        )
