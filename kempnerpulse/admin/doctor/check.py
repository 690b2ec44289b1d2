"""A check's result, and what every check knows of the site."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from kempnerpulse.admin.install import hooks
from kempnerpulse.admin.install.slurmconf import SlurmConf
from kempnerpulse.core.config import Settings
from kempnerpulse.core.trust import changeable_by_users
from kempnerpulse.sources.slurm.controller import NodeState


class Check(NamedTuple):
    """One result of `kpulse doctor`. A warning or a failure has a remedy."""

    id: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    remedy: str | None = None


Checks = Iterator[Check]


def ok(name: str, message: str) -> Check:
    """The result of a check that passed."""
    return Check(name, "ok", message)


def skipped(name: str, message: str) -> Check:
    """The result of a check that cannot be made here."""
    return Check(name, "skipped", message)


def warning(name: str, message: str, remedy: str) -> Check:
    """The result of a check after which kpulse still works, but something is lost."""
    return Check(name, "warning", message, remedy)


def failed(name: str, message: str, remedy: str) -> Check:
    """The result of a check that found kpulse broken or unsafe."""
    return Check(name, "failed", message, remedy)


def only_root_can_change(name: str, path: str | Path) -> Checks:
    """A failed check if a user other than root can change `path`, else nothing."""
    if weak := changeable_by_users(str(path)):
        yield failed(
            name,
            f"Root relies on {path}, and another user can change {weak}.",
            "Install it afresh where only root can write. Or, if nobody has tampered with "
            f"{weak} and no user needs to write there, make it root's and close it (go-w).",
        )


class Site(NamedTuple):
    """What doctor has read of the configuration and of Slurm before the checks begin."""

    config: str | None
    settings: Settings | None  # None if the configuration is broken.
    slurm: SlurmConf | None  # The controller's settings, or None if it does not answer.
    nodes: list[NodeState]
    node: NodeState | None  # This machine, if it runs jobs.

    def hook_patterns(self, hook: str) -> list[str]:
        """Slurm's values of Prolog= or Epilog=, as absolute paths or globs."""
        slurm = self.slurm
        return [slurm.located(value) for value in slurm.values.get(hook, [])] if slurm else []

    def hook_files(self, hook: str) -> list[Path]:
        """kpulse's hooks on this machine that Slurm runs."""
        return [path for one in self.hook_patterns(hook) for path in hooks.run_by(hook, one)]
