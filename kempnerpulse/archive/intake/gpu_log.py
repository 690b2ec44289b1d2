"""Imports a GPU log as a job file, by way of the same journal and seal as a sampled job."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from kempnerpulse.archive.store.paths import safe_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job, check_job_id, job_from_environment
from kempnerpulse.core.metrics.gpu import SHARE
from kempnerpulse.core.units import count
from kempnerpulse.sampler.gpu.impossible import ImpossibleReadings
from kempnerpulse.sampler.gpu.writer import declare_gpus
from kempnerpulse.sampler.journal import GPU, Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS, converted, count_blanks
from kempnerpulse.sources.gpu.nvidia.dcgm_rows import RowTranslator
from kempnerpulse.sources.gpu.nvidia.dmon_text import is_dmon
from kempnerpulse.sources.gpu.rows import correct
from kempnerpulse.sources.gpu.terms import DEFAULTS, FRESHNESS_KEY, WINDOW_KEY, BackendKind, Sample
from kempnerpulse.sources.gpulog import checks
from kempnerpulse.sources.gpulog.dcgm import read_dmon, read_scrapes
from kempnerpulse.sources.gpulog.model import Entity, LogOptions, Reading
from kempnerpulse.sources.gpulog.ordering import OrderedReadings
from kempnerpulse.sources.gpulog.smi_screens import is_screen, read_screens
from kempnerpulse.sources.gpulog.table import TableLog, find_table
from kempnerpulse.sources.text.lines import TextFile

from .publish import own_files, publish_journals

_EARLIEST_UNIX_SECONDS = 1e8  # Smaller times count from the log's own start.
_SHORTEST_GAP_SECONDS = 30.0
_BLANK = "blank"
_SLICE_FIELDS = {
    name for field, raw in RAW_FIELDS.items() if field.per_instance for name in raw.names
}


def import_log(
    path: str, job_id: str, options: LogOptions, settings: Settings
) -> tuple[Path, bool]:
    """The job file for a log, and whether it is new. A log that was imported before adds none."""
    check_job_id(job_id)
    with (
        TextFile(path, options.encoding) as file,
        tempfile.TemporaryDirectory(prefix="kpulse-") as directory,
    ):
        for warning in file.encoding_warnings():
            options.say(warning)
        scratch = Path(directory)
        source, backend, readings = _reader_for(file, options)
        with closing(OrderedReadings(scratch / "readings", file, readings)) as log:
            if log.rows <= file.skipped_count("row"):
                cause = " ".join(file.warnings()) or "It has no rows."
                raise KpulseError(f"Too little of {file.name} can be read as a GPU log. {cause}")
            table = readings if isinstance(readings, TableLog) else None
            checks.refuse_row_numbers_as_gpus(file, log)
            job, shift_seconds = _describe_job(job_id, file, log)
            left_out = Counter({_BLANK: table.blanks if table else 0})
            for host, node in zip(log.hosts, job["nodes"], strict=True):
                step_seconds = checks.step_seconds(file, log, host, table)
                if table:
                    checks.refuse_energy_per_row(file, log, host)
                journal = Journal(str(scratch / f"{node}.journal"), _fail)
                gap_seconds = max(_SHORTEST_GAP_SECONDS, 3 * step_seconds)
                journal.declare(
                    {
                        "kind": "host",
                        "columns": (),
                        "longest_gap_seconds": gap_seconds,
                        "weights": settings.gpu.weights,
                    }
                )
                left_out += _write(journal, log, host, step_seconds, shift_seconds, source, backend)
                journal.close()
        if file.skipped_count("clashing row") > log.rows / 10:
            raise KpulseError(
                f"{file.name} has times too coarse to tell its rows apart, or GPUs that it does "
                f"not name. {file.warnings()[-1]} Add an index column, or leave out the times "
                "with --columns and give --interval."
            )
        for warning in *file.warnings(), *_left_out_warnings(left_out):
            options.say(warning)
        tag = f".import-{log.checksum:08x}"
        for earlier in own_files(job_id, settings):
            if tag in earlier.name:
                return earlier, False
        return publish_journals(scratch, job, settings, tag), True


def _fail(message: str) -> None:
    raise KpulseError(f"In the temporary directory: {message}.")


def _reader_for(file: TextFile, options: LogOptions) -> tuple[str, BackendKind, Iterable[Reading]]:
    """For the format that the file's first lines show: its source, its backend and the readings."""
    lines = [line for _, line in file.head()]
    if any(re.match(r"\s*DCGM_FI_\w+\s*\{", line) for line in lines):
        return "exporter", BackendKind.PROMETHEUS, read_scrapes(file, options)
    if any(is_dmon(line) and not re.search(r",(?!\d)|;", line) for line in lines):
        return "dcgm", BackendKind.REPLAY, read_dmon(file, options)
    if any(map(is_screen, lines)):
        return "nvidia-smi", BackendKind.REPLAY, read_screens(file, options)
    if table := find_table(file, options):
        return "csv", BackendKind.REPLAY, TableLog(table, options)
    if not any(line.strip() for line in lines):
        raise KpulseError(f"{file.name} is empty.")
    raise KpulseError(
        f"{file.name} is neither dmon text, an exporter scrape nor a CSV with known column names. "
        "If it is a CSV without a header, name its columns: --columns timestamp,power.draw,..."
    )


