"""`kpulse doctor`: whether kpulse works on this machine, and why a job has no profile."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from kempnerpulse.admin.install.slurmconf import SlurmConf
from kempnerpulse.core.config import Settings, find_file, load_settings
from kempnerpulse.core.job import check_job_id
from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.sources.slurm.client import run_slurm
from kempnerpulse.sources.slurm.controller import NodeState, connect

from . import gpus, installation, job, node, oversight, prices, slurm, store
from .check import Check, Checks, Site, failed, skipped
from .isolation import Outcome, run_in_children
from .node_meter import check_node_meter

_MOUNT = "Check that its file system is mounted and that the server answers."
_DRIVER = "Check the driver with nvidia-smi and dmesg; a hung one needs a reboot."
_CONTROLLER = "Check `scontrol ping`, munge, and that Slurm's commands are on PATH."

_Item = TypeVar("_Item")


class Group(NamedTuple):
    """Checks that run together in one child process."""

    checks: Callable[[Site, Settings], Checks]
    remedy: str  # What to do if they hang or raise.
    needs_settings: bool = False  # They are left out while the configuration is broken.


_EVERYWHERE = {
    "configuration": Group(installation.configuration, _MOUNT, needs_settings=True),
    "settings": Group(oversight.mistakes, _MOUNT, needs_settings=True),
    "installation": Group(installation.python, _MOUNT),
    "slurm": Group(slurm.slurm_settings, _CONTROLLER),
    "hooks": Group(slurm.installed_hooks, _MOUNT),
    "plugin": Group(slurm.plugin, _MOUNT),
    "store": Group(store.check_store, _MOUNT, needs_settings=True),
    "rates": Group(prices.rates, _MOUNT, needs_settings=True),
    "bills": Group(prices.books, _MOUNT, needs_settings=True),
    "policy": Group(oversight.policies, _MOUNT, needs_settings=True),
    "mail": Group(oversight.mail, "Check [mail], and that its host answers.", needs_settings=True),
}
_ON_NODES = {
    "spool": Group(node.spool, _MOUNT, needs_settings=True),
    "cgroups": Group(node.cgroups, "Check that /sys/fs/cgroup is mounted."),
    "rapl": Group(node.rapl, "Check /sys/class/powercap."),
    "node.meter": Group(check_node_meter, "Check energy.ipmi and the BMC.", needs_settings=True),
    "calibration": Group(node.calibration, _MOUNT, needs_settings=True),
    "gpu": Group(gpus.driver, _DRIVER),
    "dcgm": Group(gpus.dcgm, "Restart nvidia-dcgm and dcgm-exporter.", needs_settings=True),
}


def examine(config: str | None, store: str | None, timeout_seconds: float) -> list[Check]:
    """The results of every check that applies to this machine."""
    site, checks = _read_site(config, store, timeout_seconds)
    groups = {**_EVERYWHERE, **_ON_NODES} if site.node else _EVERYWHERE
    if not site.settings:
        groups = {name: group for name, group in groups.items() if not group.needs_settings}
    checks += _run(groups, site, timeout_seconds)
    if not site.node:
        where = "Run doctor on a compute node too, or add --cluster for what all nodes report."
        checks.append(skipped("node", where))
    return checks


def examine_cluster(config: str | None, store: str | None, timeout_seconds: float) -> list[Check]:
    """The results of the checks of all nodes, from what they have put in the store."""
    from .fleet import fleet

    site, checks = _read_site(config, store, timeout_seconds)
    if site.settings:
        checks += _run({"nodes": Group(fleet, _MOUNT)}, site, timeout_seconds)
    return checks


def explain(
    job_id: str, config: str | None, store: str | None, timeout_seconds: float
) -> list[Check]:
    """Checks that say whether a job has a profile, and if it has none, why."""
    check_job_id(job_id)
    site, site_failures = _read_site(config, store, timeout_seconds)
    if not site.settings:
        return site_failures
    checks = _run({"job": Group(partial(job.explain, job_id), _MOUNT)}, site, timeout_seconds)
    if any(check.status == "failed" for check in checks):
        checks += site_failures
    return checks


def _read_site(
    config: str | None, store: str | None, timeout_seconds: float
) -> tuple[Site, list[Check]]:
    """What can be read of the configuration and of Slurm, and a failed check for what cannot."""
    unknown = Site(config=None, settings=None, slurm=None, nodes=[], node=None)

    # Any step can hang or fail, so each of these yields all that it knows after each step.
    def read_configuration() -> Iterator[Site]:
        site = unknown._replace(config=find_file(config))
        yield site
        yield site._replace(settings=load_settings(config, store))

    def ask_slurm() -> Iterator[Site]:
        conf = SlurmConf.running()
        yield unknown._replace(slurm=conf)
        nodes = connect().nodes()
        yield unknown._replace(slurm=conf, nodes=nodes)
        yield unknown._replace(slurm=conf, nodes=nodes, node=_this_node(conf, nodes))

    tasks = {"configuration": read_configuration, "slurm": ask_slurm}
    outcomes = run_in_children(tasks, timeout_seconds)
    configured = [unknown, *outcomes["configuration"].items][-1]
    from_slurm = [unknown, *outcomes["slurm"].items][-1]
    remedy = "Mend it, and run doctor again for the store."
    failures = _failure("configuration", outcomes["configuration"], remedy)
    failures += _failure("slurm", outcomes["slurm"], _CONTROLLER)
    return from_slurm._replace(config=configured.config, settings=configured.settings), failures


def _this_node(conf: SlurmConf, nodes: list[NodeState]) -> NodeState | None:
    """The compute node that this machine is, if it is one."""
    host = hostname_in(os.environ)
    names = [host, host.partition(".")[0]]
    if glob.glob(re.sub("%[hn]", "*", conf.value("SlurmdSpoolDir"))):  # A slurmd has run here.
        names += run_slurm("scontrol", "show", "aliases").split()
    by_name = {one.name: one for one in nodes}
    return next((by_name[name] for name in names if name in by_name), None)


def _run(groups: Mapping[str, Group], site: Site, timeout_seconds: float) -> list[Check]:
    settings = site.settings or Settings()
    tasks = {name: partial(group.checks, site, settings) for name, group in groups.items()}
    checks = []
    for name, outcome in run_in_children(tasks, timeout_seconds).items():
        checks += outcome.items + _failure(name, outcome, groups[name].remedy)
    return checks


def _failure(name: str, outcome: Outcome[_Item], remedy: str) -> list[Check]:
    """A failed check if the task hung or raised, else nothing."""
    return [failed(name, outcome.error, remedy)] if outcome.error else []
