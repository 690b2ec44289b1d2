"""A Slurm job's cgroup, v1 or v2: finding it, watching its steps, and keeping its files open.

The cgroup appears after the prolog and is gone before the epilog, so the last moment to read
its counters is when a step's directory is removed. We hear of that through dnotify rather than
inotify: root has only 128 inotify instances by default, and slurmstepd needs them too.
"""

from __future__ import annotations

import errno
import fcntl
import glob
import math
import os
import signal
import time
from contextlib import suppress
from typing import Literal

from kempnerpulse.core.cpu_lists import parse_cpu_list

from .kernel_file import KernelFile
from .oom import OomEvents
from .signals import Listener

SIGNALS = frozenset({signal.SIGIO, signal.SIGTERM})  # Block these before starting any thread.

# Version 1 has a directory for each controller. With proctrack/cgroup alone, only the last exists.
_V1_CONTROLLERS = ("cpuacct", "memory", "cpuset", "freezer")
_UNIFIED = ""  # Stands for the controller under version 2, which has one directory for all.
_USUAL_FILE_BYTES = 8192
_UNLIMITED_BYTES = 2**62
_SETTLE_SECONDS = 2.0  # Slurm builds the cgroup piece by piece.


class JobCgroup:
    """The `JobScope` of a Slurm job."""

    def __init__(
        self, job_id: str, node: str, sluid: str | None = None, root: str = "/sys/fs/cgroup"
    ) -> None:
        unified = os.path.exists(f"{root}/cgroup.controllers")
        self.cgroup_version: Literal[1, 2] | None = 2 if unified else 1
        self.present = False
        self.ended = False
        self.counts_all_cpu_time = True
        self.steps: frozenset[str] = frozenset()
        self.cpus: frozenset[int] = frozenset()
        self.memory_limit_bytes: int | None = None
        self.oom_events = OomEvents()
        self._names = [f"job_{job_id}", *filter(None, [sluid])]
        self._patterns = self._search_patterns(glob.escape(root), glob.escape(node))
        self._directories: dict[str, str] = {}  # By controller: a path through our descriptor.
        self._files: dict[str, KernelFile | None] = {}  # None: it was not there when last sought.
        self._listed: set[tuple[str, str]] = set()
        self._leaving: set[str] = set()
        self._found_at = math.inf
        self._created_at = time.monotonic()
        self._changed = False
        self._removed = False
        self._listener = Listener(SIGNALS)
        self._memory_path = ""

    @property
    def found(self) -> bool:
        """Whether the cgroup has been seen, even if it is gone now."""
        return bool(self._directories)

    def refresh(self) -> None:
        if time.monotonic() < self._found_at + _SETTLE_SECONDS:
            self._attach()
        self.present = self.found and not self._removed
        if self.cgroup_version == 1:  # Where it is the only file, this read shows the removal.
            self.counter("freezer.state")
        if self._changed:
            self._read_limits()
            self._changed = False

    def counter(self, file_name: str) -> bytes | None:
        if file_name not in self._files:
            self._files[file_name] = self._open(file_name)
        file = self._files[file_name]
        if file is None or self._removed:
            return None
        try:
            text = file.head(_USUAL_FILE_BYTES)
            return text if len(text) < _USUAL_FILE_BYTES else file.text()
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
        self._removed = self.ended = True
        self.present = False
        self.steps = frozenset()
        return None

    def pids(self) -> set[int]:
        found: set[int] = set()
        if top := self._directories.get("freezer") or self._directories.get(_UNIFIED):
            for directory, _, _ in os.walk(f"{top}/"):
                # A step can end while it is being read.
                with suppress(OSError), open(f"{directory}/cgroup.procs") as file:
                    found.update(map(int, file))
        return found

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.found and (now := time.monotonic()) < deadline:
            pause = min(max(0.01, (now - self._created_at) / 10), deadline - now)
            if self._sleep(pause) or self._attach():
                return True
        return self._sleep(deadline - time.monotonic())

    def step_of(self, pid: int) -> str | None:
        with suppress(OSError), open(f"/proc/{pid}/cgroup") as file:
            for line in file:
                parts = [*line.rstrip().split("/"), ""]
                for name in set(self._names).intersection(parts):
                    return parts[parts.index(name) + 1].removeprefix("step_")
        return None

    def _search_patterns(self, root: str, node: str) -> dict[str, list[str]]:
        """For each controller, the places where Slurm may put the job's directory."""
        if self.cgroup_version == 1:
            parents = ("slurm", f"slurm_{node}")
            return {
                controller: [f"{root}/{controller}/{p}/uid_*/{self._names[0]}" for p in parents]
                for controller in _V1_CONTROLLERS
            }
        return {
            _UNIFIED: [
                f"{root}/{'*.slice/' * depth}{prefix}slurmstepd.scope/{glob.escape(name)}"
                for depth in (1, 2, 3)
                if depth == 1 or not os.path.isdir(f"{root}/system.slice/slurmstepd.scope")
                for prefix in ("", f"{node}_")
                for name in self._names
            ]
        }

    def _open(self, file_name: str) -> KernelFile | None:
        controller = file_name.partition(".")[0] if self.cgroup_version == 1 else _UNIFIED
        if directory := self._directories.get(controller):
            with suppress(OSError):
                return KernelFile(f"{directory}/{file_name}")
        return None

    def _sleep(self, seconds: float) -> bool:
        heard = self._listener.wait(seconds)
        if heard is None:
            return False
        if heard.number == signal.SIGTERM:
            self.ended = True
        self._attach()
        return True

    def _attach(self) -> bool:
        """Open whatever has appeared, and list the steps. True once anything is there."""
        for controller, patterns in self._patterns.items():
            if controller not in self._directories:
                path = next((hit for p in patterns for hit in glob.glob(p)), None)
                if path is not None:
                    with suppress(OSError):
                        self._watch(controller, path)
        for file_name, file in self._files.items():
            self._files[file_name] = file or self._open(file_name)
        self._list_steps()
        self._changed = True
        return self.found

    def _watch(self, controller: str, path: str) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        # By its path, since listing the descriptor itself closes a duplicate and ends the watch.
        self._directories[controller] = f"/proc/self/fd/{fd}"
        self._found_at = min(self._found_at, time.monotonic())
        if controller == "memory":
            self._memory_path = path
            self.oom_events.follow(path)
        fcntl.fcntl(fd, fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_MULTISHOT)

    def _list_steps(self) -> None:
        listed: set[tuple[str, str]] = set()
        for controller, directory in self._directories.items():
            with suppress(OSError):
                names = (name for name in os.listdir(directory) if name.startswith("step_"))
                listed.update((controller, name.removeprefix("step_")) for name in names)
        # Under v1, a step lives from when its first directory is made until its first is removed.
        seen = {step for _, step in listed}
        self._leaving = (self._leaving | {step for _, step in self._listed - listed}) & seen
        self._listed = listed
        self.steps = frozenset(seen - self._leaving)
        for controller, step in listed:
            if controller == "memory" and step not in ("batch", "extern"):
                self.oom_events.follow(f"{self._memory_path}/step_{step}")

    def _read_limits(self) -> None:
        limit_file = "memory.limit_in_bytes" if self.cgroup_version == 1 else "memory.max"
        limit = (self.counter(limit_file) or b"").strip()
        if limit.isdigit() and int(limit) < _UNLIMITED_BYTES:
            self.memory_limit_bytes = int(limit)
        self._read_cpus()

    def _read_cpus(self) -> None:
        # Under v2 this is empty unless Slurm set it, whereas the effective one may be inherited.
        if cpu_list := (self.counter("cpuset.cpus") or b"").strip():
            self.cpus = parse_cpu_list(cpu_list.decode())