def _node_names(hosts: Sequence[str]) -> list[str]:
    """The hosts' names, changed where needed so that they can name files and still all differ."""
    names: list[str] = []
    for host in hosts:
        name = safe_name(host) if host else "log"
        while name in names:
            name += "_"
        names.append(name)
    return names


def _describe_job(job_id: str, file: TextFile, log: OrderedReadings) -> tuple[Job, float]:
    """The job that stands for a log, and the seconds to add to its times to make them Unix times.

    A log without dates is taken to have ended when it was last saved.
    """
    first, last = log.span()
    shift_seconds = 0.0 if first >= _EARLIEST_UNIX_SECONDS else file.modified_unix_seconds - last
    if last - first > 366 * 86400:
        earliest, latest = log.outermost_lines()
        cause = f"its time is more than a year before that of line {latest}"
        raise file.error(earliest, f"{cause}; check both, or split the log")
    job = job_from_environment(
        {"SLURM_JOB_ID": job_id}, first + shift_seconds, last + shift_seconds
    )
    job["source"] = "import"
    job["uid"] = os.getuid()
    job["name"] = os.fsencode(os.path.basename(file.name)).decode(errors="replace")
    job["nodes"] = _node_names(log.hosts)
    return job, shift_seconds


def _devices(entities: Sequence[Entity]) -> dict[Entity, Device]:
    """The device for each entity that the job file shows.

    A board with MIG instances is shown only as those, and its energy is split among them.
    """
    boards: dict[tuple[int | None, str], list[Entity]] = defaultdict(list)
    for entity in entities:
        boards[entity.gpu, entity.uuid].append(entity)
    devices = {}
    for place, (index, uuid) in enumerate(sorted(boards, key=lambda b: (b[0] or 0, b[1]))):
        members = boards[index, uuid]
        instances = sorted(
            (e for e in members if e.instance is not None), key=lambda e: e.instance or 0
        )
        board = Device(place if index is None else index, uuid, "")
        slices = {entity: _slice_count(entity.model) for entity in instances}
        for entity in instances or members:
            devices[entity] = Device(
                board.index,
                uuid,
                entity.model,
                board=board if instances else None,
                gpu_instance=entity.instance,
                board_share=entity.board_share
                or (slices[entity] / sum(slices.values()) if instances else 1),
                simulated=entity.simulated,
            )
    return devices


def _slice_count(model: str) -> int:
    """The size of a MIG instance: 3 for "A100 MIG 3g.20gb", and 1 if its name does not say."""
    match = re.search(r"(\d)g\.", model)
    return int(match[1]) if match else 1


def _write(
    journal: Journal,
    log: OrderedReadings,
    host: str,
    step_seconds: float,
    shift_seconds: float,
    source: str,
    backend: BackendKind,
) -> Counter[str]:
    """Write a host's GPUs and their readings to its journal.

    Returns how many values were left out: impossible ones by field, and DCGM's codes as `_BLANK`.
    """
    devices = _devices([entity for entity in log.entities if entity.host == host])
    translator = RowTranslator()
    provenance, window_microseconds = DEFAULTS[backend]
    vendor = "amd" if any(entity.model.startswith("AMD") for entity in devices) else None
    declare_gpus(journal, list(devices.values()), source, provenance.value, vendor)
    impossible = ImpossibleReadings(journal, source, len(devices))
    left_out: Counter[str] = Counter()
    first = log.span()[0]
    for seconds, tick in log.ticks(host, step_seconds):
        left_out[_BLANK] += sum(map(count_blanks, tick.values()))
        readings = [_fields_of(entity, tick) for entity in devices]
        rows = list(map(converted, readings))
        impossible.drop(rows, seconds)
        row = [seconds - first, seconds + shift_seconds]
        for column, (fields, values) in enumerate(zip(readings, rows, strict=True)):
            correct(values)
            row += translator.follow(values, Sample(seconds, seconds, str(column), fields, None))
            row.append(fields.get(WINDOW_KEY, window_microseconds))
            row += fields.get(FRESHNESS_KEY, 0), math.nan, min(1, fields.get(SHARE, 1))
        journal.row(GPU, row)
    impossible.flush()
    left_out.update({field.name: total["count"] for field, total in impossible.totals.items()})
    return left_out


def _fields_of(entity: Entity, tick: dict[Entity, dict[str, float]]) -> dict[str, float]:
    """An entity's fields. An instance also gets its board's, since dmon has power only there."""
    fields = tick.get(entity, {})
    if entity.instance is None:
        return fields
    board = tick.get(entity._replace(instance=None), {})
    return {name: value for name, value in board.items() if name not in _SLICE_FIELDS} | fields


def _left_out_warnings(left_out: Counter[str]) -> Iterator[str]:
    for name, number in left_out.items():
        if name == _BLANK:
            yield f"{count(number, 'value')} held DCGM's code for a missing reading."
        else:
            yield f"Skipped {count(number, 'impossible value')} of {name}."
