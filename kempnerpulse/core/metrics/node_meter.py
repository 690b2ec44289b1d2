"""What a meter of the whole node gives. summary/node_meter.py has the formula for a job's share."""

from .model import Metric


def _watts(name: str, label: str) -> Metric:
    return Metric(f"node_{name}_watts", "watts", "gauge", label, "node", (), True)


# A node has one of these two. Grace's modules lack the node's fans, network and supplies.
WHOLE_WATTS = _watts("meter", "Power of the whole node")
MODULES_WATTS = _watts("modules", "Power of the node's modules")

# The parts of either that the same meter tells apart. They never overlap.
CPU_WATTS = _watts("cpu", "Power of the node's CPUs")
MEMORY_WATTS = _watts("memory", "Power of the node's memory")
GPU_WATTS = _watts("gpu", "Power of the node's GPUs")

GPU_COUNT = Metric("node_gpu_count", "count", "state", "GPUs in the node", "node", (), True)

METRICS = WHOLE_WATTS, MODULES_WATTS, CPU_WATTS, MEMORY_WATTS, GPU_WATTS, GPU_COUNT
