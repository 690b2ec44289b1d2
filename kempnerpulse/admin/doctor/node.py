"""Checks of a compute node's spool, cgroups, energy counters and calibration."""

from __future__ import annotations

import glob
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from kempnerpulse.admin.install import systemd
from kempnerpulse.core.config import Settings
from kempnerpulse.core.units import count
from kempnerpulse.sampler.own_cgroups import SAMPLERS
from kempnerpulse.sampler.spool import SpooledRun, spool_is_full
from kempnerpulse.sampler.tuning import UNUSABLE, read_table
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.meters.choice import outermost_meter
from kempnerpulse.sources.host.rapl import Rapl
from kempnerpulse.sources.host.topology import Topology

from .check import Checks, Site, failed, ok, only_root_can_change, skipped, warning

_STUCK_SECONDS = 300  # The sealer waits up to 240 s for the controller.


def log_lines(spool: str) -> list[str]:
    """The lines of a spool's log, oldest first, the rotated ones included."""
    lines = []
    for name in ("kpulse.log.1", "kpulse.log"):
        with suppress(FileNotFoundError):
            lines += Path(spool, name).read_text(errors="replace").splitlines()
    return lines


def spool(site: Site, settings: Settings) -> Checks:
    """Check that the spool is root's, has room, and holds no run that should have left it."""
    path = settings.spool
    yield from only_root_can_change("spool.trust", path)
    units = systemd.shipped_units(["kpulse-recover"])
    if systemd.is_running() and not all(systemd.is_enabled(unit.name) for unit in units):
        message = "What a reboot or an absent store leaves here waits for this node's next job."
        yield warning("spool.units", message, "Run kpulse setup with --system.")
    if not os.path.exists(path):
        yield skipped("spool", f"There is no {path}: no hook has run here yet.")
        return
    if os.geteuid() != 0:
        yield skipped("spool", f"Only root can look into {path}.")
        return
    if spool_is_full(path, settings.spool_most_mebibytes):
        yield failed(
            "spool.full",
            f"{path} or its disk is full, so jobs are not sampled.",
            "Run kpulse recover, make room, or raise spool_most_mebibytes.",
        )
    runs = SpooledRun.having(path, ".start") + SpooledRun.ended(path)
    if stuck := sorted({run.key for run in runs if _is_stuck(run)}):
        cause = next((line for line in reversed(log_lines(path)) if "spool" in line), "")
        yield failed(
            "spool",
            f"{count(len(stuck), 'run')} stuck in {path}, such as {stuck[0]}. {cause}".strip(),
            "Mend the store or the configuration, and run kpulse recover.",
        )
    else:
        yield ok("spool", f"Nothing is stuck in {path}.")


def _is_stuck(run: SpooledRun) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - os.stat(run.end).st_mtime > _STUCK_SECONDS
    return run.rebooted()


def cgroups(site: Site, settings: Settings, root: str = "/sys/fs/cgroup") -> Checks:
    """Check that jobs' cgroups have the counters, and that samplers can enter their own."""
    unified = Path(root, "cgroup.controllers")
    if unified.exists():
        version = 2
        absent = {"cpu", "cpuset", "memory"} - set(unified.read_text().split())
    else:
        version = 1
        absent = {name for name in ("cpuacct", "cpuset", "memory") if not Path(root, name).is_dir()}
    gather = site.slurm.value("JobAcctGatherType") if site.slurm else "cgroup"
    if absent:
        yield warning(
            "cgroups",
            f"{root} lacks {', '.join(sorted(absent))}, whose figures are not sampled.",
            "Enable these controllers in the kernel's command line, and mount them.",
        )
    elif version == 1 and "cgroup" not in gather:
        message = "Under cgroup v1 Slurm keeps no CPU counter, so CPU time waits for a sync."
        yield warning("cgroups", message, "Set JobAcctGatherType=jobacct_gather/cgroup.")
    else:
        yield ok("cgroups", f"cgroup v{version}, with CPU and memory counters.")
    if os.geteuid() != 0:
        return
    links = glob.glob(f"{glob.escape(settings.spool)}/cgroups/{SAMPLERS.name}.*")
    refusals = [line for line in log_lines(settings.spool) if "cannot enter the cgroup" in line]
    if any(map(os.path.exists, links)):
        yield ok("cgroups.own", f"Samplers run in their own cgroup, {SAMPLERS.name}.")
    elif refusals:
        yield warning(
            "cgroups.own",
            f"Samplers stay in slurmd's cgroup, and use its memory. {refusals[-1]}",
            f"Let root make directories in {root}, or allow for them in MemSpecLimit.",
        )
    else:
        yield skipped("cgroups.own", "No sampler has made kpulse's cgroup here since the boot.")


def rapl(site: Site, settings: Settings, sys_root: str = "/sys") -> Checks:
    """Check whether RAPL measures the energy of the CPUs and the memory."""
    reading = Rapl(sys_root).read()
    if not math.isnan(reading.node_package_joules):
        memory = "is modelled" if math.isnan(reading.node_dram_joules) else "too"
        yield ok("rapl", f"RAPL measures the CPUs' energy; the memory's {memory}.")
    elif settings.energy.node_meter and settings.energy.ipmi:
        yield skipped("rapl", "There is none that can be read, so the node's meter stands in.")
    elif settings.energy.node_meter and (meter := outermost_meter(Roots(sys=sys_root))):
        yield skipped("rapl", f"There is none that can be read, so {meter.name} stands in.")
    elif os.geteuid() != 0:
        yield skipped("rapl", "Only root can read RAPL.")
    else:
        yield warning(
            "rapl",
            "There is no RAPL, so the energy of CPUs and memory is modelled.",
            "On bare metal, modprobe intel_rapl_msr. Otherwise set energy.watts_per_core.",
        )


def calibration(site: Site, settings: Settings) -> Checks:
    """Check whether a published calibration fits this node."""
    store = settings.store_path
    remedy = "Run kpulse calibrate here, while the node is idle."
    if not glob.glob(f"{glob.escape(store)}/calibration/*/current"):
        yield skipped("calibration", "None is published, so samplers use the built-in settings.")
        return
    try:
        table = read_table(store, Topology.read(), settings.user)
    except FileNotFoundError:
        message = "None fits this node: its hardware, kernel or GPU driver is not one calibrated."
        yield warning("calibration", message, remedy)
    except UNUSABLE as error:
        yield warning("calibration", f"Samplers ignore this node's: {error}.", remedy)
    else:
        idle = "without" if table.idle.cpu_watts is None else "with"
        yield ok("calibration", f"{count(len(table.rows), 'allocation')}, {idle} idle power.")
