"""The check of a node's meter against the parts that lie inside it."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from contextlib import closing

from kempnerpulse.core.config import Settings
from kempnerpulse.core.gpu_models import meters_host
from kempnerpulse.core.metrics.gpu import POSITION, POWER
from kempnerpulse.reports.wording import listed
from kempnerpulse.sources.gpu.device import schedulable
from kempnerpulse.sources.gpu.registry import find_gpus, load_vendors
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.meters.choice import count_gpus, outermost_meter
from kempnerpulse.sources.host.meters.power import Meter, Power
from kempnerpulse.sources.host.rapl import Rapl

from .check import Checks, Site, ok, skipped, warning

_NAME = "node.meter"
_WINDOW_SECONDS = 1.0


def check_node_meter(site: Site, settings: Settings, sys_root: str = "/sys") -> Checks:
    """Check that the node's meter answers, and reads no less than the parts inside it."""
    energy = settings.energy
    if not energy.node_meter:
        yield skipped(_NAME, "energy.node_meter is off, so the rest of the node is modelled.")
        return
    try:
        meter = outermost_meter(Roots(sys=sys_root, ipmi=energy.ipmi))
        if meter is None:
            yield skipped(_NAME, "There is no meter of the whole node, unless you set energy.ipmi.")
            return
        power, parts = _read_together(meter, settings, sys_root)
    except (OSError, ValueError) as error:
        remedy = "Run doctor as root. If the meter is broken, set energy.node_meter = false."
        yield warning(_NAME, f"The node's meter cannot be read: {error}.", remedy)
        return
    watts = power.modules if math.isnan(power.whole) else power.whole
    reads = f"{meter.name} reads {watts:,.0f} W"
    rest_watts = watts - sum(parts.values())
    if rest_watts < 0:
        yield warning(
            _NAME,
            f"{reads}, less than the parts inside it: {_listed(parts)}. It is not trusted.",
            "It may leave out the GPUs or a supply. Jobs get energy.node_base_watts instead.",
        )
        return
    message = f"{reads}: {_listed(parts | {'the rest': rest_watts})}."
    if math.isnan(power.gpu) and count_gpus(sys_root):
        message += " Only a job that holds all the GPUs gets its share of the rest from it."
    yield ok(_NAME, message)


def _read_together(
    meter: Meter, settings: Settings, sys_root: str
) -> tuple[Power, dict[str, float]]:
    """The meter's power, and that of each known part of the node at the same time."""
    meter.read()
    with closing(Rapl(sys_root)) as rapl:
        before, began = rapl.read(), time.monotonic()
        time.sleep(_WINDOW_SECONDS)
        after, seconds = rapl.read(), time.monotonic() - began
    power = meter.read()
    gpu_watts, includes_host = _gpus(settings)
    package = (after.node_package_joules - before.node_package_joules) / seconds
    dram = (after.node_dram_joules - before.node_dram_joules) / seconds
    choices = {"GPUs": (power.gpu, gpu_watts)}
    if not includes_host:
        choices = {"CPUs": (package, power.cpu), "memory": (dram, power.memory), **choices}
    known = {name: [watts for watts in two if watts > 0] for name, two in choices.items()}
    return power, {name: watts[0] for name, watts in known.items() if watts}


def _gpus(settings: Settings) -> tuple[float, bool]:
    """The power of the node's GPUs, and whether it includes that of the CPUs and memory."""
    with find_gpus(load_vendors()) as node:
        if node is None or node.driver_version is None:
            return math.nan, False
        devices = schedulable(node.devices)
        with closing(node.vendor.sources(devices, settings.gpu, None)[0].open()) as reader:
            rows = reader.read(slow=False, last=True)
    watts = [
        row.values[POSITION[POWER]] * device.board_share
        for row, device in zip(rows, devices, strict=False)
        if row
    ]
    return sum(one for one in watts if one > 0), any(meters_host(one.model) for one in devices)


def _listed(parts: Mapping[str, float]) -> str:
    return listed([f"{name} {watts:,.0f} W" for name, watts in parts.items()], len(parts))
