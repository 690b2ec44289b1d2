"""DCGM's logs: `dcgmi dmon` text, and exporter scrapes one after another."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator

from ..reader.base import WINDOW_KEY
from ..reader.dmon import DmonParser
from ..reader.prometheus import parse_series
from ..textfile.lines import TextFile, looks_cut
from ..translate.mapping import RAW_NAMES
from .model import Entity, Options, Reading


def read_dmon(file: TextFile, options: Options) -> Iterator[Reading]:
    parser = DmonParser([name.upper() for name in options.columns])
    interval_seconds = options.interval_or(1, "dmon")
    ticks: Counter[Entity] = Counter()
    board, last_cells = 0, deque[str](maxlen=32)
    for number, line in file:
        try:
            row = parser.parse(line)
            if row and not line[-1].isspace() and looks_cut(line.split()[-1], last_cells):
                raise ValueError("it is cut off")
        except ValueError as cause:
            file.skipped("row", number, cause)
            if entity_id := re.match(r"\s*GPU (\d+)", line):  # Its tick has passed all the same.
                ticks[Entity(gpu=int(entity_id[1]))] += 1
            continue
        if row is None:
            continue
        last_cells.append(line.split()[-1])
        if row.kind == "GPU":
            board = int(row.id)
        # dmon lists instances under their board.
        entity = Entity(gpu=board, instance=int(row.id) if row.kind == "GPU-I" else None)
        fields = {name: value for name, value in row.fields.items() if value is not None}
        fields[WINDOW_KEY] = interval_seconds * 1e6
        yield Reading(number, ticks[entity] * interval_seconds, entity, fields)
        ticks[entity] += 1


def read_scrapes(file: TextFile, options: Options) -> Iterator[Reading]:
    scrape: dict[object, Reading] = {}
    last_values: dict[str, list[str]] = {}
    number_of_scrape, interval_seconds = 0, 0.0
    for number, line in file:
        try:
            series = parse_series(line)
            head, _, value = line.strip().rpartition(" ")
            if series and not line.endswith("\n") and looks_cut(value, last_values.get(head, ())):
                raise ValueError("it is cut off")
        except ValueError as cause:
            file.skipped("row", number, cause)
            continue
        if series is None or series.name not in RAW_NAMES:
            continue
        if series.unix_seconds is None:
            last_values[head] = [value]
        key = _host(series.labels), *series.entity
        if key in scrape and series.name in scrape[key].fields:
            yield from scrape.values()
            scrape, number_of_scrape = {}, number_of_scrape + 1
        if key not in scrape:
            seconds = series.unix_seconds
            if seconds is None and number_of_scrape:
                interval_seconds = interval_seconds or options.interval_or(30, "the exporter")
            seconds = number_of_scrape * interval_seconds if seconds is None else seconds
            scrape[key] = Reading(number, seconds, _entity(series.labels), {})
        scrape[key].fields[series.name] = series.value
    yield from scrape.values()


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
