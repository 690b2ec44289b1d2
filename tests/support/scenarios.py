"""Simulated jobs for the findings: each differs from a healthy one in one respect."""

import math

from kempnerpulse.core.metrics import gpu as fields

from .programs import program, surveyed
from .runs import GIB, a_job, said

HOUR = 3600
LENGTH = 2 * HOUR
STEP = 10
IDLE_WATTS, FULL_WATTS = 70, 670


def over_time(value):
    return value if callable(value) else lambda t: value


def integral(rate):
    """A reading stands for the step before it."""

    sums = [0]

    def at(t):
        while len(sums) <= t // STEP:
            sums.append(sums[-1] + rate(len(sums) * STEP) * STEP)
        return sums[int(t // STEP)]

    return at


def gpu(busy=0.95, sm=0.8, tensor=0.4, dram=0.4, fp64=0, mebibytes=60_000, power=None, **columns):
    """Activities are shares of the busy time. Without `power`, the watts follow it too."""
    busy, dram = over_time(busy), over_time(dram)

    def watts(t):
        if power:
            return power(t)
        return IDLE_WATTS + (FULL_WATTS - IDLE_WATTS) * (busy(t) or 0)

    joules = integral(watts)

    def sample(t):
        if busy(t) is None:
            return {}
        shares = {fields.SM: sm, fields.TENSOR: tensor, fields.DRAM: dram(t), fields.FP64: fp64}
        return {
            field.name: None if share is None else share * busy(t)
            for field, share in shares.items()
        } | {
            fields.BUSY.name: busy(t),
            fields.POWER.name: watts(t),
            fields.ENERGY.name: joules(t),
            fields.MEMORY_USED.name: over_time(mebibytes)(t),
            **{name: over_time(value)(t) for name, value in columns.items()},
        }

    return sample


def host(cores=7.5, gib=48, kernel_gib=None, oom_kills=0):
    seconds, gib = integral(over_time(cores)), over_time(gib)
    return lambda t: {
        "cpu_seconds": seconds(t),
        "memory_bytes": gib(t) * GIB,
        "kernel_peak_bytes": (kernel_gib or gib(t)) * GIB,
        "oom_kills": oom_kills,
    }


def between(start, end, inside, outside=0):
    return lambda t: inside if start < t <= end else outside


def job(job_id="1", nodes=1, seconds=LENGTH, **facts):
    names = [f"n{at + 1}" for at in range(nodes)]
    usual = {"nodes": names, "cpus": 8 * nodes, "tasks": nodes, "memory_bytes": 64 * GIB * nodes}
    usual |= {
        "time_limit_seconds": 3 * HOUR,
        "uid": 5001,
        "name": "train",
        "submit_unix_seconds": 1,
    }
    return a_job(job_id, seconds=seconds, **usual | facts)


def cpu_job(facts=None, on=None, **usage):
    return job(**facts or {}), {"host": host(**usage), "on": on}


def gpu_job(*gpus, facts=None, on=None, events=(), **usage):
    samples = {"host": host(**{"cores": 3} | usage), "gpus": gpus, "on": on, "events": events}
    return job(**facts or {}), samples


def with_metric(case, metric, reading):
    """The job with one more metric of the host, as a function of the seconds since its start."""
    job, samples = case
    others = samples["host"]
    more = {
        "host": lambda t: others(t) | {metric.name: reading(t)},
        "metrics": [*samples.get("metrics", ()), metric],
    }
    return job, samples | more


def process(executable):
    known = {"kind": "process", "gpu": 0, "pid": 9, "executable": executable, "start": 1000}
    return known | dict.fromkeys(("step", "mpi_rank", "end", "peak_mebibytes"))


TWO = {"nodes": 2}
TIMED_OUT = {"state": "TIMEOUT", "time_limit_seconds": LENGTH}
CANCELLED = {"state": "CANCELLED"}
FIRST_HOUR = between(0, HOUR, 0.95)
XID = {fields.XIDS.name: between(HOUR, LENGTH, 1)}
SPINNING = {"dram": between(0, HOUR, 0.4), "power": between(0, HOUR, FULL_WATTS, 130)}
SLOWING = between(0, HOUR, 0.95, 0.35)
SIZED = {fields.MEMORY_TOTAL.name: 81_920}


def stalling(idle_seconds, shift_seconds=0):
    """Busy, but for this long in every ten minutes."""
    return lambda t: 0.95 * ((t + shift_seconds) % 600 < 600 - idle_seconds)


def stalling_after(*starts):
    return lambda t: 0.95 * (not any(start < t <= start + 300 for start in starts))


def counting(until_seconds, pause_seconds=60):
    """The annotations of a job that counts a step at this interval."""
    times = range(0, until_seconds + 1, pause_seconds)
    return [said(t, "train", steps=step) for step, t in enumerate(times)]


def ranks(*cores, **facts):
    """A job of one node with a rank for each of these loads."""
    programs = [program("solver", rank, load) for rank, load in enumerate(cores)]
    return surveyed(cpu_job({"cpus": len(cores)} | facts, cores=sum(cores)), *programs)


def writing(first, last, cores, facts=None):
    """A job that is blocked in writing for this time, and uses next to no CPU time then."""
    return surveyed(
        cpu_job(facts, cores=between(first, last, 0.02, cores)),
        program(cores=cores * (1 - (last - first) / LENGTH), blocked_seconds=last - first),
        blocked_seconds=integral(between(first, last, 1)),
        io_write_bytes=integral(between(first, last, 1e7)),
    )


def pinned(rank):
    return program(
        "solver", rank, 0.5, cpu_wait_seconds=HOUR, stacked_seconds=LENGTH, stacked_cpus="0"
    )


FAULTING = program(cores=0.1, major_faults=10**7, blocked_seconds=6500)
PAGING = {"blocked_seconds": 0.9, "paging_seconds": 0.9, "major_faults": 1500}
BLOCKED = program(cores=0.3, blocked_seconds=5000)

# By finding: jobs that must raise it and nothing else, and near misses that must raise nothing.
SCENARIOS = {
    "idle-gpu": (
        [gpu_job(gpu(), gpu(0)), gpu_job(gpu(0))],
        [gpu_job(gpu(), gpu(None)), gpu_job(gpu(), gpu(0, device_share=0.5))],
    ),
    "unused-node": (
        [
            cpu_job(TWO, {"n2": {"host": host(0)}}),
            gpu_job(gpu(), facts=TWO, on={"n2": {"host": host(0), "gpus": [gpu(0)]}}),
        ],
        [gpu_job(gpu(), facts=TWO, on={"n2": {"host": host(0)}})],
    ),
    "mostly-idle-gpu": (
        [gpu_job(gpu(lambda t: 0.9 * (t % 1200 < 120))), gpu_job(gpu(0.2))],
        [gpu_job(gpu(0.55))],
    ),
    "low-gpu": (
        [
            gpu_job(gpu(0.27)),
            gpu_job(gpu(0.4), cores=6),  # Its CPUs are not full, so it is not starved.
            gpu_job(gpu(0.3, mebibytes=3000)),  # Too busy for a MIG slice.
        ],
        [
            gpu_job(gpu(0.5)),
            gpu_job(
                gpu(between(240, 400, 0.95)), facts={"seconds": 400, "time_limit_seconds": 600}
            ),
        ],
    ),
    "periodic-stalls": (
        [gpu_job(gpu(stalling(180)), gpu(stalling(180)), facts=TWO), gpu_job(gpu(stalling(360)))],
        [
            gpu_job(gpu(stalling(60))),
            gpu_job(gpu(stalling(150)), gpu()),
            gpu_job(gpu(stalling(180)), gpu(stalling(180, 300))),  # They take turns.
            gpu_job(gpu(stalling_after(300, 900, 3000, 4100, 6800))),
        ],
    ),
    "slowdown": (
        [gpu_job(gpu(SLOWING), gpu(SLOWING), facts=TWO), gpu_job(gpu(between(0, 900, 0.95, 0.1)))],
        [
            gpu_job(gpu(between(0, HOUR, 0.95, 0.65))),
            gpu_job(gpu(SLOWING), events=[said(0, "train"), said(HOUR, "evaluate")]),
        ],
    ),
    "gpu-memory-full": (
        [
            gpu_job(gpu(mebibytes=lambda t: 77_000 + 4000 * t / LENGTH, **SIZED)),
            gpu_job(
                gpu(mebibytes=between(LENGTH - 20, LENGTH, 81_000, 60_000), **SIZED),
                facts={"state": "FAILED"},
            ),
        ],
        [
            gpu_job(gpu(mebibytes=81_000, **SIZED), facts={"state": "FAILED"}),
            gpu_job(gpu(mebibytes=lambda t: 81_000 * t / LENGTH)),  # Its size is unknown.
        ],
    ),
    "io-bound": (
        [
            writing(0, LENGTH, 0, CANCELLED),
            writing(6000, LENGTH, 7.5),  # It is no idle tail.
            writing(0, 1200, 7.5),
            writing(3000, 4200, 7.5),  # Nor is this a hang.
            surveyed(cpu_job(cores=0.3, gib=1), BLOCKED, blocked_seconds=0.7),
            surveyed(cpu_job(cores=0.1), program(cores=0.1, read_bytes=1), io_read_bytes=2e8),
            surveyed(gpu_job(gpu(0.3), cores=0.3), BLOCKED, blocked_seconds=0.7),
            surveyed(cpu_job(cores=0.1), FAULTING, **PAGING),  # It maps a file, and reads it once.
        ],
        [
            surveyed(gpu_job(gpu()), BLOCKED, blocked_seconds=0.7, io_read_bytes=2e8),
            surveyed(cpu_job(), program(cores=7.2), BLOCKED, blocked_seconds=0.7),
            writing(6800, LENGTH, 7.5),
        ],
    ),
    "memory-thrashing": (
        [
            surveyed(cpu_job(cores=0.1, gib=1), FAULTING, memory_refault_bytes=1e8, **PAGING),
            surveyed(cpu_job(cores=0.1, gib=63), FAULTING, memory_stall_seconds=0.8, **PAGING),
            surveyed(cpu_job(cores=1), program(), memory_refault_bytes=1e9, major_faults=8000),
        ],
        [
            surveyed(cpu_job(), program(cores=7.5), memory_refault_bytes=1e8, major_faults=0),
            surveyed(gpu_job(gpu()), FAULTING, memory_refault_bytes=1e8, **PAGING),
        ],
    ),
    "bad-binding": (
        [surveyed(cpu_job({"cpus": 2}, cores=1), pinned(0), pinned(1), cpu_wait_seconds=1)],
        [surveyed(cpu_job(), program(cores=7.5, stacked_seconds=600, stacked_cpus="0"))],
    ),
    "cpu-contention": (
        [
            surveyed(
                cpu_job(cores=8),
                program(cores=8, cpu_wait_seconds=24 * LENGTH),
                cpu_wait_seconds=24,
            ),
            surveyed(cpu_job(cores=4), program(cores=4), cpu_wait_seconds=4),  # Others took them.
            surveyed(cpu_job(cores=5), program(cores=5), cpu_wait_seconds=1.5),
            surveyed(cpu_job(cores=8), cpu_stall_seconds=0.9, cpu_wait_seconds=8),
        ],
        [
            surveyed(cpu_job(cores=8), program(cores=8), cpu_wait_seconds=2),
            surveyed(gpu_job(gpu(), cores=8), program(cores=8), cpu_wait_seconds=24),
        ],
    ),
    "rank-imbalance": (
        [ranks(0.3, 0.3, 1, 0.3), ranks(0.4, 1), ranks(1, 1, 0.2, 1)],
        [ranks(0.9, 1, 0.8, 0.9), ranks(0.05, 1, 1, 1)],  # Rank 0 only hands out the work.
    ),
    "idle-start": (
        [gpu_job(gpu(between(6000, LENGTH, 0.95))), cpu_job(cores=between(HOUR, LENGTH, 7.5))],
        [gpu_job(gpu(between(700, LENGTH, 0.95))), gpu_job(gpu(between(700, LENGTH, 0.95, None)))],
    ),
    "idle-tail": (
        [gpu_job(gpu(FIRST_HOUR)), gpu_job(gpu(FIRST_HOUR), cores=between(0, HOUR, 3))],
        [gpu_job(gpu(between(0, LENGTH - 700, 0.95)))],
    ),
    "idle-pause": (
        [gpu_job(gpu(between(2000, 5000, 0, 0.95)))],
        [gpu_job(gpu(between(2000, 3000, 0, 0.95)))],
    ),
    "hang": (
        [
            gpu_job(gpu(FIRST_HOUR), cores=between(0, HOUR, 3), facts=TIMED_OUT),
            gpu_job(gpu(1, dram=between(0, HOUR, 0.4)), gpu(FIRST_HOUR), facts=TIMED_OUT),
            cpu_job(cores=between(1000, 5000, 0, 7.5)),
            gpu_job(gpu(1, **SPINNING)),
            gpu_job(*[gpu(1, **SPINNING)] * 3, gpu(FIRST_HOUR), facts=TWO | TIMED_OUT),
            gpu_job(
                gpu(1, dram=between(1000, 4000, 0, 0.4), power=between(1000, 4000, 130, FULL_WATTS))
            ),
            gpu_job(gpu(), facts=TIMED_OUT, events=counting(HOUR)),
        ],
        [
            cpu_job(cores=between(1000, 1800, 0, 7.5)),
            gpu_job(gpu(between(1000, 2500, 0, 0.95))),  # The CPUs work meanwhile.
            gpu_job(gpu(1, dram=between(0, HOUR, 0.4))),  # It completed.
            gpu_job(*[gpu(1, dram=between(0, 60, 0.4, 0.005))] * 2, facts={"state": "CANCELLED"}),
            gpu_job(gpu(1, dram=0), facts={"state": "CANCELLED"}),  # It never needed memory.
            gpu_job(gpu(), events=counting(HOUR)),  # It completed.
            gpu_job(gpu(), facts=CANCELLED, events=[*counting(HOUR), said(HOUR + 5, "evaluate")]),
            gpu_job(gpu(), facts=CANCELLED, events=counting(6000, pause_seconds=1500)),
            gpu_job(gpu(1, power=SPINNING["power"])),  # Its memory traffic goes on.
            gpu_job(gpu(1, **SPINNING, **{fields.POWER_LIMIT.name: between(0, HOUR, 700, 130)})),
        ],
    ),
    "low-sm-activity": (
        [gpu_job(gpu(sm=0.15, tensor=0))],
        [gpu_job(gpu(sm=0.3)), gpu_job(gpu(sm=None))],
    ),
    "data-starved": (
        [
            gpu_job(gpu(0.2), cores=7.9),
            gpu_job(gpu(lambda t: 0.95 * (t % 60 < 20))),
            surveyed(gpu_job(gpu(0.55), cores=1.2), program(busiest_is_worker=True)),
            surveyed(gpu_job(gpu(0.32), cores=1), program()),
        ],
        [
            gpu_job(gpu(0.65), cores=7.9),
            surveyed(gpu_job(gpu(0.55), cores=1), program()),
            surveyed(gpu_job(gpu(), cores=1.2), program(busiest_is_worker=True)),
            gpu_job(gpu(0.55), cores=6),
            gpu_job(gpu(0.5), cores=8, events=[process("gmx")]),
        ],
    ),
    "no-tensor-cores": (
        [gpu_job(gpu(tensor=0), events=[process("python3.12")])],
        [
            gpu_job(gpu(tensor=0.02)),
            gpu_job(gpu(tensor=None)),
            gpu_job(gpu(tensor=0, fp64=0.5)),
            gpu_job(gpu(tensor=0), events=[process("gmx")]),
        ],
    ),
    "gpu-imbalance": (
        [
            gpu_job(gpu(0.4), gpu(0.95), gpu(0.4)),
            gpu_job(gpu(), gpu(), gpu(sm=0.3)),
            # One works on alone, so the mean of power falls as in a hang.
            gpu_job(gpu(1, dram=None), *[gpu(FIRST_HOUR, dram=None)] * 5),
        ],
        [gpu_job(gpu(0.7), gpu(0.95), gpu(0.7))],
    ),
    "node-imbalance": (
        [
            cpu_job(TWO, {"n2": {"host": host(2)}}),
            gpu_job(gpu(), gpu(), facts=TWO, on={"n2": {"gpus": [gpu(0.4)] * 2}}),
        ],
        [cpu_job(TWO, {"n2": {"host": host(5.5)}})],
    ),
    "fits-mig": ([gpu_job(gpu(0.1, mebibytes=3000))], [gpu_job(gpu(0.55, mebibytes=3000))]),
    "serial-code": ([cpu_job(cores=1)], [cpu_job({"cpus": 1}, cores=1), gpu_job(gpu(), cores=1)]),
    "low-cpu": (
        [
            cpu_job(cores=3),
            cpu_job(TWO, cores=0.5),
            cpu_job(cores=0.03),  # It never worked, so it has no idle start or tail.
            cpu_job({"state": "CANCELLED"}, cores=0.03),  # Nor did it work and then hang.
            gpu_job(gpu(), facts={"cpus": 64}),
            cpu_job(cores=lambda t: 8 * (t % 80 == 0)),
        ],  # A mean of one, in bursts.
        [cpu_job(cores=5.4), gpu_job(gpu(), facts={"cpus": 16})],
    ),
    "excess-memory": (
        [cpu_job(gib=4), cpu_job(gib=4, kernel_gib=63)],
        [
            cpu_job(gib=33),
            cpu_job({"memory_bytes": 4 * GIB}, gib=1),
            cpu_job({"state": "FAILED"}, gib=4),
        ],
    ),
    "near-memory-limit": ([cpu_job(gib=62)], [cpu_job(gib=60), cpu_job(gib=48, kernel_gib=64)]),
    "memory-leak": (
        [cpu_job(gib=lambda t: 5 + 57 * t / LENGTH)],
        [
            cpu_job(gib=lambda t: min(50, 5 + 90 * t / LENGTH)),
            cpu_job(gib=lambda t: 50 * (1 - math.exp(-3 * t / LENGTH))),
            cpu_job(gib=lambda t: 10 + 40 * (t % 900) / 900),
            cpu_job(gib=lambda t: 40 + 5 * t / LENGTH),
        ],
    ),
    "out-of-memory": (
        [cpu_job({"state": "OUT_OF_MEMORY"}, gib=lambda t: 64 * t / LENGTH, oom_kills=1)],
        [cpu_job({"state": "FAILED"})],
    ),
    "excess-time": (
        [cpu_job({"time_limit_seconds": 48 * HOUR})],
        [
            cpu_job({"time_limit_seconds": 5 * HOUR}),
            cpu_job({"time_limit_seconds": 48 * HOUR, "state": "FAILED"}),
        ],
    ),
    "failed-step": (
        [cpu_job({"highest_step_exit_code": 3}, gib=4)],
        [cpu_job({"highest_step_exit_code": 3, "state": "FAILED"})],
    ),
    "timeout": ([gpu_job(gpu(), facts=TIMED_OUT)], [cpu_job({"time_limit_seconds": LENGTH + 1})]),
    "gpu-throttled": (
        [gpu_job(gpu(0.5), gpu(0.5), gpu(clock_event_reasons=0x40))],
        [
            gpu_job(gpu(clock_event_reasons=0x4)),
            gpu_job(gpu(clock_event_reasons=between(0, 300, 0x40))),
        ],
    ),
    "gpu-errors": (
        [
            gpu_job(gpu(FIRST_HOUR, last_xid_code=79, **XID), facts=TIMED_OUT),
            gpu_job(gpu(**{fields.REMAP_FAILURE.name: 1})),
        ],
        [
            gpu_job(gpu(**{fields.UNCORRECTABLE_ROWS.name: 1})),
            gpu_job(gpu(last_xid_code=13, **XID)),
            gpu_job(gpu(last_xid_code=79, **{fields.XIDS.name: 1})),
        ],
    ),
}
HEALTHY = [
    cpu_job(),
    cpu_job(TWO),
    gpu_job(gpu()),
    gpu_job(*[gpu(between(120, LENGTH - 60, 0.97))] * 4, facts=TWO),
    gpu_job(gpu(lambda t: 0.95 * (t % 900 > 40))),  # Checkpoints.
    gpu_job(gpu(sm=None, tensor=None, dram=None)),
]
