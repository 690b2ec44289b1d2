"""Checks of the configuration, and of the Python that runs kpulse."""

from __future__ import annotations

import os
import pwd
import site as python_site
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from statistics import fmean, median

from kempnerpulse.admin.install.site import runs_kpulse, succeeds_as
from kempnerpulse.archive.store.atomic import service_account
from kempnerpulse.core import units
from kempnerpulse.core.config import SITE_FILE, Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.trust import changeable_by_users
from kempnerpulse.core.version import __version__
from kempnerpulse.ledger.pricing.carbon import grid_intensity

from .check import Check, Checks, Site, failed, ok, only_root_can_change, skipped, warning

_STALE_SECONDS = 31 * 86400


def configuration(site: Site, settings: Settings) -> Checks:
    """Check the configuration file, the service account and the carbon settings."""
    if not site.config:
        remedy = "Run kpulse setup with --system and --store."
        yield warning("configuration", f"There is no {SITE_FILE}, so the defaults apply.", remedy)
    else:
        if not settings.mistakes:
            yield ok("configuration", f"{site.config} is valid.")
        yield from only_root_can_change("configuration.trust", site.config)
        if os.geteuid() == 0 and not succeeds_as(_ordinary_user(), "test", "-r", site.config):
            yield failed(
                "configuration.readable",
                f"Users cannot read {site.config}, so none of their commands work.",
                "Give it mode 644, in a directory that they may enter.",
            )
    try:
        if not service_account(settings):
            yield warning(
                "configuration.user",
                "There is no service account, so root writes the store. root_squash forbids that.",
                "Create an account, give it the store, and name it as `user`.",
            )
    except KpulseError as error:
        yield failed("configuration.user", str(error), "It needs the same uid on every node.")
    try:
        yield _grid(settings)
    except KpulseError as error:
        yield failed("configuration.carbon", str(error), "Correct [carbon]; reports need it.")


def _grid(settings: Settings) -> Check:
    """Where the grid's intensity is from and, for a file, how that was read."""
    grid = grid_intensity(settings)
    message = f"Grid: {grid.source()}."
    if not (periods := grid.periods):
        return ok("configuration.carbon", message)
    lengths = [end - start for start, end, _ in periods]
    mean = fmean((period.grams_per_kwh for period in periods), lengths)
    first, last = periods[0].start_unix_seconds, periods[-1].end_unix_seconds
    message += (
        f" The file runs from {units.moment(first)} to {units.moment(last)}, in steps of "
        f"{units.duration(median(lengths))}, with a mean of {mean:.0f} g/kWh."
    )
    # A year's figure is published well after its end.
    if first < time.time() < last + _STALE_SECONDS + 2 * lengths[-1]:
        return ok("configuration.carbon", message)
    remedy = "Today's jobs take the next source. Bring carbon.file up to date."
    return warning("configuration.carbon", f"{message} It has nothing recent.", remedy)


def python(site: Site, settings: Settings) -> Checks:
    """Check that users can run this installation, and that only root can change it."""
    if any(distributions(name="kempnerpulse")):
        yield failed(
            "installation.clash",
            "The unrelated distribution kempnerpulse is installed here, and has the same files.",
            "Uninstall both it and kpulse, and install kpulse again.",
        )
    if os.geteuid() != 0:
        yield skipped("installation.users", "Only root can try this Python as another user.")
    elif runs_kpulse(_ordinary_user(), sys.executable):
        yield ok("installation.users", f"Users can run kpulse {__version__} in {sys.prefix}.")
    else:
        yield failed(
            "installation.users",
            f"Users cannot run kpulse with {sys.executable} ({Path(sys.executable).resolve()}).",
            "Install it with umask 022, and with a Python outside root's home.",
        )
    if changeable := next(filter(changeable_by_users, _paths_to_examine()), None):
        yield from only_root_can_change("installation.trust", changeable)
    else:
        yield ok("installation.trust", "Only root can change this Python and its packages.")


def _ordinary_user() -> pwd.struct_passwd:
    return pwd.getpwnam("nobody")


def _paths_to_examine() -> Iterator[str]:
    """What `python -I` may load, except for the files that plainly only root can change."""
    personal = {*os.environ.get("PYTHONPATH", "").split(":"), python_site.getusersitepackages()}
    # Unless safe_path is set, the first entry is the script's directory or the current one.
    search_path = sys.path if sys.flags.safe_path else sys.path[1:]
    roots = [path for path in search_path if path not in personal]
    roots.append(str(Path(__file__).parents[2]))
    yield from (sys.executable, f"{sys.prefix}/pyvenv.cfg", f"{sys.prefix}/bin/kpulse", *roots)
    for root in roots:
        for directory, subdirectories, files in os.walk(root):
            # No module or package has such a name, and installers leave open locks under them.
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
            for name in (*subdirectories, *(name for name in files if not name.startswith("."))):
                with suppress(FileNotFoundError):
                    path = os.path.join(directory, name)
                    status = os.lstat(path)
                    if status.st_uid or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                        yield path
