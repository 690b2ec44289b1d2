"""The reader of a live `dcgmi dmon`."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.errors import DcgmStreamError, HostEngineUnavailableError
from kempnerpulse.sources.gpu.terms import INSTANCE_LABEL, UUID_LABEL, WINDOW_KEY, BackendKind

from .dcgm_names import DCGM_IDS, DMON_NAMES
from .dmon_text import DmonParser, DmonRow
from .tools import dcgm_instances, dcgm_uuids

_DEVICE_IDS = [field_id for field_id in DCGM_IDS if field_id < 1000]  # The rest are profiling's.
# One field that a GPU cannot watch fails the whole command, so ask for less and less.
_ATTEMPTS = (
    DCGM_IDS,
    [*_DEVICE_IDS, *range(1001, 1013)],
    [*_DEVICE_IDS, *range(1001, 1011)],
    [*_DEVICE_IDS, *range(1001, 1006)],
    _DEVICE_IDS,
)
_PR_SET_PDEATHSIG = 1
_SHORTEST_TICK_SECONDS = 0.1
_READ_BYTES = 1 << 16


class _Entity(NamedTuple):
    """What the records of one of dmon's GPUs or instances are labelled with."""

    gpu_id: str
    labels: dict[str, str]


class DcgmiReader(Backend):
    """Reads the GPUs that `gpu_ids` names by DCGM's id or by UUID, or else all of them."""

    def __init__(self, dcgmi: str = "dcgmi") -> None:
        self._dcgmi = dcgmi
        self._process: subprocess.Popen[bytes] | None = None
        self._parser = DmonParser()
        self._entities: dict[tuple[str, str], _Entity] = {}  # By the kind and id of their rows.
        self._attempts = list(_ATTEMPTS)  # The sets of fields that have not been asked for yet.
        self._output_fd = -1
        self._partial_line = b""
        self._complaint = ""  # The last error that dmon printed.
        self._tick: dict[tuple[str, str], DmonRow] = {}
        self.refusal: str | None = None  # Why there are no profiling fields, if there are none.

    @property
    def caps(self) -> BackendCaps:
        """The fields in dmon's last header."""
        names = frozenset(DMON_NAMES[name] for name in self._parser.columns if name in DMON_NAMES)
        return BackendCaps(BackendKind.DCGMI, names)

    def open(self, config: ReaderConfig) -> None:
        """Ask the host engine for its GPUs, and start dmon."""
        self.config = config
        uuids = dcgm_uuids(self._dcgmi)
        if not uuids:
            raise HostEngineUnavailableError(
                f"{self._dcgmi} finds no host engine or no GPU", "Start nvidia-dcgm on the node."
            )
        if config.gpu_ids is not None and not config.all_gpus:
            wanted = set(config.gpu_ids)
            uuids = {gpu_id: uuid for gpu_id, uuid in uuids.items() if {gpu_id, uuid} & wanted}
        self._entities = self._find_entities(uuids)
        self._attempts = list(_ATTEMPTS)
        self._start()

    def read(self) -> list[RawRecord]:
        """The newest whole tick, waiting for one if need be."""
        patience_seconds = self.config.timeout + self.config.poll_seconds
        deadline = time.monotonic() + patience_seconds
        while not (records := self.poll(max(0.0, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise DcgmStreamError(f"dcgmi dmon printed nothing for {patience_seconds:g} s")
        return records

    def poll(self, seconds: float) -> list[RawRecord]:
        """The newest whole tick, or nothing if there is none within `seconds`."""
        newest: list[RawRecord] = []
        while self._process and select.select([self._output_fd], [], [], seconds)[0]:
            data = os.read(self._output_fd, _READ_BYTES)
            if not data:
                self._restart()
                break
            *lines, self._partial_line = (self._partial_line + data).split(b"\n")
            for line in lines:
                newest = self._take(line.decode(errors="replace")) or newest
            seconds = 0  # From here on, take only what has already come.
        return newest

    def close(self) -> None:
        """End dmon."""
        process, self._process = self._process, None
        if process:
            with process:
                process.send_signal(signal.SIGINT)  # Only then does dmon remove its groups.
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=self.config.poll_seconds + self.config.timeout)
                process.kill()

    @property
    def _tick_seconds(self) -> float:
        return max(self.config.poll_seconds, _SHORTEST_TICK_SECONDS)

    def _find_entities(self, uuids: dict[str, str]) -> dict[tuple[str, str], _Entity]:
        """These boards, or instead their instances: DCGM's groups are too small for both."""
        instances = {
            ("GPU-I", entity_id): _Entity(
                gpu_id, {UUID_LABEL: uuids[gpu_id], INSTANCE_LABEL: gpu_instance}
            )
            for entity_id, (gpu_id, gpu_instance) in dcgm_instances(self._dcgmi).items()
            if gpu_id in uuids
        }
        divided = {instance.gpu_id for instance in instances.values()}
        boards = {
            ("GPU", gpu_id): _Entity(gpu_id, {UUID_LABEL: uuid})
            for gpu_id, uuid in uuids.items()
            if gpu_id not in divided
        }
        return boards | instances

    def _start(self) -> None:
        """Start dmon with the next set of fields."""
        fields = ",".join(map(str, self._attempts.pop(0)))
        entities = ",".join(
            f"{'gpu' if kind == 'GPU' else 'i'}:{entity_id}" for kind, entity_id in self._entities
        )
        delay_ms = str(round(self._tick_seconds * 1000))
        libc = ctypes.CDLL(None)

        def interruptible() -> None:
            libc.signal(signal.SIGINT, None)  # A shell's `&` leaves it ignored.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGINT)

        self._process = subprocess.Popen(
            [self._dcgmi, "dmon", "-d", delay_ms, "-e", fields, "-i", entities],
            env={k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=interruptible,
        )
        assert self._process.stdout
        self._output_fd = self._process.stdout.fileno()
        self._partial_line = b""
        self._complaint = ""
        self._tick = {}

    def _restart(self) -> None:
        """After dmon has ended, start it with fewer fields if it refused some, and else raise."""
        self.close()
        complaint = self._complaint or self._partial_line.decode(errors="replace") or "it ended"
        if "Error setting watches" not in complaint or not self._attempts:
            raise DcgmStreamError(f"dcgmi dmon: {complaint}", "See `dcgmi health` on the node.")
        if len(self._attempts) == 1:
            self.refusal = f"no profiling fields: {complaint}"
        self._start()

    def _take(self, line: str) -> list[RawRecord]:
        """Add a line, and return the tick if that completes it."""
        try:
            row = self._parser.parse(line)
        except ValueError:
            return []
        if row is None or (row.kind, row.id) not in self._entities:
            if "Error" in line:
                self._complaint = line.strip()
            return []
        finished = self._flush() if (row.kind, row.id) in self._tick else []
        self._tick[row.kind, row.id] = row
        return self._flush() if len(self._tick) == len(self._entities) else finished

    def _flush(self) -> list[RawRecord]:
        """The records of the tick so far, after which a new one begins."""
        now, wallclock = time.monotonic(), time.time()
        window = {WINDOW_KEY: round(self._tick_seconds * 1e6)}
        records = []
        for key, row in self._tick.items():
            gpu_id, labels = self._entities[key]
            fields = {**row.fields, **labels, **window}
            records.append(RawRecord(now, wallclock, gpu_id, fields, BackendKind.DCGMI.value, ""))
        self._tick = {}
        return records
