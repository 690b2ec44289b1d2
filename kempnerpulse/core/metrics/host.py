"""The host's built-in metrics, which every journal has a column for.

Bills are made from these, so each has a formula of its own in summary/node.py, and none is shown
in the general way. Any other host metric is declared in its collector's file.
"""

from .model import Metric

CPU_SECONDS = Metric("cpu_seconds", "seconds", "counter", "CPU time", show=())

MEMORY = Metric("memory_bytes", "bytes", "peak", "Anonymous and shared memory", show=())
CACHE = Metric("cache_bytes", "bytes", "peak", "Page cache", show=())
KERNEL_PEAK = Metric("kernel_peak_bytes", "bytes", "peak", "Peak memory, with cache", show=())
OOM_KILLS = Metric("oom_kills", "count", "counter", "Kills for lack of memory", show=())

PACKAGE_JOULES = Metric("node_package_joules", "joules", "counter", "CPU energy", "node", (), True)
DRAM_JOULES = Metric("node_dram_joules", "joules", "counter", "Memory energy", "node", (), True)
NODE_CPU_SECONDS = Metric("node_cpu_seconds", "seconds", "counter", "CPU time", "node", (), True)

MEMORY_METRICS = MEMORY, CACHE, KERNEL_PEAK, OOM_KILLS
RAPL_METRICS = PACKAGE_JOULES, DRAM_JOULES, NODE_CPU_SECONDS
BUILT_IN_METRICS = CPU_SECONDS, *MEMORY_METRICS, *RAPL_METRICS
