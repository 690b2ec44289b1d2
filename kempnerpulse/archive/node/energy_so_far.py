"""Telling a running job its own energy, in a file beside its sampler's socket."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from importlib import import_module

from kempnerpulse.archive.store.live import LiveRun
from kempnerpulse.client.meter import EnergySoFar, energy_file
from kempnerpulse.core.config import Settings


def finding_and_energy(run: LiveRun, settings: Settings) -> tuple[str | None, EnergySoFar]:
    """The main finding and the energy of a run's live report."""
    # Hooks and samplers start the publisher by its name, so it cannot move above the reports.
    rules = import_module("kempnerpulse.reports.on_node")
    found: tuple[str | None, EnergySoFar] = rules.finding_and_energy(run, settings)
    return found


def tell_energy(address: str, so_far: EnergySoFar) -> None:
    """Replace the file for the socket's owner, unless the sampler no longer listens there."""
    path = energy_file(address)
    with suppress(OSError):
        owner = os.stat(address).st_uid
        with open(
            os.open(f"{path}.tmp", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o400), "w"
        ) as file:
            os.fchown(file.fileno(), owner, -1)
            json.dump(so_far, file)
        os.rename(f"{path}.tmp", path)
        if not os.path.exists(address):  # The sampler has just ended, and has tidied up already.
            os.unlink(path)
