"""A Slurm job's cgroup, v1 or v2.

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

from .oom import OomEvents
from .scope import Counter, Usage, keyed
from .signals import Listener

SIGNALS = frozenset({signal.SIGIO, signal.SIGTERM})  # Block these before starting any thread.

_V1_FILES = {
    "cpuacct": ("cpuacct.usage",),
    "memory": (
        "memory.stat",
        "memory.max_usage_in_bytes",
        "memory.limit_in_bytes",
        "memory.oom_control",
    ),
    "cpuset": ("cpuset.cpus",),
    "freezer": ("freezer.state",),  # All there is with proctrack/cgroup alone.
}
_V2_FILES = (
    "cpu.stat",
    "memory.stat",
    "memory.peak",
    "memory.max",
    "memory.events",
    "cpuset.cpus",  # Empty unless Slurm set it; the effective one may be inherited.
)
_LIMIT_FILES = {"memory.max", "memory.limit_in_bytes", "cpuset.cpus"}
_UNLIMITED_BYTES = 2**62
_SETTLE_SECONDS = 2.0  # Slurm builds the cgroup piece by piece.


class JobCgroup:
    def __init__(
        self, job_id: str, node: str, sluid: str | None = None, root: str = "/sys/fs/cgroup"
    ) -> None:
        self.ended = False
        self.steps: frozenset[str] = frozenset()
        self.cpus: frozenset[int] = frozenset()
        self.memory_limit_bytes: int | None = None
        self._names = [f"job_{job_id}", *filter(None, [sluid])]
        self._unified = os.path.exists(f"{root}/cgroup.controllers")
        self._patterns = self._search_patterns(glob.escape(root), glob.escape(node))
        self._directories: dict[str, int] = {}
        self._files: dict[str, Counter] = {}
        self._listed: set[tuple[str, str]] = set()
        self._leaving: set[str] = set()
        self._found_at = math.inf
        self._created_at = time.monotonic()
        self._changed = False
        self._listener = Listener(SIGNALS)
        self._oom_events, self._memory_path = OomEvents(), ""

    @property
    def found(self) -> bool:
        return bool(self._directories)

    def read(self) -> Usage | None:
        settling = time.monotonic() < self._found_at + _SETTLE_SECONDS
        if settling:
            self._attach()
        limits, self._changed = self._changed, False
        try:
            texts = {n: f.text() for n, f in self._files.items() if limits or n not in _LIMIT_FILES}
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
            self.ended, self.steps = True, frozenset()
            return None
        if not texts:
            return None
        if limits:
            self._read_limits(texts)
        return _v2_usage(texts) if self._unified else _v1_usage(texts, self._oom_events.count())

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
        if not self._unified:
            parents = ("slurm", f"slurm_{node}")
            return {
                controller: [f"{root}/{controller}/{p}/uid_*/{self._names[0]}" for p in parents]
                for controller in _V1_FILES
            }
        return {
            "": [
                f"{root}/{'*.slice/' * depth}{prefix}slurmstepd.scope/{glob.escape(name)}"
                for depth in (1, 2, 3)
                if depth == 1 or not os.path.isdir(f"{root}/system.slice/slurmstepd.scope")
                for prefix in ("", f"{node}_")
                for name in self._names
            ]
        }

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
        listed: set[tuple[str, str]] = set()
        for controller, fd in self._directories.items():
            directory = f"/proc/self/fd/{fd}"  # listdir(fd) closes a duplicate, ending the watch.
            for name in _V1_FILES.get(controller, _V2_FILES):
                if name not in self._files:
                    with suppress(OSError):
                        self._files[name] = Counter(f"{directory}/{name}")
            with suppress(OSError):
                names = os.listdir(directory)
                listed.update((controller, n[5:]) for n in names if n.startswith("step_"))
        # v1 has a directory per controller: a step lives from the first made to the first removed.
        present = {step for _, step in listed}
        self._leaving = (self._leaving | {step for _, step in self._listed - listed}) & present
        self._listed, self.steps = listed, frozenset(present - self._leaving)
        for controller, step in listed:
            if controller == "memory" and step not in ("batch", "extern"):
                self._oom_events.follow(f"{self._memory_path}/step_{step}")
        self._changed = True
        return self.found

    def _watch(self, controller: str, path: str) -> None:
        fd = self._directories[controller] = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._found_at = min(self._found_at, time.monotonic())
        if controller == "memory":
            self._memory_path = path
            self._oom_events.follow(path)
        fcntl.fcntl(fd, fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_MULTISHOT)

    def _read_limits(self, texts: dict[str, bytes]) -> None:
        limit = (texts.get("memory.max") or texts.get("memory.limit_in_bytes", b"")).strip()
        if limit.isdigit() and int(limit) < _UNLIMITED_BYTES:
            self.memory_limit_bytes = int(limit)
        cpu_list = texts.get("cpuset.cpus", b"").strip()
        if cpu_list:
            ranges = [piece.split(b"-") for piece in cpu_list.split(b",")]
            self.cpus = frozenset(c for r in ranges for c in range(int(r[0]), int(r[-1]) + 1))


def _v1_usage(texts: dict[str, bytes], oom_events: int) -> Usage:
    stat = texts.get("memory.stat", b"")
    shared = keyed(stat, b"total_shmem ")
    shared = 0.0 if math.isnan(shared) else shared  # Not listed before Linux 4.12.
    kills = keyed(texts.get("memory.oom_control", b""), b"oom_kill ")
    return Usage(
        float(texts.get("cpuacct.usage", "nan")) / 1e9,
        keyed(stat, b"total_rss ") + shared,
        keyed(stat, b"total_cache ") - shared,
        float(texts.get("memory.max_usage_in_bytes", "nan")),
        max(oom_events, kills) if oom_events else kills,
    )


def _v2_usage(texts: dict[str, bytes]) -> Usage:
    stat = texts.get("memory.stat", b"")
    shared = keyed(stat, b"shmem ")
    return Usage(
        keyed(texts.get("cpu.stat", b""), b"usage_usec ") / 1e6,
        keyed(stat, b"anon ") + shared,
        keyed(stat, b"file ") - shared,
        float(texts.get("memory.peak", "nan")),
        keyed(texts.get("memory.events", b""), b"oom_kill "),
    )
