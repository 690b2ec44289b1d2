"""Copies a run's recorded stacks from a node's spool to the store, without parsing them."""

from __future__ import annotations

from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import Job
from kempnerpulse.core.log import node_log
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.sampler.stacks.slots import latest_in

from .node.deliver import site_store
from .store.atomic import as_service_account
from .store.stack_files import node_file_name, write_stacks


def deliver_stacks(run: SpooledRun, job: Job, node: str, settings: Settings) -> None:
    """Put the run's latest recording into the store, if it has one."""
    if data := latest_in(run.stacks):
        store = site_store(settings)
        try:
            with as_service_account(settings):
                write_stacks(store, job, node_file_name(job, node), data)
        except OSError as error:  # The profile matters more, and must not wait for this.
            node_log(f"run {run.key}")(f"its stacks were not stored: {error}")
