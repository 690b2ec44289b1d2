"""The sections with a row for each node, and for each GPU."""

from __future__ import annotations

import math

from kempnerpulse.core import units
from kempnerpulse.core.gpu_models import short_model
from kempnerpulse.reports.model import GpuReport, NodeReport, Report
from kempnerpulse.views import phrases

from .model import Column, Section, brief_columns, known_columns, section_of
from .shorten import ranked_section, spread_section

GPUS_TITLE = "GPUs"

_MOST_BRIEF_NODES = 4
_MOST_BRIEF_GPUS = 8


def _whole_gib(size_bytes: float) -> str:
    """A board's size as it is sold, which also keeps the table within 80 columns."""
    return f"{math.ceil(size_bytes / 2**30):,} GiB"


_MEMORY_SIZE: Column[GpuReport] = Column(
    "Memory size", lambda gpu: gpu["memory_total_bytes"], _whole_gib, brief_header="of"
)
_TENSOR_FLOPS: Column[GpuReport] = Column(
    "Of peak tensor FLOP/s", lambda gpu: gpu["tensor_flops_fraction"], units.percent, detail=True
)


def nodes_section(report: Report, brief: bool) -> Section:
    """The nodes. An imported log has no figures of them, and one node's repeat the job's."""
    columns: list[Column[NodeReport]] = [
        Column("Node", lambda node: node["name"], left=True),
        Column("CPUs", lambda node: node["cpus"], units.quantity),
        Column("CPU time", lambda node: node["cpu_seconds"], units.duration),
        Column("CPU use", _cpu_use, units.percent),
        Column("Peak memory", lambda node: node["memory_peak_bytes"], units.size),
        Column("Cache", lambda node: node["memory_cache_bytes"], units.size),
        Column("Sampled", lambda node: node["coverage_fraction"], units.percent),
    ]
    nodes = [] if report["coverage"]["host_fraction"] is None else report["nodes"]
    if not brief:
        return ranked_section("Nodes", columns, nodes, _cpu_use, "with the least CPU use")
    columns = brief_columns(columns)
    if len(nodes) > _MOST_BRIEF_NODES:
        return spread_section("Nodes", columns, nodes, "node", [_cpu_use])
    return section_of("Nodes", columns, nodes if len(report["job"]["nodes"]) > 1 else [])


def gpus_section(report: Report, brief: bool) -> Section:
    """The GPUs."""
    gpus = report["gpus"]
    columns: list[Column[GpuReport]] = [
        Column("GPU", lambda gpu: phrases.gpu_label(report, gpu), left=True),
        Column("Model", lambda gpu: short_model(gpu["model"]) or None, left=True),
        Column("Busy", _busy, units.percent),
        Column("SM", _sm, units.percent),
        Column("Tensor", lambda gpu: gpu["tensor_fraction"], units.percent),
        *known_columns([_TENSOR_FLOPS], gpus),
        Column("DRAM", lambda gpu: gpu["dram_fraction"], units.percent),
        Column("Real Utilization", lambda gpu: gpu["real_utilization"], units.percent, detail=True),
        Column("Peak memory", _peak_memory, units.size, brief_header="Memory"),
        *known_columns([_MEMORY_SIZE], gpus),
        Column("Power", lambda gpu: gpu["power_watts"], units.power),
        Column("Energy", lambda gpu: gpu["energy_joules"], units.energy),
        Column("Health", _health, detail=True),
    ]
    if not brief:
        section = ranked_section(GPUS_TITLE, columns, gpus, _busy, "least busy")
    elif len(gpus) > _MOST_BRIEF_GPUS:
        section = spread_section(GPUS_TITLE, brief_columns(columns), gpus, "GPU", [_busy, _sm])
    else:
        section = section_of(GPUS_TITLE, brief_columns(columns), gpus)
    flops = phrases.tensor_flops(report)
    return section._replace(notes=[*section.notes, flops]) if flops else section


def _cpu_use(node: NodeReport) -> float | None:
    return node["cpu_efficiency"]


def _busy(gpu: GpuReport) -> float | None:
    return gpu["busy_fraction"]


def _sm(gpu: GpuReport) -> float | None:
    return gpu["sm_fraction"]


def _peak_memory(gpu: GpuReport) -> float | None:
    return gpu["memory_peak_bytes"]


def _health(gpu: GpuReport) -> str | None:
    status = gpu["health"]["status"]
    if phrases.health_needs_a_word(gpu["health"]):
        return f"{status}: {phrases.health(gpu['health'])}"
    return None if status == "unknown" else status
