"""Whether kpulse works on this machine, and why a job has no profile."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from kempnerpulse.admin.install.slurmconf import SlurmConf
from kempnerpulse.core.config import Settings, find_file, load_settings
from kempnerpulse.core.job import check_job_id
from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.sources.slurm.client import run_slurm
from kempnerpulse.sources.slurm.controller import NodeState, connect

from . import gpus, installation, job, node, slurm, store
from .check import Check, Checks, Site, failed, skipped
from .isolation import Outcome, run_apart

_MOUNT = "Check that its file system is mounted and that the server answers."
_DRIVER = "Check the driver with nvidia-smi and dmesg; a hung one needs a reboot."
_CONTROLLER = "Check `scontrol ping`, munge, and that Slurm's commands are on PATH."

# Each group of checks, and what to do if it hangs or breaks.
Groups = Mapping[str, tuple[Callable[[Site, Settings], Checks], str]]
_EVERYWHERE: Groups = {
    "configuration": (installation.configuration, _MOUNT),
    "installation": (installation.python, _MOUNT),
    "slurm": (slurm.settings, _CONTROLLER),
    "hooks": (slurm.installed_hooks, _MOUNT),
    "plugin": (slurm.plugin, _MOUNT),
    "store": (store.store, _MOUNT),
}
_ON_NODES: Groups = {
    "spool": (node.spool, _MOUNT),
    "cgroups": (node.cgroups, "Check that /sys/fs/cgroup is mounted."),
    "rapl": (node.rapl, "Check /sys/class/powercap."),
    "calibration": (node.calibration, _MOUNT),
    "gpu": (gpus.nvml, _DRIVER),
    "dcgm": (gpus.dcgm, "Restart nvidia-dcgm and dcgm-exporter."),
}


def examine(config: str | None, store: str | None, patience_seconds: float) -> list[Check]:
    site, checks = _survey(config, store, patience_seconds)
    groups = {**_EVERYWHERE, **(_ON_NODES if site.node else {})}
    if not site.settings:
        needing = {"configuration", "store", "spool", "calibration", "dcgm"}
        groups = {name: group for name, group in groups.items() if name not in needing}
    checks += _run(groups, site, patience_seconds)
    if not site.node:
        where = "Run doctor on a compute node too, for its spool, cgroups, RAPL and GPUs."
        checks.append(skipped("node", where))
    return checks


def explain(
    job_id: str, config: str | None, store: str | None, patience_seconds: float
) -> list[Check]:
    check_job_id(job_id)
    site, checks = _survey(config, store, patience_seconds)
    if not site.settings:
        return checks
    found = _run({"job": (partial(job.explain, job_id), _MOUNT)}, site, patience_seconds)
    return found + checks * any(check.status == "failed" for check in found)


def _survey(config: str | None, store: str | None, seconds: float) -> tuple[Site, list[Check]]:
    def own() -> Iterator[Any]:
        yield find_file(config)
        yield load_settings(config, store)

    def cluster() -> Iterator[Any]:
        yield (conf := SlurmConf.running())
        yield (nodes := connect().nodes())
        yield _this_node(conf, nodes)

    ours, slurms = run_apart({"configuration": own, "slurm": cluster}, seconds).values()
    path, settings = [*ours.items, None, None][:2]
    conf, nodes, here = [*slurms.items, None, None, None][:3]
    checks = _trouble("configuration", ours, "Mend it, and run doctor again for the store.")
    checks += _trouble("slurm", slurms, _CONTROLLER)
    return Site(path, settings, conf, nodes or [], here), checks


def _this_node(conf: SlurmConf, nodes: list[NodeState]) -> NodeState | None:
    names = [host := hostname_in(os.environ), host.partition(".")[0]]
    if glob.glob(re.sub("%[hn]", "*", conf.value("SlurmdSpoolDir"))):  # A slurmd has run here.
        names += run_slurm("scontrol", "show", "aliases").split()
    by_name = {one.name: one for one in nodes}
    return next((by_name[name] for name in names if name in by_name), None)


def _run(groups: Groups, site: Site, seconds: float) -> list[Check]:
    settings, checks = site.settings or Settings(), []
    tasks = {name: partial(group, site, settings) for name, (group, _) in groups.items()}
    for name, outcome in run_apart(tasks, seconds).items():
        checks += outcome.items + _trouble(name, outcome, groups[name][1])
    return checks


def _trouble(name: str, outcome: Outcome, remedy: str) -> list[Check]:
    return [failed(name, outcome.trouble, remedy)] if outcome.trouble else []
