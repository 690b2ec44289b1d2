"""The node's one sealer: `python -I -m kempnerpulse.archive.sealer SPOOL CONFIG`.

It works through the runs that have ended. A run's files leave the spool last, so whatever fails
here is tried again at the node's next hook, or by `kpulse recover`.
"""

from __future__ import annotations

import fcntl
import math
import os
import sys
import time
from contextlib import suppress

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.log import node_log
from kempnerpulse.sampler.gpu.shares import release_shares
from kempnerpulse.sampler.request import read_request
from kempnerpulse.sampler.spawn import start_watcher
from kempnerpulse.sampler.spool import SpooledRun, spool_is_full, switched_off, try_lock

from .courier import send_report
from .node import recover
from .node.deliver import StillCompleting, deliver, read_ended_run, site_store
from .node.watchdog import open_lock, run_watched, yield_to_jobs
from .stack_delivery import deliver_stacks
from .store.atomic import as_service_account
from .store.node_files import write_spool
from .switch import follow_switch

_LINGER_SECONDS = 2.0  # It waits this long for more runs, so that a burst imports h5py once.
_POLL_SECONDS = 0.1
_UPKEEP_SECONDS = 30.0
_SAMPLER_PATIENCE_SECONDS = 30.0
_RECENT_SECONDS = 300.0
_LONGEST_LOG_BYTES = 1 << 20


