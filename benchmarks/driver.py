"""What a real driver costs, call by call and in the sampler, on the first GPU."""

from kempnerpulse.admin.calibration.costs import measure
from kempnerpulse.sources.gpu.registry import find_gpus, load_vendors

from .sampler import BARE, Node


def main():
    with find_gpus(load_vendors()) as gpus:
        if gpus is None:
            print("Skipped: no NVIDIA GPU.")
            return
        devices = gpus.devices[:1]
        probes = measure(gpus._replace(devices=devices), ticks=60)
    print(f"{devices[0].model}, driver {probes['gpu_driver']}; medians in ms")
    for one in probes["collectors"]:
        wall, cpu = 1000 * one["wall_seconds"], 1000 * one["cpu_seconds"]
        when = "slow" if one["slow"] else "each tick"
        print(f"{one['name']:44} wall {wall:6.2f}  CPU {cpu:6.2f}  {when}")
    with Node({"CUDA_VISIBLE_DEVICES": devices[0].uuid}) as node:
        node.sampler("Sampler, 1 GPU", 1)
        node.peer("Bare loop", BARE)
        for name, (ms, mib) in node.costs().items():
            print(f"{name:15} {ms:.1f} ms per tick, {mib:.1f} MiB")
