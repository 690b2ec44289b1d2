"""The power of the whole node, from the outermost meter that it has."""

from __future__ import annotations

import glob
import os

from .collector import Collector, Roots
from .scope import JobScope


def open_collector(job: JobScope, roots: Roots) -> Collector | None:
    # Most nodes have no such meter, and their samplers load none of the code for one.
    likely = (
        roots.ipmi
        or os.path.isdir(f"{roots.sys}/cray/pm_counters")
        or glob.glob(f"{glob.escape(roots.sys)}/class/hwmon/*/power1_average_interval")
        or glob.glob(f"{glob.escape(roots.sys)}/class/hwmon/*/device/power1_average_interval")
    )
    if not (roots.node_meter and likely):
        return None
    from .meters.choice import NodeMeter

    return NodeMeter.found_at(roots)
