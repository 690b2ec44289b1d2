"""Imports a GPU log as a job file, by way of the same journal and seal as a sampled job."""

from __future__ import annotations

import marshal
import os
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from kempnerpulse.archive.store.paths import safe_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job, check_job_id, job_from_environment
from kempnerpulse.core.units import count
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.gpu.nvidia.dmon_text import is_dmon
from kempnerpulse.sources.gpu.terms import BackendKind
from kempnerpulse.sources.gpulog import checks
from kempnerpulse.sources.gpulog.blocks import blocks_of
from kempnerpulse.sources.gpulog.dcgm import read_dmon, read_scrapes
from kempnerpulse.sources.gpulog.model import LogOptions, Reading
from kempnerpulse.sources.gpulog.ordering import OrderedReadings
from kempnerpulse.sources.gpulog.rules import count_blanks
from kempnerpulse.sources.gpulog.smi_screens import is_screen, read_screens
from kempnerpulse.sources.gpulog.table import TableLog, find_table
from kempnerpulse.sources.gpulog.ticks import ticks_of
from kempnerpulse.sources.text.lines import TextFile

from .log_journal import LogJournal
from .publish import own_files, publish_journals

_EARLIEST_UNIX_SECONDS = 1e8  # Smaller times count from the log's own start.
_SHORTEST_GAP_SECONDS = 30.0
_TAG = ".import-"  # In a job file's name, before the checksum of its log.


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
        table = readings if isinstance(readings, TableLog) else None
        blocks = table.blocks() if table else blocks_of(readings)
        with closing(OrderedReadings(scratch / "readings", file, blocks)) as log:
            if log.rows <= file.skipped_count("row"):
                cause = " ".join(file.warnings()) or "It has no rows."
                raise KpulseError(f"Too little of {file.name} can be read as a GPU log. {cause}")
            checks.refuse_row_numbers_as_gpus(file, log)
            job, shift_seconds = _describe_job(job_id, file, log)
            blanks = table.blanks if table else 0
            impossible: Counter[str] = Counter()
            checksum = zlib.crc32(ascii([*log.names, *map(tuple, log.entities)]).encode())
            for host, node in zip(log.hosts, job["nodes"], strict=True):
                step_seconds = checks.step_seconds(file, log, host, table)
                if table:
                    checks.refuse_energy_per_row(file, log, host)
                entities = [entity for entity in log.entities if entity.host == host]
                started = _start_journal(scratch / f"{node}.journal", step_seconds, settings)
                journal = LogJournal(started, entities, source, backend)
                for ticks in ticks_of(file, log, host, step_seconds):
                    blanks += count_blanks(ticks.fields)
                    checksum = ticks.checksum(checksum)
                    journal.write(ticks, log.earliest.seconds, shift_seconds)
                impossible += journal.close()
        if file.skipped_count("clashing row") > log.rows / 10:
            raise KpulseError(
                f"{file.name} has times too coarse to tell its rows apart, or GPUs that it does "
                f"not name. {file.warnings()[-1]} Add an index column, or leave out the times "
                "with --columns and give --interval."
            )
        for warning in *file.warnings(), *_left_out_warnings(blanks, impossible):
            options.say(warning)
        tag = f"{_TAG}{checksum:08x}"
        if earlier := _earlier_import(job_id, tag, file, options, settings):
            return earlier, False
        return publish_journals(scratch, job, settings, tag), True


def _start_journal(path: Path, step_seconds: float, settings: Settings) -> Journal:
    journal = Journal(str(path), _fail)
    journal.declare(
        {
            "kind": "host",
            "columns": (),
            "longest_gap_seconds": max(_SHORTEST_GAP_SECONDS, 3 * step_seconds),
            "weights": settings.gpu.weights,
        }
    )
    return journal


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
        cause = f"its time is more than a year before that of line {log.latest.line}"
        raise file.error(log.earliest.line, f"{cause}; check both, or split the log")
    job = job_from_environment(
        {"SLURM_JOB_ID": job_id}, first + shift_seconds, last + shift_seconds
    )
    job["source"] = "import"
    job["uid"] = os.getuid()
    job["name"] = os.fsencode(os.path.basename(file.name)).decode(errors="replace")
    job["nodes"] = _node_names(log.hosts)
    return job, shift_seconds


def _left_out_warnings(blanks: int, impossible: Counter[str]) -> Iterator[str]:
    if blanks:
        yield f"{count(blanks, 'value')} held DCGM's code for a missing reading."
    for name, number in impossible.items():
        yield f"Skipped {count(number, 'impossible value')} of {name}."


def _earlier_import(
    job_id: str, tag: str, file: TextFile, options: LogOptions, settings: Settings
) -> Path | None:
    """The job file that this log already has under the id, if any."""
    imported = [path for path in own_files(job_id, settings) if _TAG in path.name]
    if imported and not any(tag in path.name for path in imported):
        tag = _first_releases_tag(file, options)
    return next((path for path in imported if tag in path.name), None)


def _first_releases_tag(file: TextFile, options: LogOptions) -> str:
    """The tag that the first release gave a log. It takes another reading, a row at a time."""
    checksum = 0
    for reading in _reader_for(file, options._replace(say=lambda _: None))[2]:
        row = marshal.dumps(reading.fields, 2) + repr(reading.seconds).encode()
        checksum = zlib.crc32(row, checksum)
    return f"{_TAG}{checksum:08x}"