class Sealer:
    """Delivers the ended runs of one spool to the store.

    A `thorough` one, as in `kpulse recover`, asks the controller about every unfinished run, and
    does not wait for more runs to end.
    """

    def __init__(self, spool: str, config: str, thorough: bool = False) -> None:
        self._spool = spool
        self._config = config
        self._thorough = thorough
        self._linger_seconds = 0.0 if thorough else _LINGER_SECONDS
        self._retry_at: dict[str, float] = {}
        self._upkeep_at = -math.inf
        self._cluster_and_node: tuple[str, str] | None = None  # As its runs name them.
        self.sealed = 0
        self.kept: dict[str, str] = {}  # Why each run stays in the spool, by its key.

    def serve(self, lock: int) -> bool:
        """Seal runs until none is left, unless another sealer has the lock.

        Returns True if no run had to be kept in the spool.
        """
        while try_lock(lock, fcntl.LOCK_EX):
            self._seal_pending()
            self._publish_spool()
            # An epilog that finds the lock held starts no sealer, so look again after letting go.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not self._pending():
                break
        return not self.kept

    def _publish_spool(self) -> None:
        """Tell the store what stays in the spool, for `kpulse doctor --cluster`."""
        if self._cluster_and_node and not switched_off(self._spool):
            with suppress(OSError, KpulseError):  # The cause is logged with each run that stays.
                settings = load_settings(self._config)
                store = site_store(settings)
                with as_service_account(settings):
                    causes = list(self.kept.values())
                    write_spool(store, *self._cluster_and_node, causes, settings.private)

    def _pending(self) -> list[SpooledRun]:
        runs = (run for run in SpooledRun.ended(self._spool) if run.key not in self.kept)
        return sorted(runs, key=_last_tried)

    def _seal_pending(self) -> None:
        exit_at = time.monotonic() + self._linger_seconds
        self._upkeep_if_due()
        while (runs := self._pending()) or time.monotonic() < exit_at:
            for run in runs:
                self._upkeep_if_due()
                if time.monotonic() >= self._retry_at.get(run.key, 0):
                    self._attempt(run)
                exit_at = time.monotonic() + self._linger_seconds
            time.sleep(_POLL_SECONDS)

    def _upkeep_if_due(self) -> None:
        """Rotate the log, follow the switch, tidy the spool, and look for what has died."""
        if time.monotonic() < self._upkeep_at:
            return
        with suppress(OSError):
            log = f"{self._spool}/kpulse.log"
            if os.path.getsize(log) > _LONGEST_LOG_BYTES:
                os.replace(log, f"{log}.1")
        with suppress(KpulseError):  # Each run says what is wrong with the configuration.
            follow_switch(self._spool, load_settings(self._config))
        recover.remove_leftovers(self._spool)
        if not switched_off(self._spool):
            self._end_runs_without_epilog()
        if any(run.wants_sampler() for run in SpooledRun.having(self._spool, ".launch")):
            start_watcher(self._spool, from_outside=True)
        self._upkeep_at = time.monotonic() + _UPKEEP_SECONDS

    def _end_runs_without_epilog(self) -> None:
        for run in SpooledRun.having(self._spool, ".start"):
            with suppress(OSError):
                if recover.may_have_missed_epilog(run, self._thorough) and recover.has_ended(run):
                    recover.end_without_epilog(run)

    def _attempt(self, run: SpooledRun) -> None:
        """Seal a run, put it off, or record why it is kept."""
        waited_seconds = 0.0
        try:
            waited_seconds = time.time() - run.times()[1]
            if run.sampling() and 0 <= waited_seconds < _SAMPLER_PATIENCE_SECONDS:
                return
            os.chmod(run.end, 0o600)  # It sets the change time, which `_last_tried` reads.
            release_shares(run)
            self._seal(run)
            self._retry_at.pop(run.key, None)
        except StillCompleting:
            self._retry_at[run.key] = time.monotonic() + min(waited_seconds / 2, 20)
        except Exception as error:
            cause = str(error) if isinstance(error, KpulseError | OSError) else repr(error)
            # Of old runs only the first is logged: an absent store can leave a week of them.
            if waited_seconds < _RECENT_SECONDS or not self.kept:
                node_log(f"run {run.key}")(f"kept in the spool for the next try: {cause}")
            self.kept[run.key] = cause

    def _seal(self, run: SpooledRun) -> None:
        sampled = os.path.exists(run.journal)
        if ended := read_ended_run(run):
            recover.remove_dead_socket(run.raw_id, ended.node)
        elif sampled:
            node_log(f"run {run.key}")("dropped: it had no epilog, and its journal names no job")
        settings = load_settings(self._config)
        if not ended or not (
            sampled or self._needs_an_empty_part(run, ended.job["partition"], settings)
        ):
            run.remove()
            return
        self._cluster_and_node = ended.job["cluster"], ended.node
        if switched_off(self._spool):
            self.kept[run.key] = "kpulse is switched off"
            return
        try:
            deliver_stacks(run, ended.job, ended.node, settings)  # Before a report can ask.
            published = deliver(run, ended, settings)
        except OSError:
            if not sampled and spool_is_full(self._spool, settings.spool_most_mebibytes):
                run.remove()  # Even runs without samples would fill the disk in the end.
                return
            raise
        env = run.epilog_environment()
        run.remove()
        self.sealed += 1
        if published and read_request(env, settings.plugin).report:
            try:
                send_report(published, env, self._config)
            except Exception as error:  # The job file is safe, so this is not tried again.
                node_log(f"job {run.raw_id}")(f"its report was not written: {error}")

    def _needs_an_empty_part(
        self, run: SpooledRun, partition: str | None, settings: Settings
    ) -> bool:
        """Whether a run without samples gets a part, which tells the other nodes not to wait."""
        wanted = settings.sampler.covers(partition) and not switched_off(self._spool)
        return wanted and not recover.is_late_epilog(run)


def _last_tried(run: SpooledRun) -> int:
    """When a run was last tried, in nanoseconds.

    In this order, a run that kills its sealer goes to the back and keeps no other waiting.
    """
    with suppress(FileNotFoundError):
        return os.stat(run.end).st_ctime_ns
    return 0


def main() -> None:
    """Run the sealer, as the epilog or a sampler starts it."""
    spool, config = sys.argv[1:]
    log = node_log("sealer")
    yield_to_jobs(spool, log)
    sealer = Sealer(spool, config)
    lock = open_lock(f"{spool}/sealer.lock")
    run_watched(lambda: sealer.serve(lock), config, log)


if __name__ == "__main__":
    main()
