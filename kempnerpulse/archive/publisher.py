"""The node's one publisher: `python -I -m kempnerpulse.archive.publisher SPOOL CONFIG`.

It follows the journals of running jobs, and puts their summaries in the store for live reports.
It is a process of its own so that a store that hangs delays no sampler. A sampler starts it with
live.lock held, and it ends with the node's last job.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.log import node_log
from kempnerpulse.sampler.spawn import start_watcher
from kempnerpulse.sampler.spool import SpooledRun

from .node.deliver import site_store
from .node.watchdog import run_watched, yield_to_jobs
from .stack_delivery import deliver_stacks
from .store.atomic import as_service_account
from .store.live import live_file, make_private_live_directories, remove_live, write_live
from .switch import follow_switch

if TYPE_CHECKING:
    from .node.live_summary import LiveSummary

_POLL_SECONDS = 2.0
_FIRST_UPDATE_SECONDS = 15.0  # A run's age at its first update, unless the interval is shorter.


class Publisher:
    """Keeps the live files of one node's running jobs up to date."""

    def __init__(self, spool: str, settings: Settings) -> None:
        self._spool = spool
        self._settings = settings
        self._summaries: dict[str, LiveSummary] = {}
        self._due: dict[str, float] = {}
        self._files: dict[str, Path] = {}
        self._logged_failures: set[str] = set()
        self._switch_due = 0.0

    def publish_due(self) -> bool:
        """Write the updates that are due, and remove those of ended runs. False if none runs."""
        if time.monotonic() >= self._switch_due:
            follow_switch(self._spool, self._settings)
            self._switch_due = time.monotonic() + self._settings.sampler.live_interval_seconds
        runs = SpooledRun.having(self._spool, ".journal")
        running = {run.key: run for run in runs if run.sampling() or run.wants_sampler()}
        if any(run.wants_sampler() for run in running.values()):
            start_watcher(self._spool, from_outside=True)
        for key in self._due.keys() - running.keys():
            self._forget(key)
        interval_seconds = self._settings.sampler.live_interval_seconds
        for key, run in running.items():
            try:
                if key not in self._due:
                    age_seconds = max(0, time.time() - os.stat(run.start).st_mtime)
                    first_seconds = min(interval_seconds, _FIRST_UPDATE_SECONDS)
                    self._due[key] = time.monotonic() + first_seconds - age_seconds
                if time.monotonic() >= self._due[key]:
                    self._due[key] = time.monotonic() + interval_seconds
                    self._publish(run)
            except Exception as error:
                self._summaries.pop(key, None)
                if key not in self._logged_failures:
                    node_log(f"run {key}")(f"its live report is not up to date: {error!r}")
                self._logged_failures.add(key)
        return bool(running)

    def _publish(self, run: SpooledRun) -> None:
        # Imported here, after `yield_to_jobs` has told numpy to start no threads.
        from .node.live_summary import LiveSummary

        if run.key not in self._summaries:
            self._summaries[run.key] = LiveSummary(run.journal)
        job, part = self._summaries[run.key].catch_up()
        store = site_store(self._settings)
        private = self._settings.private
        path = live_file(store, job, part["node"]["name"], private)
        self._files[run.key] = path
        with as_service_account(self._settings):
            if private:
                make_private_live_directories(store, job)
            write_live(path, job, part, private)
        deliver_stacks(run, job, part["node"]["name"], self._settings)

    def _forget(self, key: str) -> None:
        del self._due[key]
        self._summaries.pop(key, None)
        self._logged_failures.discard(key)
        if path := self._files.pop(key, None):
            with as_service_account(self._settings):
                remove_live(path)


def _serve(spool: str, config: str) -> bool:
    settings = load_settings(config)
    publisher = Publisher(spool, settings)
    while publisher.publish_due():
        time.sleep(min(_POLL_SECONDS, settings.sampler.live_interval_seconds or _POLL_SECONDS))
        with suppress(Exception):
            if load_settings(config) != settings:  # A sampler starts another, with the new ones.
                break
    return True


def main() -> None:
    """Run the publisher, as a sampler starts it."""
    spool, config = sys.argv[1:]
    log = node_log("publisher")
    yield_to_jobs(spool, log)
    run_watched(lambda: _serve(spool, config), config, log)


if __name__ == "__main__":
    main()
