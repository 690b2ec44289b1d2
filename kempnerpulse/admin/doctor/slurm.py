"""Checks of Slurm's settings, the hooks that they name, and the plugin."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kempnerpulse.admin.install import hooks
from kempnerpulse.admin.install.changes import Binding
from kempnerpulse.admin.install.plugin import PLUGIN
from kempnerpulse.admin.install.slurmconf import SlurmConf
from kempnerpulse.core.config import SITE_FILE, Settings
from kempnerpulse.sources.slurm.client import run_slurm

from .check import Checks, Site, failed, ok, only_root_can_change, skipped, warning

_SETUP = "Run kpulse setup again."


def slurm_settings(site: Site, settings: Settings) -> Checks:
    """Check Slurm's settings, and that kpulse's agree with them on privacy and partitions."""
    if not (slurm := site.slurm):
        return
    yield ok("slurm", f"Slurm {slurm.value('SLURM_VERSION')} of {slurm.value('ClusterName')}.")
    yield from _costly_settings(slurm)
    if slurm.has("PrivateData", "jobs") and site.settings and not settings.private:
        yield failed(
            "slurm.privacy",
            "Slurm hides jobs from other users (PrivateData=jobs), and kpulse shows them.",
            "Set `private = true`. Doctor then says how to close what is in the store already.",
        )
    known = {partition for node in site.nodes for partition in node.partitions}
    named = {*settings.sampler.only_partitions, *settings.sampler.skip_partitions}
    if known and named - known:
        yield warning(
            "slurm.partitions",
            f"Slurm has no nodes in a partition called {', '.join(sorted(named - known))}.",
            "Correct sampler.only_partitions or sampler.skip_partitions.",
        )


def _costly_settings(slurm: SlurmConf) -> Checks:
    """A warning for each Slurm setting that costs measurements, as docs/safety.md lists them."""
    tasks = slurm.value("TaskPlugin")
    if not slurm.has("PrologFlags", "Contain"):
        yield warning(
            "slurm.contain",
            "Nodes that get no step are not sampled, and without a batch script sampling ends "
            "with a node's first step.",
            "Add Contain to PrologFlags, in place of any NoHold.",
        )
    if slurm.has("PrologFlags", "RunInJob"):
        yield warning(
            "slurm.run-in-job",
            "A failed job's exit code is unknown until the next sync, and after each boot one job "
            "is charged the start of a sampler and the sealer.",
            "Accept that, or take RunInJob out of PrologFlags.",
        )
    if "cgroup" not in slurm.value("ProctrackType") + tasks:
        yield warning(
            "slurm.cgroups",
            "Jobs have no cgroups, so no CPU time, memory or steps are sampled, and GPU samples "
            "start after 30 s. A sync adds CPU time and an estimate of memory.",
            "Set ProctrackType=proctrack/cgroup.",
        )
    elif "cgroup" not in tasks or slurm.value("ConstrainCores").lower() == "no":
        yield warning(
            "slurm.pinning",
            "Jobs have no cpuset, so a sampler may run on another job's cores.",
            "Add task/cgroup to TaskPlugin, and set ConstrainCores=yes in cgroup.conf.",
        )
    if "slurmdbd" not in slurm.value("AccountingStorageType"):
        yield warning(
            "slurm.accounting",
            "Statements lack the jobs that have no profile, accounts have no parents, and "
            "nothing corrects a cancelled job's CPU time.",
            "Accept that, or run slurmdbd.",
        )


def installed_hooks(site: Site, settings: Settings) -> Checks:
    """Check that Slurm runs kpulse's prolog and epilog, and that they would work."""
    if not site.slurm:
        yield skipped("hooks", "Only the controller can say which hooks Slurm runs.")
        return
    for hook in hooks.HOOKS:
        name = f"hooks.{hook}"
        absent = [pattern for pattern in site.hook_patterns(hook) if not glob.glob(pattern)]
        if absent and not site.node:
            yield skipped(name, f"{absent[0]} is not on this machine, which runs no jobs.")
            continue
        faults = list(_check_slurm_runs_it(name, hook, site, absent))
        for path in site.hook_files(hook):
            faults += _check_script(name, hook, path, site, settings)
        yield from faults or [ok(name, f"Slurm runs {site.hook_files(hook)[0]}.")]


