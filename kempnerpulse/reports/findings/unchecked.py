"""What the rules could not say of a run: why it was not judged, and which kinds went unchecked."""

from __future__ import annotations

import math
from collections.abc import Iterator

from kempnerpulse.core.maths import ratio
from kempnerpulse.core.metrics import processes as metrics
from kempnerpulse.core.units import duration, percent
from kempnerpulse.reports.finding_model import FindingId, NotJudged, Unchecked
from kempnerpulse.reports.wording import listed

from .case import Case
from .gpu_memory import is_full, memory_size_bytes, settled_peaks_bytes
from .programs import node_total

_OF_PROCESSES: tuple[FindingId, ...] = (
    "io-bound",
    "cpu-contention",
    "bad-binding",
    "memory-thrashing",
    "rank-imbalance",
)
# The rules that need samples of the host, and cannot do with accounting's totals.
_OF_HOST_SAMPLES: tuple[FindingId, ...] = ("unused-node", "memory-leak", *_OF_PROCESSES)
_OF_HOST_TOTALS: tuple[FindingId, ...] = (
    "serial-code",
    "low-cpu",
    "out-of-memory",
    "near-memory-limit",
    "excess-memory",
)
_OF_IDLE_TIME: tuple[FindingId, ...] = ("hang", "idle-start", "idle-tail", "node-imbalance")
_OF_MEMORY_LIMIT: tuple[FindingId, ...] = ("memory-leak", "near-memory-limit", "excess-memory")


def why_not_judged(case: Case) -> NotJudged | None:
    """What kept the run from being judged, or None if it was judged."""
    if case.judged:
        return None
    report = case.report
    if report["cpu"]["implausible"]:
        return _because("its CPU time is implausible")
    if report["gpu"]["from_accounting"]:
        return _because("accounting shows only the GPUs' peaks")
    if case.job["gpus"] and not report["profiled"]:
        if report["gpu"]["busy_fraction"] is not None:
            return _because("only the mean of its GPUs is known")
        return _because("accounting does not show what the GPUs did")
    if not case.seconds:
        is_log = case.job["source"] == "import"
        return _because("the log holds one moment" if is_log else "it has not run")
    if not case.long_enough:
        least_seconds = case.limits.min_runtime_seconds
        ran = "has run" if report["live"] else "ran"
        return NotJudged(
            reason=f"it {ran} for {duration(case.seconds)}, and findings need "
            f"{duration(least_seconds)}",
            setting="findings.min_runtime_seconds",
            value=case.seconds,
            threshold=least_seconds,
        )
    if not report["profiled"]:
        return _because("accounting has no CPU time for it")
    return _why_samples_are_not_trusted(case, of_gpus=case.has_gpus)


def _because(reason: str) -> NotJudged:
    return NotJudged(reason=reason, setting=None, value=None, threshold=None)


def _why_samples_are_not_trusted(case: Case, of_gpus: bool) -> NotJudged:
    """Why the rules see none of the run's GPUs, or none of its nodes."""
    report = case.report
    if report["opted_out"]:
        return _because("it asked not to be sampled")
    if case.was_suspended:
        return NotJudged(
            reason=f"it was suspended for {duration(case.suspended_seconds)}, and findings allow "
            f"{duration(case.tolerated_suspension_seconds)}",
            setting="findings.idle_run_fraction",
            value=case.suspended_seconds / case.seconds,
            threshold=case.limits.idle_run_fraction,
        )
    if report["missing_nodes"]:
        return _because(f"nothing came from {listed(report['missing_nodes'])}")
    if of_gpus and report["gpus"] and all(gpu["shared"] for gpu in report["gpus"]):
        return _because("its GPUs were shared with other jobs")
    covered = report["coverage"]["gpu_fraction" if of_gpus else "host_fraction"] or 0.0
    least = case.limits.min_coverage_fraction
    if covered >= least and of_gpus:  # A node may also have held the job for part of the run.
        seconds = [gpu["sampled_seconds"] for gpu in report["gpus"] if not gpu["shared"]]
        covered = max(seconds, default=0.0) / case.seconds
    if covered >= least:
        return _because(f"{'GPU busy' if of_gpus else 'CPU'} time was not measured")
    shown = percent(math.floor(100 * covered) / 100)  # So that 79.9% does not read as 80%.
    return NotJudged(
        reason=f"samples {'of its GPUs ' if of_gpus else ''}cover {shown} of the run, and "
        f"findings need {percent(least)}",
        setting="findings.min_coverage_fraction",
        value=covered,
        threshold=least,
    )


