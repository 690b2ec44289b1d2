"""Puts the rules' lines into the form in which the job asked for its resources.

Rules speak of `--nodes`, `--ntasks`, `--cpus-per-task`, `--gres=gpu:N`, `--mem` and `--time`. A job
may instead ask by the node, the CPU or the GPU, and then one change would bring others with it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from kempnerpulse.core.slurm_records import Request
from kempnerpulse.core.slurm_syntax import parse_bytes, parse_int

from .case import Case, Line
from .sbatch import AS_BEFORE, UNCHANGED_REASON, size_text

_GPU_OPTIONS = ("--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")


def amount_of(line: Line) -> float:
    """How much a rule's line asks for: a count, bytes or seconds."""
    name, _, value = line.option.partition("=")
    if name == "--mem":
        return parse_bytes(value) or 0
    if name == "--time":
        days, _, clock = value.rpartition("-")
        hours, minutes, _ = map(int, clock.split(":"))
        return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60
    return parse_int(value.rpartition(":")[2]) or 0


def written_options(request: Request) -> set[str] | None:
    """The resource options that the user wrote, or None unless all of them are known."""
    if request["script_options"] is None or request["command_options"] is None:
        return None
    return {*request["script_options"], *request["command_options"]}


def has_uneven_nodes(case: Case) -> bool:
    """True if the job had more CPUs on some nodes than on others."""
    return len({node["cpus"] for node in case.report["nodes"] if node["cpus"]}) > 1


class Rewording:
    """The rules' lines in a request's own form, and the options that must then be deleted."""

    def __init__(self, case: Case, request: Request, lines: Iterable[Line]) -> None:
        self._case = case
        self._request = request
        self._written = written_options(request)
        self._wanted: dict[str, Line] = {}
        for line in lines:
            self._wanted.setdefault(line.option.partition("=")[0], line)
        self.lines: list[Line] = []
        self.remove: list[str] = []

        job = case.job
        old_nodes = job["node_count"] or 1
        self._old_gpus_per_node = (job["gpus"] or 0) // old_nodes
        # Tasks may be spread unevenly, and the rules speak of the largest node.
        self._old_cpus_per_node = max(
            (node["cpus"] for node in case.report["nodes"] if node["cpus"]),
            default=max(1, (job["cpus"] or 1) // old_nodes),
        )
        self._nodes = self._amount("--nodes", old_nodes)
        self._tasks_per_node = max(1, self._amount("--ntasks", job["tasks"] or 1) // self._nodes)
        if "--ntasks" not in self._wanted and has_uneven_nodes(case) and not request["exclusive"]:
            share = self._old_cpus_per_node / (job["cpus"] or self._old_cpus_per_node)
            self._tasks_per_node = max(1, round((job["tasks"] or 1) * share))
        self._gpus_per_node = self._amount("--gres", self._old_gpus_per_node)
        self._cpus_per_node = self._old_cpus_per_node
        if self._wanted.keys() & {"--ntasks", "--cpus-per-task"} and not request["cpus_per_gpu"]:
            per_task = self._amount("--cpus-per-task", request["cpus_per_task"] or 1)
            self._cpus_per_node = self._tasks_per_node * per_task

        self._keep("--nodes")
        self._reword_tasks()
        self._reword_gpus()
        self._reword_cpus()
        self._reword_memory()
        self._keep("--time")

    def _amount(self, name: str, otherwise: int) -> int:
        return int(amount_of(self._wanted[name])) if name in self._wanted else otherwise

    def _keep(self, name: str) -> None:
        if name in self._wanted:
            self.lines.append(self._wanted[name])

    def _may_have(self, name: str) -> bool:
        return self._written is None or name in self._written

    def _delete(self, *names: str) -> None:
        self.remove += filter(self._may_have, names)

    def _reword_tasks(self) -> None:
        line = self._wanted.get("--ntasks")
        per_node = self._request["tasks_per_node"]
        if not line:
            return
        if not per_node:
            if self._may_have("--ntasks"):
                self.lines.append(line)
            return
        if "--nodes" in self._wanted:
            self.lines.append(Line(f"--ntasks-per-node={per_node}", AS_BEFORE))
        else:
            self.lines.append(line._replace(option=f"--ntasks-per-node={self._tasks_per_node}"))
        if self._written and "--ntasks" in self._written:
            self.lines.append(line)
        else:
            self._delete("--ntasks")

    def _reword_gpus(self) -> None:
        request = self._request
        option = request["gpu_option"]
        line = self._wanted.get("--gres")
        if not line and option == "--gpus" and "--nodes" in self._wanted:
            line = Line("", "as many on each node as before")
        if not line:
            return
        count = self._gpus_per_node
        if not count:
            option = "--gres"
            self._delete(*_GPU_OPTIONS[1:])
        elif option == "--gpus" and self._nodes > 1:  # Slurm may spread a total unevenly.
            option = "--gpus-per-node"
            self.remove.append("--gpus")
        elif option == "--gpus-per-task":
            line = line._replace(reason=f"was {request['gpu_count']} a task")
            self._gpus_per_node = count * self._tasks_per_node
        amount = f"{request['gpu_type']}:{count}" if request["gpu_type"] else str(count)
        if option in ("--gres", None):
            gres = [f"gpu:{amount}"] if count else []
            amount = ",".join([*gres, *request["other_gres"]]) or "none"
            if count:
                self._delete("--gpus", "--gpus-per-node")
        elif option != "--gpus" and self._written and "--gpus" in self._written:
            self.remove.append("--gpus")
        self.lines.append(line._replace(option=f"{option or '--gres'}={amount}"))

    def _reword_cpus(self) -> None:
        line = self._wanted.get("--cpus-per-task")
        if not self._request["cpus_per_gpu"]:
            self._keep("--cpus-per-task")
            return
        if line:
            self._cpus_per_node = self._tasks_per_node * int(amount_of(line))
        elif "--gres" in self._wanted:
            line = Line("", "as many CPUs as before")
        else:
            return
        if self._gpus_per_node:
            option = f"--cpus-per-gpu={math.ceil(self._cpus_per_node / self._gpus_per_node)}"
        else:
            option = f"--cpus-per-task={math.ceil(self._cpus_per_node / self._tasks_per_node)}"
            self.remove.append("--cpus-per-gpu")
        self.lines.append(line._replace(option=option))

    def _reword_memory(self) -> None:
        option = self._request["memory_option"] or "--mem"
        line = self._wanted.get("--mem")
        if option == "--mem" and self._request["memory_bytes"]:
            self._keep("--mem")
            return
        by_gpu = option == "--mem-per-gpu"
        units = self._gpus_per_node if by_gpu else self._cpus_per_node
        old_units = self._old_gpus_per_node if by_gpu else self._old_cpus_per_node
        limit_bytes = self._case.memory_limit_bytes
        if not line and units != old_units and limit_bytes:
            line = Line(f"--mem={size_text(limit_bytes)}", UNCHANGED_REASON)
        if not line:
            return
        if option == "--mem" or not units or not self._may_have(option):
            self.lines.append(line)
            self._delete("--mem-per-cpu", "--mem-per-gpu")
            return
        total = line.option.partition("=")[2]
        reason = f"{total} a node; {AS_BEFORE if line.reason == UNCHANGED_REASON else line.reason}"
        self.lines.append(
            Line(f"{option}={size_text(amount_of(line) / units)}", reason, line.certain)
        )
