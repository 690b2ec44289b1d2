"""The reader of dcgm-exporter, which serves Prometheus text over HTTP."""

from __future__ import annotations

import time
from collections.abc import Iterable
from http.client import HTTPException
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.errors import ReaderError
from kempnerpulse.sources.gpu.terms import INSTANCE_LABEL, UUID_LABEL, BackendKind

_LONGEST_SCRAPE_BYTES = 16 << 20


class Series(NamedTuple):
    """One line of a scrape."""

    name: str
    labels: dict[str, str]
    value: float
    unix_seconds: float | None

    @property
    def entity(self) -> tuple[str, str | None]:
        """The board and the instance that it is of. With MIG, the UUID stays the board's."""
        return self.labels.get(UUID_LABEL) or self.labels["gpu"], self.labels.get(INSTANCE_LABEL)


def parse_series(line: str) -> Series | None:
    """A GPU's series; None for any other line. ValueError if it is unreadable."""
    if not line.lstrip().startswith("DCGM_FI_"):
        return None
    try:
        (family,) = text_string_to_metric_families(line)
        (sample,) = family.samples
    except (IndexError, ValueError) as error:
        raise ValueError("it is not a whole Prometheus sample") from error
    labels = {UUID_LABEL if name == "uuid" else name: text for name, text in sample.labels.items()}
    if not labels.get("gpu", "").isdecimal():
        return None
    stamp = None if sample.timestamp is None else float(sample.timestamp)
    return Series(sample.name, labels, float(sample.value), stamp)


class PrometheusReader(Backend):
    """Reads the GPUs that `gpu_ids` names by the exporter's id or by UUID, or else all of them."""

    def __init__(self) -> None:
        self._opener = build_opener(ProxyHandler({}))  # The exporter is on this node.
        self._seen: set[str] = set()

    @property
    def caps(self) -> BackendCaps:
        """The series that have been scraped so far."""
        return BackendCaps(BackendKind.PROMETHEUS, frozenset(self._seen))

    def open(self, config: ReaderConfig) -> None:
        """Take `config.source` as the exporter's URL. Nothing is asked of it yet."""
        if not config.source.startswith(("http://", "https://")):
            raise ReaderError(f"{config.source} is not an HTTP address")
        self.config = config

    def read(self) -> list[RawRecord]:
        """Scrape once, and give a record for each GPU or instance."""
        lines: Iterable[str] = self._scrape().split("\n")
        if self.config.gpu_ids is not None and not self.config.all_gpus:
            # The parser is slow, and most lines are of other jobs' GPUs.
            marks = [f'gpu="{i}"' if i.isdecimal() else f'"{i}"' for i in self.config.gpu_ids]
            lines = (line for line in lines if any(mark in line for mark in marks))
        entities: dict[tuple[str, str | None], dict[str, float | str]] = {}
        for line in lines:
            try:
                series = parse_series(line)
            except (ValueError, OverflowError):
                continue
            if series:
                entities.setdefault(series.entity, dict(series.labels))[series.name] = series.value
                self._seen.add(series.name)
        if not entities:
            raise ReaderError(f"{self.config.source} has no DCGM series for these GPUs")
        now, wallclock = time.monotonic(), time.time()
        return [
            RawRecord(now, wallclock, str(fields["gpu"]), fields, BackendKind.PROMETHEUS.value, "")
            for fields in entities.values()
        ]

    def close(self) -> None:
        """Each scrape has its own connection."""

    def _scrape(self) -> str:
        """The exporter's whole answer, or ReaderError if it is late, too long or cut off."""
        deadline = time.monotonic() + self.config.timeout
        body = bytearray()
        try:
            with self._opener.open(self.config.source, timeout=self.config.timeout) as response:
                while chunk := response.read1(1 << 16):
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
                    if len(body) > _LONGEST_SCRAPE_BYTES:
                        raise HTTPException("its answer is over 16 MiB")
                if response.length:
                    raise HTTPException("its answer was cut off")
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ReaderError(
                f"{self.config.source}: {cause}", "Check that dcgm-exporter runs."
            ) from None
        return body.decode(errors="replace")
