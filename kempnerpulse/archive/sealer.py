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
from kempnerpulse.sampler.spool import SpooledRun, spool_is_full, switched_off, try_lock

from .courier import send_report
from .node import recover
from .node.deliver import StillCompleting, deliver, describe
from .node.watchdog import open_lock, run_watched, yield_to_jobs
from .switch import follow_switch

_LINGER_SECONDS = 2.0  # A burst of jobs pays for the imports once.
_POLL_SECONDS = 0.1
_ROUND_SECONDS = 30.0
_SAMPLER_PATIENCE_SECONDS = 30.0
_RECENT_SECONDS = 300.0
_LONGEST_LOG_BYTES = 1 << 20


class Sealer:
    """A thorough one asks the controller about every run, and does not linger."""

    def __init__(self, spool: str, config: str, thorough: bool = False) -> None:
        self._spool, self._config, self._thorough = spool, config, thorough
        self._linger_seconds = 0.0 if thorough else _LINGER_SECONDS
        self._retry_at: dict[str, float] = {}
        self._round_at = -math.inf
        self.sealed = 0
        self.kept: dict[str, str] = {}  # Why, by key.

    def serve(self, lock: int) -> bool:
        """True if no run had to be kept."""
        while try_lock(lock, fcntl.LOCK_EX):
            self._work()
            # An epilog that finds the lock held starts no sealer, so look again after letting go.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not self._pending():
                break
        return not self.kept

    def _pending(self) -> list[SpooledRun]:
        runs = (run for run in SpooledRun.ended(self._spool) if run.key not in self.kept)
        return sorted(runs, key=_last_tried)

    def _work(self) -> None:
        leave_at = time.monotonic() + self._linger_seconds
        self._make_round()
        while (runs := self._pending()) or time.monotonic() < leave_at:
            for run in runs:
                self._make_round()
                if time.monotonic() >= self._retry_at.get(run.key, 0):
                    self._attempt(run)
                leave_at = time.monotonic() + self._linger_seconds
            time.sleep(_POLL_SECONDS)

    def _make_round(self) -> None:
        """Look after the node, now and then."""
        if time.monotonic() < self._round_at:
            return
        with suppress(OSError):
            if os.path.getsize(log := f"{self._spool}/kpulse.log") > _LONGEST_LOG_BYTES:
                os.replace(log, f"{log}.1")
        with suppress(KpulseError):  # Each run says what is wrong with the configuration.
            follow_switch(self._spool, load_settings(self._config))
        recover.sweep(self._spool)
        for run in [] if switched_off(self._spool) else SpooledRun.having(self._spool, ".start"):
            with suppress(OSError):
                if recover.is_suspect(run, self._thorough) and recover.has_ended(run):
                    recover.adopt(run)
        self._round_at = time.monotonic() + _ROUND_SECONDS

    def _attempt(self, run: SpooledRun) -> None:
        waited_seconds = 0.0
        try:
            waited_seconds = time.time() - run.times()[1]
            if run.sampling() and 0 <= waited_seconds < _SAMPLER_PATIENCE_SECONDS:
                return
            os.chmod(run.end, 0o600)  # For `_last_tried`.
            release_shares(run)
            self._seal(run)
            self._retry_at.pop(run.key, None)
        except StillCompleting:
            self._retry_at[run.key] = time.monotonic() + min(waited_seconds / 2, 20)
        except Exception as error:
            cause = str(error) if isinstance(error, KpulseError | OSError) else repr(error)
            # After a week without a store, each job must not log the whole week's.
            if waited_seconds < _RECENT_SECONDS or not self.kept:
                node_log(f"run {run.key}")(f"kept in the spool for the next try: {cause}")
            self.kept[run.key] = cause

    def _seal(self, run: SpooledRun) -> None:
        sampled = os.path.exists(run.journal)
        if ended := describe(run):
            recover.remove_dead_socket(run.raw_id, ended.node)
        elif sampled:
            node_log(f"run {run.key}")("dropped: it had no epilog, and its journal names no job")
        settings = load_settings(self._config)
        if not ended or not (
            sampled or self._deserves_a_file(run, ended.job["partition"], settings)
        ):
            run.remove()
            return
        if switched_off(self._spool):
            self.kept[run.key] = "kpulse is switched off"
            return
        try:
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

    def _deserves_a_file(self, run: SpooledRun, partition: str | None, settings: Settings) -> bool:
        """Though it has no samples: its part tells the other nodes not to wait."""
        wanted = settings.sampler.covers(partition) and not switched_off(self._spool)
        return wanted and not recover.is_late_epilog(run)


def _last_tried(run: SpooledRun) -> int:
    """A run that kills its sealer goes to the back, and keeps no other waiting."""
    with suppress(FileNotFoundError):
        return os.stat(run.end).st_ctime_ns
    return 0


def main() -> None:
    spool, config = sys.argv[1:]
    yield_to_jobs(spool, log := node_log("sealer"))
    sealer, lock = Sealer(spool, config), open_lock(f"{spool}/sealer.lock")
    run_watched(lambda: sealer.serve(lock), config, log)


if __name__ == "__main__":
    main()
