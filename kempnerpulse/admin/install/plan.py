"""The plan of all that `kpulse setup` would change, which is made before anything is changed."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from kempnerpulse.core.config import SITE_FILE, Settings, find_file, load_settings
from kempnerpulse.core.errors import KpulseError

from . import hooks, mail_program, ondemand, plugin, site, slurmconf, systemd
from .changes import Binding, Change, is_ours
from .slurmconf import SlurmConf


@dataclass(frozen=True)
class SetupOptions:
    """The options of `kpulse setup`."""

    prefix: Path | None  # Of the hooks. A machine that runs no jobs needs none.
    config: str | None = None
    store: str | None = None
    user: str | None = None
    plugin: bool = False  # Build the plugin that gives sbatch and srun the option --kpulse.
    system: bool = False  # Write a first configuration, and a node's systemd units.
    sync: bool = False  # Also install the timer that syncs the ledger.
    slurm: bool = False  # Write our lines into Slurm's own configuration.
    policies: bool = False  # Install the timer that runs the policies.
    digest: bool = False  # Install the timer that sends the weekly digests.
    mail: bool = False  # Write the script that Slurm runs as its MailProg.
    metrics: Path | None = None  # Install the timer that writes this file for node_exporter.
    ondemand: Path | None = None  # Write the Open OnDemand application here.

    @property
    def units(self) -> list[Path]:
        """The files of the systemd units that these options ask for."""
        wanted = {
            "kpulse-recover": self.system,
            "kpulse-sync": self.sync,
            "kpulse-policy": self.policies,
            "kpulse-digest": self.digest,
            "kpulse-metrics": bool(self.metrics),
        }
        return systemd.shipped_units([name for name, is_wanted in wanted.items() if is_wanted])


@dataclass
class Plan:
    """The changes to make, in order, and what to tell the admin afterwards."""

    slurm: SlurmConf | None
    changes: list[Change] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # What is left to the admin.
    settings: Settings | None = None
    lines: str = ""  # For slurm.conf.


def plan_setup(options: SetupOptions) -> Plan:
    """The plan to install what the options ask for."""
    plan = Plan(SlurmConf.here())
    settings, binding = _configure(options, plan)
    if options.ondemand:
        plan.changes += ondemand.install(options.ondemand, binding, os.environ.get("SLURM_CONF"))
    units = systemd.install(options.units, binding, options.metrics)
    if options.prefix:
        _plan_hooks(options, options.prefix, plan, binding, settings, units)
    else:
        plan.changes += units
    plan.settings = settings
    return plan


def _plan_hooks(
    options: SetupOptions,
    prefix: Path,
    plan: Plan,
    binding: Binding,
    settings: Settings,
    units: list[Change],
) -> None:
    """Add the store, the hooks, the units and Slurm's own files to a plan, in that order."""
    if settings.store:
        plan.changes += site.make_store(settings)
    plan.changes += hooks.install(prefix, binding)
    lines = slurmconf.wanted_lines(prefix, plan.slurm)
    plan.changes += lines.changes
    if options.mail:
        plan.changes += mail_program.install(prefix, binding, settings, plan.slurm)
    if options.mail or slurmconf.has_added(plan.slurm, "MailProg"):
        lines.values["MailProg"] = [str(prefix / "mail")]
    if options.plugin:
        plan.changes += plugin.install(prefix, binding)
    plan.changes += units
    if options.slurm:  # Last, so that slurm.conf never names a hook that is not there.
        slurm = _editable(plan.slurm)
        plan.changes += slurmconf.add_lines(slurm, lines)
        if options.plugin:
            plan.changes += slurmconf.add_line(slurm.plugstack, plugin.include_line(prefix))
        plan.advice.append(
            f"Once every node has {prefix}, give them Slurm's files, and run `scontrol "
            "reconfigure` and `kpulse doctor`. These lines are then in force:"
        )
    else:
        if options.plugin:
            plan.advice.append(f"Add this line to plugstack.conf: {plugin.include_line(prefix)}")
        plan.advice.append(
            f"Once every node has {prefix}, put these lines in slurm.conf in place of any with "
            "the same keys, and run `scontrol reconfigure` and `kpulse doctor`:"
        )
    plan.lines = str(lines)


def plan_removal(options: SetupOptions) -> Plan:
    """The plan to undo a setup. It reads no configuration, so a broken one is no obstacle."""
    plan = Plan(SlurmConf.here())
    if options.ondemand:
        plan.changes += ondemand.remove(options.ondemand)
    if not (prefix := options.prefix):
        plan.changes += systemd.remove(options.units)
        return plan
    has_hook = any(is_ours(prefix / hook, hooks.mark(hook)) for hook in hooks.HOOKS)
    if prefix.exists() and not has_hook:
        raise KpulseError(f"{prefix} holds no hook of kpulse's. Check --prefix.")
    plan.changes += hooks.disable(prefix) + plugin.remove(prefix) + mail_program.remove(prefix)
    plan.changes += systemd.remove(options.units)
    if options.slurm:
        slurm = _editable(plan.slurm)
        for path in filter(None, (slurm.path, slurm.plugstack)):
            plan.changes += slurmconf.undo_edits(path)
    plan.advice += [
        "The store, the spool and the configuration are kept.",
        f"Slurm drains a node whose hook is missing. Delete {prefix} only when slurm.conf no "
        "longer leads there, and every node has that file and has been reconfigured.",
    ]
    return plan


def _configure(options: SetupOptions, plan: Plan) -> tuple[Settings, Binding]:
    """The settings and the binding. If `--system` finds no configuration, one joins the plan."""
    path = find_file(options.config)
    store = options.store or os.environ.get("KPULSE_STORE")
    if options.system and not (path and os.path.lexists(path)):
        path = path or SITE_FILE
        if not store:
            raise KpulseError(f"There is no {path} yet. Name a shared directory with --store.")
        private = bool(plan.slurm and plan.slurm.has("PrivateData", "jobs"))
        settings = Settings(
            store=os.path.abspath(store), user=options.user or "kpulse", private=private
        )
        plan.changes += site.first_configuration(Path(path), settings)
        if not plan.slurm:
            plan.advice.append(
                f"Slurm's settings are not here. If it hides jobs, set `private = true` in {path}."
            )
        store_is_in_file = True
    else:
        settings = load_settings(path, store)
        store_is_in_file = not store and settings.store is not None
        if options.system and store and path:  # A repeat of the first run changes nothing.
            store_is_in_file = site.names_store(Path(path), settings.store_path)
    if options.user and options.user != settings.user:
        raise KpulseError(f"Setup does not change a configuration. Set `user` in {path} instead.")
    store = None if store_is_in_file else settings.store_path
    return settings, Binding(path, store, settings.spool, hooks.search_path())


def _editable(slurm: SlurmConf | None) -> SlurmConf:
    """Slurm's settings, if their file is the site's own and not a configless node's copy."""
    if not slurm or not slurm.path or slurm.path.is_relative_to("/run/slurm"):
        raise KpulseError(
            "--slurm needs the site's slurm.conf. Run it on the controller, or set SLURM_CONF."
        )
    return slurm