def unchecked_kinds(case: Case) -> list[Unchecked]:
    """The kinds of finding that apply to a judged run, but for which it lacks the readings."""
    if not case.judged:
        return []
    return [
        Unchecked(kind=kind, reason=reason, ids=list(ids))
        for kind, reason, ids in (
            *_of_the_host(case),
            *_of_the_processes(case),
            *_of_the_gpus(case),
        )
    ]


# A kind in words, why it was not checked, and its findings.
_Lack = tuple[str, str, tuple[FindingId, ...]]


def _of_the_host(case: Case) -> Iterator[_Lack]:
    if case.accounting_only:
        yield (
            "idle time, waiting, hangs and leaks",
            "no samples",
            (*_OF_IDLE_TIME, *_OF_HOST_SAMPLES),
        )
        peak_bytes = case.report["memory"]["peak_bytes"]
        used_fraction = ratio(peak_bytes, case.job["memory_bytes"]) or 0
        if peak_bytes is None:
            yield "memory use", "not in accounting", ("near-memory-limit", "excess-memory")
        elif used_fraction >= case.limits.near_memory_limit_fraction:
            yield "a peak near the memory limit", "it may be page cache", ("near-memory-limit",)
    elif not case.nodes:
        reason = "not in the log"
        if case.job["source"] != "import":
            reason = _why_samples_are_not_trusted(case, of_gpus=False)["reason"]
        yield "CPUs and memory", reason, ("data-starved", *_OF_HOST_SAMPLES, *_OF_HOST_TOTALS)
    elif case.report["memory"]["peak_bytes"] is None:
        yield "memory use", "not measured", _OF_MEMORY_LIMIT
    elif not case.memory_limit_bytes:
        yield "memory use", "no limit", _OF_MEMORY_LIMIT


def _of_the_processes(case: Case) -> Iterator[_Lack]:
    def lacks(metric: str) -> bool:
        return any(node_total(case, node.report, metric) is None for node in case.used_nodes)

    if lacks(metrics.BLOCKED.name):
        yield "waits for I/O or a CPU", "not measured", _OF_PROCESSES
    elif lacks(metrics.CPU_WAIT.name):
        yield "waits for a CPU", "not measured", ("cpu-contention", "bad-binding")


def _of_the_gpus(case: Case) -> Iterator[_Lack]:
    trusted = {id(gpu.report) for gpu in case.gpus}
    if left_out := [gpu for gpu in case.report["gpus"] if id(gpu) not in trusted]:
        shared = all(gpu["shared"] for gpu in left_out)
        reason = "shared" if shared else "too few samples"
        yield case.gpu_names(left_out), reason, ("idle-gpu", "gpu-imbalance", "slowdown")
    gpus = [gpu.report for gpu in case.used_gpus]
    if not gpus:
        return
    if case.gpu_mean("sm_fraction") is None:
        yield "SM use", "not measured", ("low-sm-activity",)
    if case.gpu_mean("tensor_fraction") is None:
        yield "tensor use", "not measured", ("no-tensor-cores",)
    if any(gpu["memory_peak_bytes"] is None for gpu in gpus):
        yield "GPU memory", "not measured", ("gpu-memory-full", "fits-mig")
    elif any(memory_size_bytes(gpu) is None for gpu in gpus):
        yield "GPU memory", "size unknown", ("gpu-memory-full",)
    elif any(is_full(case, gpu) and not settled_peaks_bytes(gpu) for gpu in gpus):
        yield "why GPU memory was full", "only its peak is known", ("gpu-memory-full",)
    if any(gpu["power_watts"] is None for gpu in gpus):
        yield "spinning GPUs", "no power readings", ("hang",)
    if any(gpu["health"]["throttled_fraction"] is None for gpu in gpus):
        yield "throttling", "not measured", ("gpu-throttled",)
    if any(gpu["health"]["xid_errors"] is None for gpu in gpus):
        yield "GPU errors", "not measured", ("gpu-errors",)
