"""GPU performance monitoring (GPM): SM, tensor and DRAM activity on Hopper and newer."""

from __future__ import annotations

import ctypes
import math
import struct
import time
from collections.abc import Sequence

from kempnerpulse.core.metrics import gpu as fields

from .driver import LASTING_ERRORS, Handle, Nvml, ask
from .readings import NVLINK_RX, NVLINK_TX, READ_POSITION

_PERCENT = 0.01
_MIB = 2**20
_METRICS = {  # By GPM's id: the field, and the factor to its unit.
    1: (fields.ENGINE, _PERCENT),
    2: (fields.SM, _PERCENT),
    3: (fields.OCCUPANCY, _PERCENT),
    5: (fields.TENSOR, _PERCENT),
    6: (fields.TENSOR_DFMA, _PERCENT),
    7: (fields.TENSOR_HMMA, _PERCENT),
    8: (fields.TENSOR_DMMA, _PERCENT),
    9: (fields.TENSOR_IMMA, _PERCENT),
    10: (fields.DRAM, _PERCENT),
    11: (fields.FP64, _PERCENT),
    12: (fields.FP32, _PERCENT),
    13: (fields.FP16, _PERCENT),
    20: (fields.PCIE_TX, _MIB),
    21: (fields.PCIE_RX, _MIB),
    60: (NVLINK_RX, _MIB),
    61: (NVLINK_TX, _MIB),
}
_REFUSALS = (2, *LASTING_ERRORS)  # A driver calls an id that it does not know an invalid argument.
_SHORTEST_WINDOW_SECONDS = 0.105  # The driver wants more than 100 ms between samples.


class Gpm:
    """One device's GPM. It swaps two sample buffers, so that the values cover the whole gap."""

    def __init__(self, nvml: Nvml, board: Handle, gpu_instance: int | None) -> None:
        self._nvml = nvml
        self._board = board
        self._gpu_instance = gpu_instance
        self._older = nvml.nvmlGpmSampleAlloc()
        self._newer = nvml.nvmlGpmSampleAlloc()
        self._older_at = -math.inf
        self._request = nvml.c_nvmlGpmMetricsGet_t()
        self._request.version = nvml.NVML_GPM_METRICS_GET_VERSION
        self._metrics = self._request.metrics
        # pynvml runs Python code for each attribute of a structure, which would cost more than the
        # rest of a tick. So the samples are set without it, and the answers unpacked all at once.
        self._set_older = nvml.c_nvmlGpmMetricsGet_t.sample1.__set__
        self._set_newer = nvml.c_nvmlGpmMetricsGet_t.sample2.__set__
        self._has_answered = False
        self._ask_for(list(_METRICS))

    @classmethod
    def where_supported(cls, nvml: Nvml, board: Handle, gpu_instance: int | None) -> Gpm | None:
        """The GPM of a board or of one of its instances, or None if it has none."""
        support = ask(nvml, nvml.nvmlGpmQueryDeviceSupport, board)
        if not support or not support.isSupportedDevice:
            return None
        gpm: Gpm | None = ask(nvml, cls, nvml, board, gpu_instance)
        return gpm

    def read(self, values: list[float]) -> int:
        """Put the means since the last call into `values`, and return their window in µs.

        The first call gives nothing and returns 0, as does one that comes too soon.
        """
        now = time.monotonic()
        window_seconds = now - self._older_at
        if window_seconds < _SHORTEST_WINDOW_SECONDS:
            return 0
        if self._gpu_instance is None:
            self._nvml.nvmlGpmSampleGet(self._board, self._newer)
        else:
            self._nvml.nvmlGpmMigSampleGet(self._board, self._gpu_instance, self._newer)
        self._set_older(self._request, self._older)
        self._set_newer(self._request, self._newer)
        self._older, self._newer = self._newer, self._older
        self._older_at = now
        if window_seconds == math.inf:
            return 0
        try:
            self._nvml.nvmlGpmMetricsGet(self._request)
        except self._nvml.NVMLError as error:
            if self._has_answered or error.value not in _REFUSALS:
                raise
            self._leave_out_refused_metrics()
            self._nvml.nvmlGpmMetricsGet(self._request)
        self._has_answered = True
        answers = self._statuses_and_values.unpack_from(self._metrics)
        statuses, means = answers[::2], answers[1::2]
        for (position, factor), failed, mean in zip(self._places, statuses, means, strict=True):
            if not failed:
                values[position] = mean * factor
        return round(window_seconds * 1000) * 1000

    def close(self) -> None:
        """Free the sample buffers."""
        for sample in (self._older, self._newer):
            ask(self._nvml, self._nvml.nvmlGpmSampleFree, sample)

    def _ask_for(self, metric_ids: Sequence[int]) -> None:
        """Make these the metrics of the request."""
        self._request.numMetrics = len(metric_ids)
        for slot, metric_id in enumerate(metric_ids):
            self._metrics[slot].metricId = metric_id
        wanted = (_METRICS[metric_id] for metric_id in metric_ids)
        self._places = [(READ_POSITION[field], factor) for field, factor in wanted]
        padding = ctypes.sizeof(self._nvml.c_nvmlGpmMetric_t) - struct.calcsize("IId")
        self._statuses_and_values = struct.Struct(f"4xId{padding}x" * len(metric_ids))

    def _leave_out_refused_metrics(self) -> None:
        """Try each metric alone, since a driver may refuse a whole request for one of them.

        If it refuses them all, the metrics are not the cause, and the request stays as it was.
        """
        accepted = []
        for metric_id in _METRICS:
            self._ask_for([metric_id])
            try:
                self._nvml.nvmlGpmMetricsGet(self._request)
            except self._nvml.NVMLError as error:
                if error.value in _REFUSALS:
                    continue
            accepted.append(metric_id)
        self._ask_for(accepted or list(_METRICS))
