"""Tools to break the test cluster: timed hooks, jobs that wait, and a way into each node."""

import os
import shlex
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support import eventually, unavailable
from tests.support.runs import report_of
from tests.support.spools import journal_times, stored_times

from .lab import NODES, Lab, obstacle

FAST = "[sampler]\ninterval_seconds = 0.1\n"
# The epilog waits up to 2 s for a sampler. The rest is room for a busy host.
BOUND_SECONDS = {"prolog": 3, "epilog": 5}
TIMED = """\
#!/bin/sh
PATH=/usr/sbin:/usr/bin:/sbin:/bin
read -r began _ </proc/uptime
hook={hook}
[ -e /var/spool/instead ] && . /var/spool/instead
$before {root}/real/{hook}
status=$?
read -r ended _ </proc/uptime
echo {hook} $status $began $ended >>{root}/hooks.times
"""


class Rig(ExitStack):
    """A lab whose hooks are wrapped, so that tests can time them and inject faults."""

    def __init__(self, lab):
        super().__init__()
        self.lab = lab
        self._journals = {}
        self.setup()
        for hook in BOUND_SECONDS:
            (lab.root / "hooks" / hook).write_text(TIMED.format(hook=hook, root=lab.root))
        for node in NODES:  # Something that keeps the node's namespaces when slurmd is gone.
            slurmd = f"nsenter -t $(cat /run/slurmd.{node}.pid) --mount --uts --cgroup"
            lab.serve(f"keep-{node}", f"echo $$ >/run/{node}; exec {slurmd} sleep infinity")
            eventually(lambda n=node: lab.run(self._inside(n, "uname -n")).stdout.strip() == n)

    def setup(self):
        """Write kpulse's own hooks, which the timed ones call."""
        self.lab.sh(f"kpulse setup --prefix {self.lab.root}/real")

    def on(self, node, script, check=True):
        """The output of a script that runs as root in a node's namespaces."""
        return self.lab.sh(self._inside(node, script), check=check)

    def spool(self, node):
        """The path of a node's spool as the node sees it, whatever is mounted there."""
        keeper = self.lab.sh(f"cat /run/{node}").strip()
        return Path(f"/proc/{self.lab._init}/root/proc/{keeper}/root/var/spool/kpulse")

    def log(self, node):
        """The text of a node's kpulse log."""
        path = self.spool(node) / "kpulse.log"
        return path.read_text() if path.exists() else ""

    def logged(self, node, text):
        """Wait until a node's log has this text."""
        eventually(lambda: text in self.log(node), explain=self.lab.logs)

    def processes(self, pattern="kempnerpulse[.]"):
        """The ids of the cluster's processes that match, by default those of kpulse."""
        return self.lab.sh(f"pgrep -f '{pattern}'", check=False).split()

    def quiet(self):
        """Wait until no process of kpulse's is left."""
        eventually(lambda: not self.processes(), explain=self.lab.logs)

    @contextmanager
    def mounted(self, node, how, where):
        """Mount something on a node for a while."""
        self.on(node, f"mount {how} {where}")
        try:
            yield
        finally:
            self.on(node, f"umount -l {where}")

    @contextmanager
    def hooks(self, node, script):
        """Run a script ahead of each of a node's hooks, for a while.

        It finds the hook's name in $hook, and may set $before to a command to run it through.
        """
        (path := self.lab.root / node / "instead").write_text(script)
        try:
            yield
        finally:
            path.unlink()

    def start(self, nodes="n1", options="", last="true", sampled=True):
        """Submit a job that runs until `end`, and return its id once its samplers write rows."""
        return self.start_each([nodes], options, last, sampled)[0]

    def start_each(self, places=NODES, options="", last="true", sampled=True):
        """Like `start`, with one job for each list of nodes in `places`."""
        script = f"echo began; until [ -e go-$SLURM_JOB_ID ]; do sleep 0.2; done; {last}"
        jobs = [
            self.lab.submit(script, f"-w {nodes} --no-requeue {options}", at_once=True)
            for nodes in places
        ]
        for job, nodes in zip(jobs, places, strict=True):
            out = self.lab.work / f"slurm-{job}.out"
            eventually(lambda out=out: out.exists() and out.read_text(), explain=self.lab.logs)
            if sampled:
                for node in nodes.split(","):
                    self.watch(job, node, "gres" in options)
        return jobs

    def watch(self, job, node, gpus=False):
        """Keep a journal open, so that it can be read after its removal, and wait for rows."""
        eventually((path := self.spool(node) / f"{job}.0.journal").exists, explain=self.lab.logs)
        self._journals[job, node] = self.enter_context(open(path, "rb"))  # noqa: SIM115

        def has_rows():
            host_times, gpu_times = self.written(job, node)
            return len(gpu_times if gpus else host_times) > 2

        eventually(has_rows, explain=self.lab.logs)

    def written(self, job, node):
        """The times of the host's rows and of the GPUs' rows in a watched journal."""
        return journal_times(self._journals[job, node])

    def end(self, *jobs, state="COMPLETED"):
        """Let jobs finish, and check that they end in this state."""
        for job in jobs:
            (self.lab.work / f"go-{job}").touch()
        for job in jobs:
            eventually(lambda job=job: not self.lab.sh(f"squeue -h -j {job}"))
            assert self.lab.sh(f"squeue -h -t all -j {job} -o %T").strip() == state

    def files(self, job):
        """A job's files in the store."""
        return list(self.lab.store.glob(f"jobs/*/*/{job}@*.h5"))

    def whole(self, job):
        """The job's report, once its one file holds every sample that reached a journal."""
        eventually(lambda: self.files(job), explain=self.lab.logs)
        (path,) = self.files(job)
        nodes = [node for node in NODES if (job, node) in self._journals]
        assert nodes
        for node in nodes:
            assert stored_times(path, node) == self.written(job, node)
            self._journals.pop((job, node)).close()
        return report_of(path)

    def check_hooks(self):
        """Check that every hook since the last check exited with 0, and soon enough."""
        path = self.lab.root / "hooks.times"
        for hook, status, began, ended in map(str.split, path.read_text().splitlines()):
            assert status == "0"
            assert float(ended) - float(began) < BOUND_SECONDS[hook], hook
        path.write_text("")

    def stop(self, *daemons):
        """End daemons, named as their pid files are, and wait until they are gone."""
        files = " ".join(f"/run/{daemon}.pid" for daemon in daemons)
        gone = "for pid in $pids; do while kill -0 $pid; do sleep 0.05; done; done"
        self.lab.sh(f"pids=$(cat {files}); kill $pids; {gone}")

    def power_off(self, node):
        """Kill all that runs in the node's cgroups."""

        def empty():
            files = self.lab._cgroups[node]["freezer"].rglob("cgroup.procs")
            pids = [int(pid) for file in files for pid in file.read_text().split()]
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        eventually(empty)

    def start_slurmd(self, node):
        """Start a node's slurmd again."""
        join = [f"echo $$ >{group}/cgroup.procs" for group in self.lab._cgroups[node].values()]
        start = self._inside(node, f"exec slurmd -D -N {node}")
        self.lab.serve(node, "\n".join([*join, f"exec {start}"]))
        alive = f"kill -0 $(cat /run/slurmd.{node}.pid)"
        eventually(lambda: self.lab.run(alive).returncode == 0, explain=self.lab.logs)

    def _inside(self, node, script):
        return f"nsenter -t $(cat /run/{node}) --mount --uts --cgroup sh -ec {shlex.quote(script)}"


@contextmanager
def own_cluster(request, *settings):
    """A cluster with a `rig`, for a module that changes it. `Lab.start` takes the settings."""
    if reason := obstacle():
        unavailable(reason)
    with Lab() as lab:
        lab.start(*map(request.getfixturevalue, ("wheel", "nvml_directory")), *settings)
        with Rig(lab) as lab.rig:
            yield lab