def _check_slurm_runs_it(name: str, hook: str, site: Site, absent: list[str]) -> Checks:
    """Failures unless Slurm runs kpulse's hook exactly once. `absent` names missing files."""
    for pattern in absent:
        remedy = "Put it there (kpulse setup writes kpulse's), then resume the node."
        yield failed(name, f"{pattern} is missing, so the next job drains this node.", remedy)
    kpulse_hooks = site.hook_files(hook)
    named = [Path(path) for pattern in site.hook_patterns(hook) for path in glob.glob(pattern)]
    for path in dict.fromkeys(named + kpulse_hooks):
        if not path.stat().st_mode & 0o111:
            harm = "the next job drains this node" if path in named else "no job is profiled"
            yield failed(name, f"{path} is not executable, so {harm}.", f"chmod 755 {path}")
        if path in kpulse_hooks or hooks.run_by(hook, glob.escape(str(path))):
            yield from only_root_can_change(name, path)
    if not kpulse_hooks and not absent:
        yield failed(
            name,
            f"Slurm does not run kpulse's {hook}.",
            "Put the lines that kpulse setup prints in slurm.conf, and run scontrol reconfigure.",
        )
    elif len(kpulse_hooks) > 1:
        twice = " and ".join(map(str, kpulse_hooks))
        yield failed(name, f"Slurm runs both {twice}.", "Keep one of them.")


def _check_script(name: str, hook: str, path: Path, site: Site, settings: Settings) -> Checks:
    """The faults of an installed hook's own text and of the programs that it names."""
    if not (binding := hooks.binding_of(path)):
        yield failed(name, f"{path} does nothing, as kpulse setup --remove leaves it.", _SETUP)
    elif not os.access(binding.python, os.X_OK):
        yield failed(name, f"{path} runs {binding.python}, which is missing.", _SETUP)
    elif os.path.dirname(binding.python) != os.path.dirname(sys.executable):
        yield from only_root_can_change(name, binding.python)
        yield warning(
            name,
            f"{path} runs another installation, which this one has not examined.",
            f"Run {binding.python} -m kempnerpulse doctor.",
        )
    else:
        if os.fsdecode(path.read_bytes()) != hooks.script(hook, binding):
            yield warning(name, f"{path} was edited, or is of another release.", _SETUP)
        if site.settings:
            yield from _check_paths_agree(name, path, binding, site, settings)
        if not shutil.which("squeue", path=binding.search_path):
            lost = "so jobs lack their name, state and limit until the next sync"
            yield warning(name, f"{path} finds no squeue, {lost}.", _SETUP)


def _check_paths_agree(
    name: str, path: Path, binding: Binding, site: Site, settings: Settings
) -> Checks:
    """A warning for each path in which a hook differs from this command's settings."""
    pairs = {
        "configuration": (binding.config or SITE_FILE, site.config or SITE_FILE),
        "store": (binding.store or settings.store_path, settings.store_path),
        "spool": (binding.spool, settings.spool),
    }
    for what, (in_hook, in_command) in pairs.items():
        if in_hook != in_command:
            message = f"{path} uses the {what} {in_hook}, and this command {in_command}."
            yield warning(name, message, f"If the hook's is out of date: {_SETUP.lower()}")


def plugin(site: Site, settings: Settings) -> Checks:
    """Check that the plugin, if there is one, is safe and that Slurm can load it."""
    lines = list(_plugstack(site.slurm.plugstack)) if site.slurm else []
    named = [(kind, path) for kind, path in lines if os.path.basename(path) == PLUGIN]
    if not named:
        yield skipped("plugin", "The plugin, which is optional, is not installed.")
        return
    kind, path = named[0]
    stacks = (stack for word, stack in lines if word == "include" and "kpulse" in stack)
    files = (path, *stacks)
    if failures := [check for file in files for check in only_root_can_change("plugin", file)]:
        yield from failures  # It is not tried, since root would have to load it.
    elif kind == "required":
        message = "The plugin is `required`, so no job starts once it fails to load."
        yield warning("plugin", message, "Make it `optional` in plugstack.conf.")
    elif "--kpulse" in run_slurm("sbatch", "--help"):
        yield ok("plugin", f"sbatch has --kpulse, from {path}.")
    else:
        message = f"Slurm cannot load {path}: it is missing, or was built for another release."
        yield failed("plugin", message, "Run kpulse setup with --plugin again.")


def _plugstack(path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """The first word and the file of each line of a plugstack.conf, and of those it includes."""
    with suppress(FileNotFoundError):
        for kind, name in re.findall(r"(?m)^\s*(\w+)[ \t]+([^\s#]+)", path.read_text()):
            if kind != "include":
                yield kind, name
            elif depth < 8:
                for inner in glob.glob(os.path.join(path.parent, name)):
                    yield kind, inner
                    yield from _plugstack(Path(inner), depth + 1)
