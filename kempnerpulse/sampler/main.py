"""A sampler from prolog to epilog: `python -I -m kempnerpulse.sampler RUN CONFIG`."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from kempnerpulse.client.channel import job_address
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import cpus_on_node, job_from_environment
from kempnerpulse.core.log import Log, node_log
from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.sources.host.cgroup import SIGNALS, JobCgroup
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.slurm.gres import allocated_names, share_weight

from .annotations import AnnotationReceiver
from .gaps import note_stop
from .gpu.plan import GpuPlan, plan_for_job
from .gpu.shares import GpuShares, release_shares
from .gpu.threads import GpuCollector
from .guard import FULL, DriverLock, Guard, Halt
from .journal import Journal
from .launch import forget_launch, own_launch, read_launch, write_launch
from .loop import Recording
from .own_cgroups import SAMPLERS, enter
from .request import read_request
from .spawn import Starter, start_sealer, start_watcher
from .spool import SpooledRun, spool_is_full

if TYPE_CHECKING:
    from .launch import Launch
    from .resume.earlier import Earlier

# Slurm makes the cgroup after every prolog has finished, and one of those may be resetting the
# GPUs, which an open driver would block. Sites without job cgroups get GPU samples after this.
_CGROUP_PATIENCE_SECONDS = 30.0
_MOST_DEATHS_IN_DRIVER = 3  # After these, the GPUs are left alone so that the host is sampled.


def main(sys_root: str = "/sys") -> None:
    """Record one run, from the prolog or from an earlier sampler's death until the job ends."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    run, log = SpooledRun(sys.argv[1]), node_log(f"job {os.environ.get('SLURM_JOB_ID')}")
    try:
        require_trusted(run.spool, "spool")
        enter(SAMPLERS, run.spool, log, sys_root)
        if (claim := run.claim()) is not None:
            launch = _arrange_respawn(run, claim, log)
            settings = _settings(sys.argv[2], log)
            start_sealer(run.spool, sys.argv[2])
            if _admit(run, settings, os.environ, log):
                _record(run, launch, settings, sys.argv[2], os.environ, log, sys_root)
            forget_launch(run)
            fcntl.flock(claim, fcntl.LOCK_UN)
    except Exception as error:
        log(f"the sampler stopped: {error!r}")
    os._exit(0)  # Do not wait for a thread that hangs in the driver.


def _arrange_respawn(run: SpooledRun, claim: int, log: Log) -> Launch:
    """Have another sampler started if this one dies. Returns how the run's first was started."""
    launch = read_launch(run) or own_launch(run)
    try:
        write_launch(run, launch, claim)
    except OSError as error:
        log(f"its sampler will not be started again if it dies: {error.strerror}")
    start_watcher(run.spool)
    return launch


def _settings(path: str, log: Log) -> Settings:
    try:
        return load_settings(path)
    except KpulseError as error:
        log(f"{error} Sampling with the defaults meanwhile.")
        return Settings()


def _admit(run: SpooledRun, settings: Settings, env: Mapping[str, str], log: Log) -> bool:
    """Whether to sample this job: its partition is covered, and the spool has room."""
    if settings.private:
        os.chmod(run.spool, 0o700)
    if not settings.sampler.covers(env.get("SLURM_JOB_PARTITION")):
        return False
    if full := spool_is_full(run.spool, settings.spool_most_mebibytes):
        log(f"it is not profiled: {FULL}")
    return not full


