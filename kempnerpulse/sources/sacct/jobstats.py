"""Jobstats' summary of a job, which sites keep in AdminComment: `JS1:`, and then packed JSON."""

from __future__ import annotations

import base64
import gzip
import json
import zlib
from typing import NamedTuple, NotRequired, TypedDict

PREFIX = "JS1:"
NO_DATA = f"{PREFIX}None"
TOO_SHORT = f"{PREFIX}Short"
_MOST_JSON_BYTES = 1 << 22  # Ten thousand nodes need less.


class NodeUse(TypedDict):
    """One node's part. Its GPUs go by their numbers."""

    cpus: int
    total_time: float  # The CPU-seconds that it used.
    total_memory: int
    used_memory: int
    gpu_total_memory: NotRequired[dict[str, int]]
    gpu_used_memory: NotRequired[dict[str, int]]
    gpu_utilization: NotRequired[dict[str, float]]  # Means, from 0 to 100.


class JobUse(TypedDict):
    """The whole summary."""

    gpus: int
    nodes: dict[str, NodeUse]
    total_time: int  # The elapsed seconds.


class GpuUse(NamedTuple):
    """What a summary says of a job's GPUs together."""

    seconds: float
    gpus: int  # How many have a figure.
    busy_fraction: float
    memory_peak_bytes: int | None


def packed(use: JobUse) -> str:
    """The value for AdminComment."""
    text = json.dumps(use, separators=(",", ":"))
    return PREFIX + base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def gpu_use_in(comment: str) -> GpuUse | None:
    """The GPU figures in an AdminComment. None for other text, or a damaged value."""
    if not comment.startswith(PREFIX):
        return None
    try:
        data = base64.b64decode(comment.removeprefix(PREFIX))
        use: JobUse = json.loads(zlib.decompressobj(wbits=31).decompress(data, _MOST_JSON_BYTES))
        nodes = use["nodes"].values()
        percents = [float(p) for node in nodes for p in node.get("gpu_utilization", {}).values()]
        peaks = [int(size) for node in nodes for size in node.get("gpu_used_memory", {}).values()]
        seconds = float(use["total_time"])
    except (
        ValueError,
        zlib.error,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ):
        return None
    if not percents or not all(0 <= percent <= 100 for percent in percents):
        return None
    knows_memory = len(peaks) == len(percents) and 0 < sum(peaks) < 2**60
    busy_fraction = sum(percents) / len(percents) / 100
    return GpuUse(seconds, len(percents), busy_fraction, sum(peaks) if knows_memory else None)
