"""The screens of plain `nvidia-smi`, one after another."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS
from kempnerpulse.sources.gpu.nvidia.readings import dcgm_factor
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.times import TimeParser

from .model import Entity, LogOptions, Reading

_BANNER = re.compile(r"\| *NVIDIA-SMI \d", re.IGNORECASE)
_DATE = re.compile(r"(?i)[a-z]{3} [a-z]{3} +\d\d? \d\d:\d\d:\d\d \d{4}")
_GPU = re.compile(r"(?i)\| +(\d{1,4}) +(\S[^|]{0,60}?) +(?:on|off|tcc|wddm) *\| *(\S+)")
# For each field, the box of the line that holds it, its pattern there, and its factor.
_VALUES = {
    fields.TEMPERATURE: (1, r"(\d+)C\b", 1),
    fields.POWER: (1, r"(\d+)W */", 1),
    fields.POWER_LIMIT: (1, r"/ *(\d+)W", 1),
    fields.MEMORY_USED: (2, r"(\d+)MiB */", 1),
    fields.MEMORY_TOTAL: (2, r"/ *(\d+)MiB", 1),
    fields.BUSY: (3, r"(\d+)%", 0.01),
}
_LONGEST_LINE = 200


def is_screen(line: str) -> bool:
    """Whether a line is the one with which a screen names its driver."""
    return bool(_BANNER.match(_single_spaced(line)))


def read_screens(file: TextFile, options: LogOptions) -> Iterator[Reading]:
    """A reading for each GPU of each screen, at the time above it or else by `--interval`."""
    times = TimeParser(options.zone, None, "")
    date = ""
    screens = 0
    seconds = 0.0
    entity = None
    for number, whole in file:
        line = _single_spaced(whole)
        if entity:
            if len(boxes := line.split("|")) > 4:
                yield Reading(number, seconds, entity, _fields_in(boxes))
            else:
                file.skipped("row", number, "it is cut off")
            entity = None
        elif found := _DATE.search(line):
            date = found[0]
        elif is_screen(line):
            if options.interval_seconds and not date:
                seconds = screens * options.interval_seconds
            elif not date:
                raise file.error(number, "this screen has no date above it; give --interval")
            else:
                try:
                    seconds = times.next_in_series(date)
                except ValueError as cause:
                    raise file.error(number, cause) from None
            date = ""
            screens += 1
        elif screens and (found := _GPU.match(line)):
            entity = Entity(gpu=int(found[1]), uuid=found[3], model=found[2].rstrip(". "))


def _single_spaced(line: str) -> str:
    """The start of a line, with one plain space for each run of spaces of any kind."""
    return " ".join(line.strip()[:_LONGEST_LINE].split())


def _fields_in(boxes: list[str]) -> dict[str, float]:
    return {
        RAW_FIELDS[field].name: int(found[1]) * factor / dcgm_factor(field)
        for field, (box, pattern, factor) in _VALUES.items()
        if (found := re.search(pattern, boxes[box], re.IGNORECASE))
    }
