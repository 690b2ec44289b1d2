"""The streams and tables that every release knows, and so need no description in a file."""

from __future__ import annotations

from .gpu import FRESHNESS, PROCESS, SHARE, STORED_FIELDS, WINDOW
from .host import BUILT_IN_METRICS
from .model import Kind, Metric, Stream, Table

# A GPU field's unit tells its kind. The others are gauges.
_GPU_KINDS: dict[str, Kind] = {
    "J": "counter",
    "count": "counter",
    "MiB": "peak",
    "celsius": "peak",
    "flag": "state",
    "code": "state",
}


def _of_gpu(name: str, unit: str, kind: Kind | None = None) -> Metric:
    return Metric(name, unit, kind or _GPU_KINDS.get(unit, "gauge"), name, show=())


HOST_STREAM = Stream(1, "host", BUILT_IN_METRICS)
GPU_STREAM = Stream(
    2,
    "gpu",
    (
        *(_of_gpu(field.name, field.unit) for field in STORED_FIELDS),
        _of_gpu(WINDOW, "microseconds"),
        _of_gpu(FRESHNESS, "microseconds", "peak"),
        _of_gpu(PROCESS, "pid", "state"),
        _of_gpu(SHARE, "fraction", "state"),
    ),
)

# Every stream has these two time axes.
MONOTONIC = Metric("record_timestamp_monotonic_seconds", "seconds", "counter", "Time", show=())
WALLCLOCK = Metric("record_timestamp_wallclock_unix_seconds", "seconds", "counter", "Date", show=())

BUILT_IN = {m.name: m for m in (MONOTONIC, WALLCLOCK, *HOST_STREAM.metrics, *GPU_STREAM.metrics)}

_INTERVAL = {"start": float, "end": float}  # Monotonic seconds, like the samples.
STEPS = Table("steps", {"step": str, **_INTERVAL})
GAPS = Table("gaps", {"source": str, "cause": str, **_INTERVAL})
ANNOTATIONS = Table(
    "annotations",
    {
        "at": float,
        "phase": str,
        "request_id": str,
        "step": float,
        "iteration": float,
        "tokens": float,
        "steps": float,
    },
)
GPU_PROCESSES = Table(
    "processes",
    {
        "gpu": float,
        "pid": float,
        "executable": str,
        "step": str,
        "mpi_rank": float,
        "peak_mebibytes": float,
        **_INTERVAL,
    },
    key=("gpu", "pid", "start"),
)


def undescribed(name: str, unit: str = "") -> Metric:
    """The metric of a column that came without a description.

    One that is not built in is taken for a state, of which pruning loses nothing, and is not shown.
    """
    return BUILT_IN.get(name) or Metric(name, unit, "state", name, show=())
