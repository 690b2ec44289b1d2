"""Real samplers outside Slurm, on a cgroup of plain files, which tests may kill."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.sampler.journal import EVENTS, JournalReader
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.summary.node import NodeFacts

from . import eventually
from .fakes import FakeCgroup
from .runs import a_job
from .spools import BOOT, journal_times

_SAMPLER = """
import sys
from kempnerpulse.client import channel
from kempnerpulse.sampler.main import main
channel.DIRECTORY = sys.argv[4]
main(sys.argv[3])
"""


class Node(ExitStack):
    """A spool and a /sys. Its watcher and its sealer are kept from starting until they are let."""

    def __init__(self, root):
        super().__init__()
        self.root = root
        self.spool = root / "it's a spool"
        self.sys = root / "sys"
        self.config = root / "node.toml"
        self.spool.mkdir(0o700)
        self.config.write_text(f'spool = "{self.spool}"\n[sampler]\ninterval_seconds = 0.1\n')
        self.sockets = self.enter_context(TemporaryDirectory())  # A socket's path must be short.
        self._watcher_lock = self.enter_context(open(self.spool / "watcher.lock", "a"))  # noqa: SIM115
        fcntl.flock(self._watcher_lock, fcntl.LOCK_EX)
        self._sealer_lock = self.enter_context(open(self.spool / "sealer.lock", "a"))  # noqa: SIM115
        fcntl.flock(self._sealer_lock, fcntl.LOCK_EX)

    def let_watcher_start(self):
        self._watcher_lock.close()

    def let_sealer_start(self):
        self._sealer_lock.close()

    def start(self, job_id="1", **env):
        """Start a job's sampler, as the prolog does."""
        job = SampledJob(self, job_id, env)
        self.callback(job.end)
        return job

    def respawn(self):
        """Do once what the watcher does when it finds a sampler dead. Returns what was logged."""
        with open(log := self.spool / "kpulse.log", "w") as file:
            module = "kempnerpulse.archive.respawner"
            subprocess.run([sys.executable, "-m", module, self.spool], stderr=file, check=True)
        return log.read_text()


class SampledJob:
    """One run on a `Node`."""

    def __init__(self, node, job_id, env):
        self.node = node
        self.id = job_id
        self.run = SpooledRun(f"{node.spool}/{job_id}.0")
        scope = f"system.slice/slurmstepd.scope/job_{job_id}"
        self.cgroup = FakeCgroup(node.sys / "fs/cgroup", scope).write()
        Path(self.run.start).write_text(f"{BOOT} 100.0\n")
        env = {"SLURM_JOB_ID": job_id, "SLURMD_NODENAME": "n1", **env}
        arguments = f"{node.spool}/{job_id}.0", node.config, node.sys, node.sockets
        own = {name: value for name, value in os.environ.items() if name != "KPULSE_STORE"}
        self.first = subprocess.Popen([sys.executable, "-c", _SAMPLER, *arguments], env=own | env)

    @property
    def pid(self):
        return int(Path(self.run.pid).read_text())

    def sampled(self, gpus=False):
        """Wait until rows have been written from now on."""
        now = time.monotonic()
        eventually(lambda: sum(at > now for at in self.times()[gpus]) > 1)
        return self

    def times(self):
        """Of the host's rows, and of the GPUs'."""
        with suppress(FileNotFoundError), open(self.run.journal, "rb") as file:
            return journal_times(file)
        return [], []

    def events(self, kind):
        with open(self.run.journal, "rb") as file:
            every = [json.loads(frame) for stream, frame in JournalReader(file) if stream == EVENTS]
        return [event for event in every if event["kind"] == kind]

    def say(self, **message):
        """Send an annotation, and wait until it is in the journal."""
        before = len(self.events("annotation"))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(json.dumps(message).encode(), f"{self.node.sockets}/{self.id}.n1")
        eventually(lambda: len(self.events("annotation")) > before)

    def kill(self, number=signal.SIGKILL):
        """Signal the sampler, and wait until it is gone."""
        assert self.run.sampling()
        os.kill(self.pid, number)
        eventually(lambda: not self.run.sampling())

    def end(self):
        """Do what the epilog does."""
        Path(self.run.end).touch()
        if self.run.sampling():
            with suppress(ProcessLookupError):  # It may have seen the end by itself.
                os.kill(self.pid, signal.SIGTERM)
        eventually(lambda: not self.run.sampling())
        self.first.wait(20)

    def job_file(self):
        """End the run, and seal it."""
        self.end()
        start, end = self.run.times()
        job = a_job(self.id, start, end - start)
        with open(self.run.journal, "rb") as journal:
            seal(journal, job, NodeFacts("n1", start, end, 4), part := self.node.root / "n1.part")
        return Parts([part]).publish(job, Store(self.node.root / "store"), private=False)
