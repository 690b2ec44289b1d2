"""The node's one publisher: `python -I -m kempnerpulse.archive.publisher SPOOL CONFIG`.

It follows the journals of running jobs, and puts their summaries in the store for live reports.
It also keeps the node's file, from which `kpulse top` and policies learn of all its jobs at once.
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

from kempnerpulse.client.channel import job_address
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.core.log import node_log
from kempnerpulse.sampler.spawn import start_watcher
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.summary.model import Part

from .node.deliver import site_store
from .node.energy_so_far import finding_and_energy, tell_energy
from .node.watchdog import run_watched, yield_to_jobs
from .stack_delivery import deliver_stacks
from .store.atomic import as_service_account
from .store.live import (
    LiveRun,
    live_file,
    make_private_live_directories,
    read_live,
    remove_live,
    write_live,
)
from .store.node_files import RunNow, write_jobs
from .store.paths import Store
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
        self._entries: dict[str, RunNow] = {}
        self._cluster_and_node: tuple[str, str] | None = None
        self._entries_changed = False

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
                self._log_once(key, f"its live report is not up to date: {error!r}")
        self._publish_node()
        return bool(running)

    def _log_once(self, key: str, message: str) -> None:
        if key not in self._logged_failures:
            node_log(f"run {key}")(message)
        self._logged_failures.add(key)

    def _publish_node(self) -> None:
        """Write the node's file, if any of its entries has changed."""
        if not self._entries_changed or not self._cluster_and_node:
            return
        self._entries_changed = False
        # The live files go to the same store, so a failure here has been logged with theirs.
        with suppress(OSError, KpulseError):
            store = site_store(self._settings)
            with as_service_account(self._settings):
                entries = list(self._entries.values())
                write_jobs(store, *self._cluster_and_node, entries, self._settings.private)

    def _publish(self, run: SpooledRun) -> None:
        # Imported here, after `yield_to_jobs` has told numpy to start no threads.
        from .node.live_summary import LiveSummary

        if run.key not in self._summaries:
            self._summaries[run.key] = LiveSummary(run.journal, self._settings)
        job, part = self._summaries[run.key].catch_up()
        store = site_store(self._settings)
        node = part["node"]["name"]
        if now := self._summaries[run.key].now:
            now["finding"] = self._main_finding(run.key, job, part)
            self._entries[run.key] = now
            self._cluster_and_node = job["cluster"], node
            self._entries_changed = True
        private = self._settings.private
        path = live_file(store, job, node, private)
        self._files[run.key] = path
        with as_service_account(self._settings):
            if private:
                make_private_live_directories(store, job)
            write_live(path, job, part, private, now)
        deliver_stacks(run, job, node, self._settings)

    def _main_finding(self, key: str, job: Job, part: Part) -> str | None:
        """The job's main finding, if this is its first node, which also tells it its energy.

        A failure costs only those two.
        """
        if (node := part["node"]["name"]) != job["nodes"][0]:
            return None
        try:
            with as_service_account(self._settings):
                run = LiveRun(job, [part, *self._parts_of_other_nodes(job)])
                finding, so_far = finding_and_energy(run, self._settings)
        except Exception as error:
            self._log_once(key, f"its main finding is unknown: {error!r}")
            return None
        tell_energy(job_address(job["raw_id"], node), so_far)
        return finding

    def _parts_of_other_nodes(self, job: Job) -> list[Part]:
        if len(job["nodes"]) == 1:
            return []
        return [
            part
            for run in read_live(Store(self._settings.store_path), job["raw_id"], job["uid"])
            if (run.job["cluster"], run.job["restart_count"])
            == (job["cluster"], job["restart_count"])
            for part in run.parts
            if part["node"]["name"] != job["nodes"][0]
        ]

    def _forget(self, key: str) -> None:
        del self._due[key]
        self._summaries.pop(key, None)
        self._logged_failures.discard(key)
        self._entries_changed |= self._entries.pop(key, None) is not None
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
