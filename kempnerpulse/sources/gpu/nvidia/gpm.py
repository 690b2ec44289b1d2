"""GPU performance monitoring: SM, tensor and DRAM activity on Hopper and newer."""

from __future__ import annotations

import ctypes
import math
import struct
import time
from typing import Any

from kempnerpulse.sources.gpu.device import ask
from kempnerpulse.sources.gpu.terms import WINDOW_KEY

_MIB = 2**20
METRICS = {  # GPM id: the raw field, and the factor to its unit.
    1: ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0.01),
    2: ("DCGM_FI_PROF_SM_ACTIVE", 0.01),
    3: ("DCGM_FI_PROF_SM_OCCUPANCY", 0.01),
    5: ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 0.01),
    6: ("DCGM_FI_PROF_PIPE_TENSOR_DFMA_ACTIVE", 0.01),
    7: ("DCGM_FI_PROF_PIPE_TENSOR_HMMA_ACTIVE", 0.01),
    8: ("NVML_GPM_DMMA_TENSOR_ACTIVE", 0.01),
    9: ("DCGM_FI_PROF_PIPE_TENSOR_IMMA_ACTIVE", 0.01),
    10: ("DCGM_FI_PROF_DRAM_ACTIVE", 0.01),
    11: ("DCGM_FI_PROF_PIPE_FP64_ACTIVE", 0.01),
    12: ("DCGM_FI_PROF_PIPE_FP32_ACTIVE", 0.01),
    13: ("DCGM_FI_PROF_PIPE_FP16_ACTIVE", 0.01),
    20: ("DCGM_FI_PROF_PCIE_TX_BYTES", _MIB),
    21: ("DCGM_FI_PROF_PCIE_RX_BYTES", _MIB),
    60: ("DCGM_FI_PROF_NVLINK_RX_BYTES", _MIB),
    61: ("DCGM_FI_PROF_NVLINK_TX_BYTES", _MIB),
}
_SHORTEST_WINDOW_SECONDS = 0.105  # The driver wants more than 100 ms between samples.


class Gpm:
    """Two sample buffers, swapped each tick, so that the values cover the whole gap."""

    def __init__(self, nvml: Any, board: Any, gpu_instance: int | None) -> None:
        self._nvml, self._board, self._gpu_instance = nvml, board, gpu_instance
        self._older, self._newer = nvml.nvmlGpmSampleAlloc(), nvml.nvmlGpmSampleAlloc()
        self._older_at = -math.inf
        self._request = nvml.c_nvmlGpmMetricsGet_t()
        self._set_older = nvml.c_nvmlGpmMetricsGet_t.sample1.__set__
        self._set_newer = nvml.c_nvmlGpmMetricsGet_t.sample2.__set__
        self._request.version = nvml.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = len(METRICS)
        self._metrics = self._request.metrics
        for slot, metric in enumerate(METRICS):
            self._metrics[slot].metricId = metric
        # pynvml's attribute hooks cost more than the rest of a tick, so unpack all at once.
        padding = ctypes.sizeof(nvml.c_nvmlGpmMetric_t) - struct.calcsize("IId")
        self._layout = struct.Struct(f"4xId{padding}x" * len(METRICS))

    @classmethod
    def where_supported(cls, nvml: Any, board: Any, gpu_instance: int | None) -> Gpm | None:
        support = ask(nvml, nvml.nvmlGpmQueryDeviceSupport, board)
        if not support or not support.isSupportedDevice:
            return None
        gpm: Gpm | None = ask(nvml, cls, nvml, board, gpu_instance)
        return gpm

    def read(self, fields: dict[str, Any]) -> None:
        now = time.monotonic()
        window_seconds = now - self._older_at
        if window_seconds < _SHORTEST_WINDOW_SECONDS:
            return
        if self._gpu_instance is None:
            self._nvml.nvmlGpmSampleGet(self._board, self._newer)
        else:
            self._nvml.nvmlGpmMigSampleGet(self._board, self._gpu_instance, self._newer)
        self._set_older(self._request, self._older)
        self._set_newer(self._request, self._newer)
        self._older, self._newer, self._older_at = self._newer, self._older, now
        if window_seconds == math.inf:
            return
        self._nvml.nvmlGpmMetricsGet(self._request)
        cells = iter(self._layout.unpack_from(self._metrics))
        for (name, factor), failed, value in zip(METRICS.values(), cells, cells):  # noqa: B905
            if not failed and value == value:
                fields[name] = value * factor
        fields[WINDOW_KEY] = round(window_seconds * 1000) * 1000

    def close(self) -> None:
        for sample in (self._older, self._newer):
            ask(self._nvml, self._nvml.nvmlGpmSampleFree, sample)
