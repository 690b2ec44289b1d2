"""Recording the stacks of a `kpulse run`."""

from __future__ import annotations

import os
from pathlib import Path

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.stack_files import command_file_name, write_stacks
from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import Job
from kempnerpulse.core.log import Log
from kempnerpulse.sampler.stacks.slots import latest_in
from kempnerpulse.sampler.stacks.start import Order, start_for_command


class CommandStacks:
    """The recorder of this process's descendants. Its failures are only logged."""

    def __init__(self, scratch: Path, job: Job, settings: Settings, asked: bool, log: Log) -> None:
        """Start it. That must happen before this process begins to adopt orphans."""
        self._path = str(scratch / "stacks")
        self._settings = settings
        self._log = log
        self._lifeline: int | None = None
        order = Order(
            path=self._path,
            node=job["nodes"][0],
            cpus=job["cpus"] or 1,
            asked=asked,
            settings=settings.stacks,
            uid=os.getuid(),
            gid=os.getgid(),
            ancestor=os.getpid(),
        )
        try:
            self._lifeline = start_for_command(order)
        except OSError as error:
            log(f"Cannot record stacks: {error.strerror}.")

    def stop(self) -> None:
        """Tell the recorder to leave, without waiting for it."""
        if self._lifeline is not None:
            os.close(self._lifeline)

    def publish(self, job: Job, job_file: Path) -> None:
        """Put the latest recording into the store that has the job file."""
        try:
            if data := latest_in(self._path):
                store = Store.writable(self._settings)
                with as_service_account(store.writer_settings(self._settings)):
                    write_stacks(store, job, command_file_name(job_file), data)
        except OSError as error:
            self._log(f"Cannot store the stacks: {error}.")
