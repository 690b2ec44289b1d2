"""A live `dcgmi dmon`."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import subprocess
import time
from contextlib import suppress

from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.errors import DcgmStreamError, HostEngineUnavailableError
from kempnerpulse.sources.gpu.terms import INSTANCE_LABEL, UUID_LABEL, WINDOW_KEY, BackendKind

from .dcgm_names import DCGM_IDS, DMON_NAMES
from .dmon_text import DmonParser, DmonRow
from .tools import dcgm_instances, dcgm_uuids

_DEVICE_IDS = [id_ for id_ in DCGM_IDS if id_ < 1000]
# One field that a GPU cannot watch fails the whole command, so ask for less and less.
_ATTEMPTS = (
    DCGM_IDS,
    [*_DEVICE_IDS, *range(1001, 1013)],
    [*_DEVICE_IDS, *range(1001, 1011)],
    [*_DEVICE_IDS, *range(1001, 1006)],
    _DEVICE_IDS,
)
_PR_SET_PDEATHSIG = 1


class DcgmiReader(Backend):
    """Reads the GPUs that `gpu_ids` names by DCGM's id or by UUID, or else all of them."""

    def __init__(self, dcgmi: str = "dcgmi") -> None:
        self._dcgmi = dcgmi
        self._process: subprocess.Popen[bytes] | None = None
        self._parser = DmonParser()
        self._partial = b""
        self.refusal: str | None = None  # Why there are no profiling fields, if there are none.

    @property
    def caps(self) -> BackendCaps:
        names = frozenset(DMON_NAMES[name] for name in self._parser.columns if name in DMON_NAMES)
        return BackendCaps(BackendKind.DCGMI, names)

    def open(self, config: ReaderConfig) -> None:
        self.config = config
        uuids = dcgm_uuids(self._dcgmi)
        if not uuids:
            raise HostEngineUnavailableError(
                f"{self._dcgmi} finds no host engine or no GPU", "Start nvidia-dcgm on the node."
            )
        if config.gpu_ids is not None and not config.all_gpus:
            uuids = {i: uuid for i, uuid in uuids.items() if {i, uuid} & set(config.gpu_ids)}
        instances = {e: i for e, i in dcgm_instances(self._dcgmi).items() if i.gpu_id in uuids}
        sliced = {instance.gpu_id for instance in instances.values()}
        # A group holds 64 entities: 56 instances fit only without their boards.
        self._entities = {("GPU", i): (i, {UUID_LABEL: uuids[i]}) for i in uuids if i not in sliced}
        for entity, (gpu_id, gpu_instance) in instances.items():
            labels = {UUID_LABEL: uuids[gpu_id], INSTANCE_LABEL: gpu_instance}
            self._entities["GPU-I", entity] = gpu_id, labels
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
        """Like `read`, but gives nothing after `seconds`."""
        newest: list[RawRecord] = []
        while self._process and select.select([self._output], [], [], 0 if newest else seconds)[0]:
            data = os.read(self._output, 1 << 16)
            if not data:
                self._restart()
                break
            *lines, self._partial = (self._partial + data[-(1 << 20) :]).split(b"\n")
            for line in lines:
                newest = self._take(line.decode(errors="replace")) or newest
            seconds = 0
        return newest

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.send_signal(signal.SIGINT)  # Only then does dmon remove its groups.
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=self.config.poll_seconds + self.config.timeout)
                process.kill()

    def _start(self) -> None:
        fields = ",".join(map(str, self._attempts.pop(0)))
        entities = ",".join(
            f"{'gpu' if kind == 'GPU' else 'i'}:{id_}" for kind, id_ in self._entities
        )
        delay_ms = str(round(max(self.config.poll_seconds, 0.1) * 1000))
        libc = ctypes.CDLL(None)

        def interruptible() -> None:
            libc.signal(signal.SIGINT, None)  # A shell's `&` leaves it ignored.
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
        self._output = self._process.stdout.fileno()
        self._partial, self._complaint = b"", ""
        self._tick: dict[tuple[str, str], DmonRow] = {}

    def _restart(self) -> None:
        self.close()
        complaint = self._complaint or self._partial.decode(errors="replace") or "it ended"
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
            self._complaint = line.strip() if "Error" in line else self._complaint
            return []
        finished = self._flush() if (row.kind, row.id) in self._tick else []
        self._tick[row.kind, row.id] = row
        return self._flush() if len(self._tick) == len(self._entities) else finished

    def _flush(self) -> list[RawRecord]:
        now, wallclock = time.monotonic(), time.time()
        window = {WINDOW_KEY: round(max(self.config.poll_seconds, 0.1) * 1e6)}
        records = []
        for key, row in self._tick.items():
            gpu_id, labels = self._entities[key]
            fields = {**row.fields, **labels, **window}
            records.append(RawRecord(now, wallclock, gpu_id, fields, BackendKind.DCGMI.value, ""))
        self._tick = {}
        return records
