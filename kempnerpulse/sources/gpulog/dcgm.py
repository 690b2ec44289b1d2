"""DCGM's logs: `dcgmi dmon` text, and exporter scrapes one after another."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator

from kempnerpulse.sources.gpu.nvidia.dcgm_names import DMON_NAMES, RAW_NAMES
from kempnerpulse.sources.gpu.nvidia.dmon_text import DmonParser, DmonRow
from kempnerpulse.sources.gpu.nvidia.exporter import Series, parse_series
from kempnerpulse.sources.gpu.terms import WINDOW_KEY
from kempnerpulse.sources.text.cut import CellKind, looks_cut
from kempnerpulse.sources.text.lines import TextFile

from .model import LATEST_SECONDS, Entity, LogOptions, Reading

_DMON_BOARD = re.compile(r"\s*GPU +(\d+)")


def read_dmon(file: TextFile, options: LogOptions) -> Iterator[Reading]:
    """The readings in `dcgmi dmon` text, timed by counting each GPU's rows."""
    parser = DmonParser([name.upper() for name in options.columns])
    interval_seconds = options.interval_or(1, "dmon")
    ticks: Counter[Entity] = Counter()
    entities = _DmonEntities(file)
    last_cells: deque[str] = deque(maxlen=32)
    for number, line in file:
        try:
            row = parser.parse(line)
            is_unfinished = row is not None and not line[-1].isspace()
            if is_unfinished and looks_cut(line.split()[-1], last_cells, CellKind.READING):
                raise ValueError("it is cut off")
        except ValueError as cause:
            file.skipped("row", number, cause)
            if entity_id := _DMON_BOARD.match(line):  # Its tick has passed all the same.
                ticks[Entity(gpu=int(entity_id[1]))] += 1
            continue
        if row is None:
            continue
        last_cells.append(line.split()[-1])
        if not row.fields:
            raise file.error(number, f"none of {' '.join(parser.columns)[:200]} is a known field")
        for cell in parser.unreadable:
            file.skipped("cell", number, f"{cell} is not a whole value")
        entity = entities.of(row, number)
        fields = {name: value for name, value in row.fields.items() if value is not None}
        fields[WINDOW_KEY] = interval_seconds * 1e6
        yield Reading(number, ticks[entity] * interval_seconds, entity, fields)
        ticks[entity] += 1
    if unused := [name for name in parser.columns if name not in DMON_NAMES]:
        options.say(f"Columns not used: {', '.join(unused)}.")


class _DmonEntities:
    """Finds the GPU of each dmon row. A MIG instance is on the board that is listed above it."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        boards = (match for _, line in file.head() if (match := _DMON_BOARD.match(line)))
        self._board = next((int(match[1]) for match in boards), 0)
        self._boards: dict[str, int] = {}

    def of(self, row: DmonRow, line: int) -> Entity:
        """The board or the instance of a row. Rows must come in the file's order."""
        if row.kind == "GPU":
            self._board = int(row.id)
            return Entity(gpu=self._board)
        if (before := self._boards.setdefault(row.id, self._board)) != self._board:
            cause = f"GPU-I {row.id} is under GPU {self._board}, but was under GPU {before}"
            raise self._file.error(line, f"{cause}; keep each instance under its board")
        return Entity(gpu=self._board, instance=int(row.id))


def read_scrapes(file: TextFile, options: LogOptions) -> Iterator[Reading]:
    """The readings in dcgm-exporter's scrapes: one for each GPU in each scrape."""
    scrape: dict[object, Reading] = {}  # By host and GPU.
    scrape_number = 0
    interval_seconds = 0.0
    previous: object = None
    labels_seen: list[dict[str, str]] = []
    for number, series in _known_series(file):
        key = _host(series.labels), *series.entity
        # A GPU that several jobs or pods share has each series once for each of them.
        again = previous == (key, series.name)
        if again and series.unix_seconds is None and series.labels not in labels_seen:
            labels_seen.append(series.labels)
            continue
        previous = key, series.name
        labels_seen = [series.labels]
        if key in scrape and _starts_another_scrape(series, scrape[key]):
            yield from scrape.values()
            scrape = {}
            scrape_number += 1
        if key not in scrape:
            seconds = series.unix_seconds
            if seconds is None:
                if scrape_number and not interval_seconds:
                    interval_seconds = options.interval_or(30, "the exporter")
                seconds = scrape_number * interval_seconds
            scrape[key] = Reading(number, seconds, _entity(series.labels), {})
        scrape[key].fields[series.name] = series.value
    yield from scrape.values()


def _known_series(file: TextFile) -> Iterator[tuple[int, Series]]:
    """The numbered lines that give a known field. Unreadable lines are counted and left out."""
    last_values: dict[str, list[str]] = {}  # By the text before the value.
    for number, line in file:
        before, _, value = line.strip().rpartition(" ")
        try:
            series = parse_series(line)
            if series is None:
                continue
            above = last_values.get(before, [])
            if not line.endswith("\n") and looks_cut(value, above, CellKind.READING):
                raise ValueError("it is cut off")
            if not 0 <= (series.unix_seconds or 0) < LATEST_SECONDS:
                raise ValueError("its time is not in milliseconds since 1970")
        except (ValueError, OverflowError) as cause:
            file.skipped("row", number, cause)
            continue
        if series.name in RAW_NAMES:
            if series.unix_seconds is None:
                last_values[before] = [value]
            yield number, series


def _starts_another_scrape(series: Series, reading: Reading) -> bool:
    """True if the GPU's reading has this field already, or is from another time."""
    stamp = series.unix_seconds
    return series.name in reading.fields or (stamp is not None and abs(stamp - reading.seconds) > 1)


def _host(labels: dict[str, str]) -> str:
    return labels.get("Hostname") or labels.get("hostname", "")


def _entity(labels: dict[str, str]) -> Entity:
    instance, profile = labels.get("GPU_I_ID", ""), labels.get("GPU_I_PROFILE")
    return Entity(
        _host(labels),
        int(labels["gpu"]),
        labels.get("UUID", ""),
        int(instance) if instance.isdecimal() else None,
        labels.get("modelName", "") + (f" MIG {profile}" if profile else ""),
    )