def _record(
    run: SpooledRun,
    launch: Launch,
    settings: Settings,
    config: str,
    env: Mapping[str, str],
    log: Log,
    sys_root: str,
) -> None:
    started = os.stat(run.start).st_mtime
    job, node = job_from_environment(env, started, started), hostname_in(env)
    cgroup = JobCgroup(job["raw_id"], node, env.get("SLURM_JOB_SLUID"), f"{sys_root}/fs/cgroup")
    resumed = None
    if launch["respawns"]:
        from .resume.start import resume

        resumed = resume(run, cgroup, launch["monotonic_seconds"], log)
        if resumed is None:
            return
    journal = resumed.journal if resumed else Journal(run.journal, log)
    names = allocated_names(env)
    request = read_request(env, settings.plugin)
    cpus = cpus_on_node(env, job["nodes"].index(node)) if node in job["nodes"] else None
    journal.declare(
        {
            "kind": "run",
            "job": job,
            "node": node,
            "cpus": cpus,
            "gpus": len(set(names)),
            "off": request.off,
        }
    )
    if request.refused:
        log(f"the site does not allow --kpulse={','.join(request.refused)!r}")
    if request.off:
        journal.close()
        return
    if seconds := request.interval_seconds:
        cadence = settings.sampler._replace(interval_seconds=seconds, late_interval_seconds=seconds)
        settings = settings._replace(sampler=cadence)
    earlier = resumed.earlier if resumed else None
    receiver = AnnotationReceiver(journal, job_address(job["raw_id"], node), job["uid"], earlier)
    energy = settings.energy
    roots = Roots(sys=sys_root, spool=run.spool, node_meter=energy.node_meter, ipmi=energy.ipmi)
    recording = Recording(journal, cgroup, settings, roots)
    if resumed:
        recording.take_over(launch["monotonic_seconds"], resumed.earlier)
    live_interval_seconds = settings.sampler.live_interval_seconds if settings.store else 0
    recording.tick_callbacks += (
        receiver.flush,
        Guard(run, cgroup, settings.spool_most_mebibytes).check,
        Starter(run.spool, config, live_interval_seconds).start_if_due,
    )

    if request.stacks or settings.stacks.record:
        _record_stacks(run, cpus or 1, request.stacks, settings, env, log)

    driver = DriverLock(run.spool)
    if names:
        plan = partial(driver.around, partial(_plan, run, earlier, env, settings, log))
        gpu_shares = GpuShares(run, share_weight(env))
        recording.gpus = GpuCollector(journal, recording.cadence, cgroup, plan, gpu_shares)
        recording.gpus.phases_outrun_samples = receiver.phases_outrun_samples
    _follow(recording, cgroup, journal, receiver)
    driver.take_if_stuck()
    if cgroup.ended:  # Otherwise the job still has its share of the GPUs.
        release_shares(run)


def _record_stacks(
    run: SpooledRun, cpus: int, asked: bool, settings: Settings, env: Mapping[str, str], log: Log
) -> None:
    """Start the process that records the job's stacks. Other samplers never load its code."""
    try:
        from .stacks.start import Order, start_for_job

        order = Order(
            path=run.stacks,
            node=hostname_in(env),
            cpus=cpus,
            asked=asked,
            settings=settings.stacks,
            uid=int(env["SLURM_JOB_UID"]),
            gid=int(env["SLURM_JOB_GID"]),
            raw_id=run.raw_id,
            sluid=env.get("SLURM_JOB_SLUID"),
        )
        start_for_job(order)
    except Exception as error:
        log(f"its stacks are not recorded: {error!r}")


def _plan(
    run: SpooledRun, earlier: Earlier | None, env: Mapping[str, str], settings: Settings, log: Log
) -> AbstractContextManager[GpuPlan | None]:
    """The plan for the job's GPUs. The driver is not opened once the epilog has come."""
    if earlier and earlier.outages_since_gpu_row >= _MOST_DEATHS_IN_DRIVER:
        raise KpulseError("samplers kept dying before they had read the GPUs")
    return nullcontext() if run.over() else plan_for_job(env, settings.gpu, run.spool, log)


def _follow(
    recording: Recording, cgroup: JobCgroup, journal: Journal, receiver: AnnotationReceiver
) -> None:
    """Sample until the job ends or sampling must stop, and close the journal."""
    give_up_at = recording.cadence.origin + _CGROUP_PATIENCE_SECONDS
    try:
        recording.run(lambda: cgroup.found or time.monotonic() > give_up_at)
    except Halt as cause:
        journal.log(f"sampling stopped: {cause}")
        note_stop(journal, str(cause))
        receiver.close()
        if recording.gpus:
            recording.gpus.stop()
        journal.close()  # Without an "end", so that the figures say "at least".
        return
    if not cgroup.found:
        journal.log(
            "found no cgroup: the job was too short, or ProctrackType is not proctrack/cgroup"
        )
    receiver.close()
    recording.finish()
