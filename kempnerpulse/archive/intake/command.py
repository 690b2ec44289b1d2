"""Profile one command, without root or hooks."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.client.channel import RUN_VARIABLE
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import Job, check_job_id, job_from_environment
from kempnerpulse.core.log import Log
from kempnerpulse.core.own_limits import limit_behind
from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.slurm_syntax import parse_int
from kempnerpulse.sampler.annotations import AnnotationReceiver
from kempnerpulse.sampler.gpu.plan import plan_for_command
from kempnerpulse.sampler.gpu.threads import GpuCollector
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sampler.loop import Recording
from kempnerpulse.sources.gpu.vendor import GpuVendor
from kempnerpulse.sources.host.proctree import ProcessTree

from .follower import Order, start_follower

_FIRST_GPU_SAMPLE_SECONDS = 5.0


class Outcome(NamedTuple):
    """How a profiled command ended, and where its profile is."""

    exit_code: int  # Negative: killed by that signal.
    job_file: Path | None


def describe(
    command: Sequence[str], job_id: str | None, env: Mapping[str, str], name: str | None = None
) -> Job:
    """The facts of a command about to run, with those of the Slurm job around it, if any."""
    job = job_from_environment(env, time.time(), 0)
    own_id = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    job["raw_id"] = job["id"] = check_job_id(job_id or job["raw_id"] or own_id)
    if not job_id and (task := parse_int(env.get("SLURM_ARRAY_TASK_ID"))) is not None:
        job["array_job_id"], job["array_task_id"] = env.get("SLURM_ARRAY_JOB_ID"), str(task)
        job["id"] = check_job_id(f"{job['array_job_id']}_{task}")
    job["source"], job["nodes"] = "run", [hostname_in(env)]
    job["name"] = os.fsencode(name or os.path.basename(command[0])).decode(errors="replace")
    job["uid"], job["user"] = os.getuid(), user_name()
    usable = len(os.sched_getaffinity(0))
    job["cpus"] = cpus = min(usable, parse_int(env.get("SLURM_CPUS_ON_NODE")) or usable)
    per_cpu = parse_int(env.get("SLURM_MEM_PER_CPU")) or 0
    mebibytes = parse_int(env.get("SLURM_MEM_PER_NODE")) or per_cpu * cpus
    job["memory_bytes"] = mebibytes * 2**20 or None
    return job


def profile(
    command: Sequence[str],
    job: Job,
    settings: Settings,
    log: Log,
    vendors: Sequence[GpuVendor] | None = None,
    stacks: bool | None = None,
    site: tuple[str | None, str | None] | None = None,
    show: Callable[[Path], None] | None = None,
) -> Outcome:
    """Run `command` to its end. Once it has started, no failure of ours changes its outcome.

    `vendors` takes the place of the GPU vendors that are otherwise looked for. `stacks` says
    whether to record Python stacks, and None leaves that to the site. With `site`, the values of
    --config and --store, the command has a live report. With `show`, a child process stores the
    profile and calls that with the job file, which the outcome then lacks.
    """
    try:
        scratch = Path(tempfile.mkdtemp(prefix="kpulse-"))
    except OSError:
        log("No temporary directory has room for a profile, so the command runs without.")
        try:
            ProcessTree().become(command)
        except OSError as error:
            return _not_run(command, error, log)
    os.environ[RUN_VARIABLE] = address = str(scratch / "inbox")
    with ExitStack() as stack:
        if site and settings.sampler.live_interval_seconds:
            order = Order(job, os.getpid(), _journal_path(scratch, job), address, site)
            with suppress(OSError):
                stack.callback(os.close, start_follower(order))
        return _profile(command, job, settings, log, vendors, stacks, scratch, show)


def _not_run(command: Sequence[str], error: OSError, log: Log) -> Outcome:
    """Say why the command could not start, and give the status that a shell would."""
    log(f"Cannot run {command[0]}: {error.strerror}.")
    return Outcome(127 if isinstance(error, FileNotFoundError) else 126, None)


def _journal_path(scratch: Path, job: Job) -> str:
    return str(scratch / f"{job['nodes'][0]}.journal")


def _profile(
    command: Sequence[str],
    job: Job,
    settings: Settings,
    log: Log,
    vendors: Sequence[GpuVendor] | None,
    stacks: bool | None,
    scratch: Path,
    show: Callable[[Path], None] | None,
) -> Outcome:
    recorder = None
    if stacks or (stacks is None and settings.stacks.record):
        from .command_stacks import CommandStacks

        recorder = CommandStacks(scratch, job, settings, bool(stacks), log)
    try:
        journal = Journal(_journal_path(scratch, job), log)
        job, exit_code = _record(command, job, settings, journal, vendors)
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        return _not_run(command, error, log)
    finally:
        if recorder:
            recorder.stop()

    def publish() -> Path | None:
        try:
            from .publish import publish_journals  # Only now: it loads h5py.

            path = publish_journals(scratch, job, settings, f".run-{os.urandom(4).hex()}")
        except Exception as error:
            cause = (limit_behind(error) or str(error)).rstrip(".")
            log(f"Cannot store the profile: {cause}. Its samples are kept in {scratch}.")
            return None
        if recorder:
            recorder.publish(job, path)
        shutil.rmtree(scratch, ignore_errors=True)
        if show:
            show(path)
        return path

    if not show:
        return Outcome(exit_code, publish())
    if not _survives_in_child(publish):
        kept = f" Its samples are kept in {scratch}." if scratch.exists() else ""
        log(f"Making the report crashed, perhaps at a limit such as `ulimit -v`.{kept}")
    return Outcome(exit_code, None)


def _survives_in_child(work: Callable[[], object]) -> bool:
    """Do the work in a child, since a library that lacks memory may end its whole process."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of a thread that hangs in the driver.
            child = os.fork()
    except OSError:  # The user may have no process to spare.
        work()
        return True
    if child:
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        work()
        status = 0
        sys.stdout.flush()
    finally:
        os._exit(status)


