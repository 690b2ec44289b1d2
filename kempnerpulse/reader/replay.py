"""Public: the reader of a saved `dcgmi dmon` log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.errors import ReaderError
from kempnerpulse.sources.gpu.nvidia.dcgm_names import DMON_NAMES
from kempnerpulse.sources.gpu.nvidia.dmon_text import DmonParser
from kempnerpulse.sources.gpu.terms import BackendKind


class ReplayReader(Backend):
    """Reads the log that `source` names. It has no times, so tick n is at n × `poll_seconds`."""

    def __init__(self) -> None:
        self._parser = DmonParser()
        self._files = ExitStack()
        self._ticks: Iterator[list[RawRecord]] = iter(())

    @property
    def caps(self) -> BackendCaps:
        """The fields in the log's last header so far."""
        names = frozenset(DMON_NAMES[name] for name in self._parser.columns if name in DMON_NAMES)
        return BackendCaps(BackendKind.REPLAY, names)

    def open(self, config: ReaderConfig) -> None:
        """Open the log."""
        self.config = config
        try:
            log = open(config.source, encoding="utf-8-sig", errors="replace")  # noqa: SIM115
        except OSError as error:
            raise ReaderError(f"Cannot read {config.source}: {error.strerror}") from None
        self._ticks = self._read_ticks(self._files.enter_context(log))

    def read(self) -> list[RawRecord]:
        """The next tick; nothing at the end of the log."""
        return next(self._ticks, [])

    def stream(self) -> Iterator[RawRecord]:
        """Every record that is left, without waiting."""
        for tick in self._ticks:
            yield from tick

    def close(self) -> None:
        """Close the log."""
        self._files.close()

    def _read_ticks(self, lines: Iterable[str]) -> Iterator[list[RawRecord]]:
        wanted = None if self.config.all_gpus else self.config.gpu_ids
        tick: dict[str, RawRecord] = {}
        number = 0
        for line in lines:
            row = None
            with suppress(ValueError):
                row = self._parser.parse(line)
            if row is None:
                continue
            # A log does not say which board an instance is on.
            entity = row.id if row.kind == "GPU" else f"{row.kind} {row.id}"
            if entity in tick:
                yield list(tick.values())
                tick = {}
                number += 1
            if wanted is None or entity in wanted:
                at = number * self.config.poll_seconds
                tick[entity] = RawRecord(at, at, entity, row.fields, BackendKind.REPLAY.value, "")
        if tick:
            yield list(tick.values())
