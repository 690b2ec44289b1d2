"""The default reader."""

from __future__ import annotations

from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.terms import BackendKind, ReaderError

from .nvml import NvmlProbes


class NvmlReader(Backend):
    """Reads the devices that `gpu_ids` names by index or UUID, or else every board."""

    def __init__(self) -> None:
        self._probes: NvmlProbes | None = None
        self._seen: set[str] = set()

    @property
    def caps(self) -> BackendCaps:
        return BackendCaps(BackendKind.NVML_DIRECT, frozenset(self._seen))

    def open(self, config: ReaderConfig) -> None:
        self.close()
        self.config = config
        self._probes = NvmlProbes(None if config.all_gpus else config.gpu_ids)

    def read(self) -> list[RawRecord]:
        if self._probes is None:
            raise ReaderError("The NVML reader is not open.", "Call open() first.")
        samples = self._probes.read()
        self._seen.update(*(sample.fields for sample in samples))
        source = BackendKind.NVML_DIRECT.value, self._probes.driver_version
        return [
            RawRecord(s.timestamp, s.wallclock, s.entity_id, s.fields, *source, s.error)
            for s in samples
        ]

    def close(self) -> None:
        probes, self._probes = self._probes, None
        if probes:
            probes.close()
