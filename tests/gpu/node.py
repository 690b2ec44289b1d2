"""The installed hooks around a job, on a machine without Slurm. It does what slurmd would."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

KPULSE = [sys.executable, "-m", "kempnerpulse"]
_CONTROLLERS = "cpuacct", "memory", "freezer"
_TOP = Path("/sys/fs/cgroup")


def _own_cgroups():
    """This process's cgroups, by where they are mounted below _TOP."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {names: path for _, names, path in lines}
    if (_TOP / "cgroup.controllers").exists():
        return {"": Path(f"{_TOP}{paths['']}")}
    return {
        name: Path(f"{_TOP}/{name}{path}")
        for names, path in paths.items()
        for name in set(names.split(",")).intersection(_CONTROLLERS)
    }


def why_no_hooks():
    """What this machine lacks for a `HookedNode`, or None."""
    if os.geteuid() != 0:
        return "the hooks need root"
    if not all(os.access(path, os.W_OK) for path in _own_cgroups().values()):
        return "the hooks need a cgroup for the job, and none can be made here"
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        return "the hooks need private namespaces"
    return None


class HookedNode(ExitStack):
    """Its cgroups are nested under the caller's, and the hooks see only those."""

    def __init__(self, root, config, device, cpus):
        super().__init__()
        self._root, self._cpus = root, cpus
        (root / "gres.conf").write_text(f"Name=gpu File=/dev/nvidia{device.minor}\n")
        setup = "setup", "--prefix", root / "hooks", "--config", config
        subprocess.run([*KPULSE, *setup], check=True, capture_output=True)
        self._cgroups = {name: path / root.name for name, path in _own_cgroups().items()}
        for path in self._cgroups.values():
            path.mkdir()
            self.callback(_remove, path)

    def run(self, job_id, command, env):
        """Run the prolog, the command in the job's cgroup, and the epilog."""
        self._hook("prolog", job_id)
        inside = "system.slice/slurmstepd.scope" if "" in self._cgroups else "slurm/uid_0"
        steps = [path / inside / f"job_{job_id}/step_batch" for path in self._cgroups.values()]
        for step in steps:
            step.mkdir(parents=True)
        join = "".join(f"echo $$ >{shlex.quote(str(step))}/cgroup.procs; " for step in steps)
        pinned = "taskset", "--cpu-list", ",".join(map(str, self._cpus)), *command
        try:
            subprocess.run(["sh", "-ec", f'{join}exec "$@"', "sh", *pinned], env=env, check=True)
        finally:
            for step in steps:
                _remove(step)
            self._hook("epilog", job_id, SLURM_JOB_EXIT_CODE="0", SLURM_JOB_EXIT_CODE2="0:0")

    def _hook(self, name, job_id, **more):
        # The cgroups are held elsewhere while a directory of our own covers the real ones.
        view = self._root / "cgroups"
        mounts = [
            f"mkdir -p {view}/{at}; mount --bind {shlex.quote(str(path))} {view}/{at}"
            for at, path in self._cgroups.items()
        ]
        script = "; ".join([*mounts, f"mount --rbind {view} {_TOP}", f"{self._root}/hooks/{name}"])
        drivers = ("LD_LIBRARY_PATH", "NVML_SCENARIO", "PATH")
        env = {key: os.environ[key] for key in drivers if key in os.environ} | {
            "SLURM_CONF": str(self._root / "slurm.conf"),  # There is none, but gres.conf is beside.
            "SLURM_CLUSTER_NAME": "test",
            "SLURMD_NODENAME": "n1",
            "SLURM_JOB_NODELIST": "n1",
            "SLURM_JOB_ID": str(job_id),
            "SLURM_JOB_UID": "0",
            "SLURM_JOB_GID": "0",
            "SLURM_JOB_USER": "root",
            "SLURM_JOB_GPUS": "0",
            "SLURM_JOB_CPUS_PER_NODE": str(len(self._cpus)),
        }
        private = "unshare", "--mount", "--net", "sh", "-ec", script
        subprocess.run(private, env=env | more, check=True)


class PlainNode(ExitStack):
    """The same through `kpulse run`, where the hooks cannot be had."""

    def __init__(self, root, config, device, cpus):
        super().__init__()
        self._prefix = "taskset", "--cpu-list", ",".join(map(str, cpus)), *KPULSE, "run", "--quiet"
        self._config = config

    def run(self, job_id, command, env):
        """Run the command."""
        options = "--config", self._config, "--job-id", str(job_id), "--"
        subprocess.run([*self._prefix, *options, *command], env=env, check=True)


def _remove(cgroup):
    """Remove a cgroup and those in it, once their processes have ended."""
    deadline = time.monotonic() + 30
    while cgroup.exists() and time.monotonic() < deadline:
        for directory, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)
        time.sleep(0.05 * cgroup.exists())