def _record(
    command: Sequence[str],
    job: Job,
    settings: Settings,
    journal: Journal,
    vendors: Sequence[GpuVendor] | None,
) -> tuple[Job, int]:
    tree, job = ProcessTree(job["memory_bytes"]), job.copy()
    recording = Recording(journal, tree, settings)
    receiver = AnnotationReceiver(journal, os.environ[RUN_VARIABLE], None)
    recording.tick_callbacks.append(receiver.flush)
    plan = partial(plan_for_command, os.environ, settings.gpu, vendors)
    recording.gpus = GpuCollector(journal, recording.cadence, tree, plan)
    recording.gpus.phases_outrun_samples = receiver.phases_outrun_samples
    recording.gpus.start()
    recording.gpus.sampled.wait(_FIRST_GPU_SAMPLE_SECONDS)  # So that no joule is missed.
    job["start_unix_seconds"], began = time.time(), time.monotonic()
    node, cpus = job["nodes"][0], job["cpus"]
    journal.declare(
        {"kind": "run", "job": job, "node": node, "cpus": cpus, "gpus": 0, "off": False}
    )
    try:
        recording.sample()
        try:
            tree.start(command)
        except BlockingIOError:  # Our threads have taken the last of the user's processes.
            journal.log("`ulimit -u` leaves no room for a profiler, so the command runs without.")
            shutil.rmtree(os.path.dirname(os.environ.pop(RUN_VARIABLE)), ignore_errors=True)
            tree.become(command)
        try:
            recording.run()
        except Exception as error:
            journal.log(f"Sampling stopped: {error!r}")
            while not tree.ended:
                tree.wait(60)
        job["elapsed_seconds"] = time.monotonic() - began
    finally:
        try:
            receiver.close()
            recording.finish()
        except Exception as error:
            journal.log(f"The profile lacks its end: {error!r}")
    code = os.waitstatus_to_exitcode(tree.wait_status)
    job["end_unix_seconds"] = job["start_unix_seconds"] + job["elapsed_seconds"]
    job["exit_code"], job["exit_signal"] = (code, None) if code >= 0 else (None, -code)
    job["state"] = "COMPLETED" if code == 0 else "FAILED" if code > 0 else "CANCELLED"
    return job, code
