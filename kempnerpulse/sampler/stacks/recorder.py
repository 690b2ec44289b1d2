"""The recorder of one run's stacks on one node: `python -I -m …sampler.stacks.recorder ORDER`.

Started by root, it opens its file and becomes the job's owner before it reads anything of the job.
Its standard output is the reading end of a pipe, and it leaves when that closes.
"""

from __future__ import annotations

import json
import os
import random
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from kempnerpulse.core.config import StackSettings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.stacks import problems
from kempnerpulse.sources.stacks.encoding import decode, encode
from kempnerpulse.sources.stacks.look import job_pids, take_look
from kempnerpulse.sources.stacks.model import Outline, StackRecording
from kempnerpulse.sources.stacks.owner import Owner
from kempnerpulse.sources.stacks.processes import descendants
from kempnerpulse.sources.stacks.py_spy import PySpy, die_with_parent

from .slots import Slots
from .start import Order
from .tally import Tally

_LIFELINE = 1
_FIRST_PAUSE_SECONDS = 1.0
_BUDGET_FRACTION = 0.01  # Of the job's CPUs on the node.
_MOST_MEMORY_BYTES = 256 << 20


def pause_seconds(settings: StackSettings, cpus: int, look_cpu_seconds: float) -> float:
    """The mean time until the next look: the interval, or longer if the budget needs that."""
    return max(settings.interval_seconds, look_cpu_seconds / (_BUDGET_FRACTION * cpus))


def _record(order: Order, slots: Slots, py_spy: PySpy) -> None:
    earlier = None
    with suppress(KpulseError):
        earlier = decode(slots.latest)
    tally = Tally(order.node, earlier)
    if order.asked:
        slots.write(tally.encoded(_cpu_seconds()))
    pids = _finder(order)
    pause = min(_FIRST_PAUSE_SECONDS, order.settings.interval_seconds)
    while not select.select([_LIFELINE], [], [], pause)[0]:
        before = _cpu_seconds()
        look = take_look(pids(), py_spy)
        if look.processes or (order.asked and tally.is_empty):
            tally.add(look)
            with suppress(OSError):  # The disk is full, and the next look tries again.
                slots.write(tally.encoded(_cpu_seconds()))
        # At uneven times, or a loop with the same period would always be seen at the same line.
        mean_seconds = pause_seconds(order.settings, order.cpus, _cpu_seconds() - before)
        pause = mean_seconds * random.uniform(0.5, 1.5)


def _finder(order: Order) -> Callable[[], Collection[int]]:
    if order.raw_id is None:
        return partial(descendants, order.ancestor or 0)
    return partial(_follow_job, JobCgroup(order.raw_id, order.node, order.sluid), order.raw_id)


def _follow_job(cgroup: JobCgroup, raw_id: str) -> Collection[int]:
    """The job's processes. This process also moves to its CPUs, so that no other job pays."""
    cgroup.wait(0)  # It takes in what Slurm has added to the cgroup since the last look.
    pids = job_pids(cgroup, raw_id)
    with suppress(OSError):  # Not every site gives a job CPUs of its own.
        os.sched_setaffinity(0, cgroup.cpus)
    return pids


def _cpu_seconds() -> float:
    """The CPU time of this process, and of every py-spy that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _yield_to_others() -> None:
    """Come after the samplers for CPU time, and before everyone when memory runs out."""
    os.nice(10)
    with suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _give_up(order: Order, slots: Slots, problem: str) -> None:
    """Put a problem into the recording, and keep what that already holds."""
    recording = StackRecording(Outline(order.node, 0, (), 0.0), (), {})
    with suppress(KpulseError):
        recording = decode(slots.latest)
    outline = recording.outline._replace(problems=(problem,))
    slots.write(encode(recording._replace(outline=outline)))


def main() -> None:
    """Record until the sampler, or `kpulse run`, has gone."""
    order = Order(*json.loads(sys.argv[1]))
    order = order._replace(settings=StackSettings(*order.settings))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGIO})  # A cgroup signals its changes.
    _yield_to_others()
    fd = os.open(order.path, os.O_RDWR | os.O_NOFOLLOW)
    if order.uid == 0:
        if order.asked:
            _give_up(order, Slots(fd), problems.ROOT)
        return
    if from_root := os.geteuid() == 0:
        Owner(order.uid, order.gid).become()
        die_with_parent()  # The owner may stop this process, and it must not outlast the job.
    slots = Slots(fd)
    try:
        _record(order, slots, PySpy(order.settings.py_spy, shielded=from_root))
    except Exception as error:
        _give_up(order, slots, f"The recorder stopped early: {repr(error)[:200]}. Tell an admin.")


if __name__ == "__main__":
    main()
