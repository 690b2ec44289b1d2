"""A busy half minute on the test cluster: random jobs, and random things that befall them."""

import heapq
import itertools
import random
import time
from pathlib import Path

from tests.support import eventually

from .database import give_to, shift, sql
from .lab import NODES, USERS

SETTINGS = """\
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL PriorityTier=9 MaxTime=60
"""
CPUS_PER_NODE = 6
_SUBMISSIONS = 24
_ACCIDENTS = 30
_SECONDS = 22
# About a tenth of a second of CPU time, in the shell alone.
_WORK = "i=0; while [ $i -lt 60000 ]; do i=$((i+1)); done"


class Accidents:
    """What one seed does. The seed fixes the plan, but Slurm's timing decides whom it hits."""

    def __init__(self, lab, seed):
        self.lab = lab
        self.story = []  # What was done, to explain a failure.
        self.killed_samplers = []  # For each, its job's raw id and the monotonic time.
        self.lengthened = set()  # The raw ids of the jobs whose records were made longer.
        self._random = random.Random(seed)
        self._plan = []
        self._order = itertools.count()
        self._syncs = []
        self._database_is_up = True
        self._began = time.monotonic()

    def play(self):
        """Do it all, cancel the jobs that are left, and wait until Slurm has recorded them."""
        kinds = [self._plain, self._steps, self._array, self._het, self._shrinking]
        kinds += [self._opted_out, self._urgent, self._waiting]
        for kind in self._each_then_any(kinds, _SUBMISSIONS):
            self._later(self._random.uniform(0, 0.6 * _SECONDS), kind)
        kinds = [self._suspend, self._requeue, self._cancel, self._kill_sampler]
        kinds += [self._stop_database, self._correct, self._correct, self._sync, self._sync]
        for kind in self._each_then_any(kinds, _ACCIDENTS):
            self._later(self._random.uniform(2, _SECONDS), kind)
        while self._plan:
            at, _, action = heapq.heappop(self._plan)
            time.sleep(max(0, at - time.monotonic()))
            action()
        self.lab.sh("scancel --partition=gpu; scancel --partition=urgent")
        self.lab.settle()
        self.wait_for_records()
        for action in (self._sync, self._correct, self._correct, self._correct):
            self._finish_syncs()
            action()
        self._finish_syncs()

    def _each_then_any(self, kinds, count):
        return kinds + self._random.choices(kinds, k=count - len(kinds))

    def _later(self, seconds, action):
        heapq.heappush(self._plan, (time.monotonic() + seconds, next(self._order), action))

    def _tell(self, text):
        self.story.append(f"{time.monotonic() - self._began:5.1f} s  {text}")

    def _do(self, command):
        """Run one of Slurm's commands, which is refused if its job has ended meanwhile."""
        self._tell(command)
        self.lab.run(command)

    def _any_job(self, states):
        listed = self.lab.sh(f"squeue -h -t {states} -o %A").split()
        return self._random.choice(sorted(listed)) if listed else None

    def _submit(self, script, options=""):
        user = self._random.choice(["ada", "bob"])
        job = self.lab.submit(script, f"-o /dev/null --mem=200 {options}", user, at_once=True)
        self._tell(f"{job} is {user}'s: {options}: {script.replace(_WORK, 'work')}")
        return job

    def _gpus(self):
        return self._random.choice(["", "--gres=gpu:1", "--gres=gpu:1", "--gres=gpu:2"])

    def _sleep(self, most_seconds=8):
        return f"sleep {self._random.uniform(0, most_seconds):.1f}"

    def _plain(self):
        status = self._random.choice([0, 0, 1])
        self._submit(f"{_WORK}; {self._sleep(16)}; exit {status}", self._gpus())

    def _steps(self):
        step = f"srun --overlap sh -c '{_WORK}'"
        script = f"{step}; {self._sleep(4)}; {step} & {step}; wait; {self._sleep(4)}"
        self._submit(script, f"-N{self._random.randint(1, 2)} {self._gpus()}")

    def _array(self):
        tasks = self._random.choice(["1-3", "0-4%2", "2,5,7%1"])
        self._submit(f"{_WORK}; {self._sleep(3)}", f"--array={tasks} {self._gpus()}")

    def _het(self):
        second = f"-n1 --mem=200 {self._gpus()}"
        self._submit(f"{_WORK}; {self._sleep()}", f"-n1 : {second}")

    def _shrinking(self):
        shrink = "scontrol update JobId=$SLURM_JOB_ID NumNodes=1"
        script = f"srun sh -c '{_WORK}'; {self._sleep(4)}; {shrink}; {self._sleep(6)}"
        self._submit(script, "-N2 --gres=gpu:1")

    def _opted_out(self):
        self._submit(f"{_WORK}; {self._sleep()}", f"--kpulse=off {self._gpus()}")

    def _urgent(self):
        place = f"-p urgent -w {self._random.choice(NODES)} -c {CPUS_PER_NODE - 2}"
        self._submit(f"{_WORK}; {self._sleep(3)}", place)

    def _waiting(self):
        options = ["--hold", "--hold --array=1-5", "--begin=now+1day", "--begin=now+3"]
        self._submit(self._sleep(2), self._random.choice(options))

    def _suspend(self):
        if job := self._any_job("R"):
            self._do(f"scontrol suspend {job}")
            self._later(self._random.uniform(0.5, 7), lambda: self._do(f"scontrol resume {job}"))

    def _requeue(self):
        if job := self._any_job("R,S"):
            self._do(f"scontrol {self._random.choice(['requeue', 'requeue', 'requeuehold'])} {job}")

    def _cancel(self):
        if job := self._any_job("R,S,PD"):
            self._do(f"scancel {job}")

    def _kill_sampler(self):
        # The cluster has its own process ids, so these are all its own samplers.
        listed = self.lab.sh("pgrep -af 'kempnerpulse[.]sampler '", check=False).splitlines()
        if listed:
            pid, *_, run, _ = self._random.choice(listed).split()
            self.killed_samplers.append((Path(run).stem, time.monotonic()))
            self._do(f"kill -KILL {pid} # the sampler of {run}")

    def _stop_database(self):
        if self._database_is_up:
            # A suspension that is sent twice, for want of an answer, jams Slurm 22.05's queue.
            eventually(self._queue_is_empty)
            self._tell("slurmdbd stops")
            self.lab.rig.stop("slurmdbd")
            self._database_is_up = False
            self._later(self._random.uniform(1, 4), self._start_database)

    def _start_database(self):
        self._tell("slurmdbd starts")
        self.lab.start_slurmdbd()
        self._database_is_up = True

    def _sync(self):
        if sum(sync.poll() is None for sync in self._syncs) < 2:
            self._tell("sync")
            self._syncs.append(self.lab.popen("kpulse sync >>sync.log 2>&1"))

    def _finish_syncs(self):
        # A sync that finds the database away fails, and says so.
        assert {sync.wait(120) for sync in self._syncs} <= {0, 1}
        assert "Traceback" not in (said := (self.lab.work / "sync.log").read_text()), said

    def _queue_is_empty(self):
        return "DBD Agent queue size: 0" in self.lab.sh("sdiag")

    def wait_for_records(self):
        """Wait until the database has every job's end, or end by hand those that Slurm has lost."""
        eventually(self._queue_is_empty)
        unfinished = "FROM lab_job_table WHERE time_end = 0"
        deadline = time.monotonic() + 7  # The controller sends some records every 5 seconds.
        while (
            jobs := sql(self.lab, f"SELECT id_job {unfinished}")
        ) and time.monotonic() < deadline:
            time.sleep(0.5)
        if jobs:
            # As `sacctmgr show runawayjobs` would, once the controller had forgotten them.
            self._tell(f"runaway jobs are ended: {' '.join(jobs.split())}")
            ended = "state = 3, time_end = GREATEST(time_start, time_submit)"
            sql(self.lab, f"UPDATE lab_job_table SET {ended} WHERE time_end = 0")

    def _correct(self):
        """Change the rows of a job that is over, as an admin or a late record would."""
        query = "SELECT id_job FROM lab_job_table GROUP BY 1 HAVING min(time_end) > 0 ORDER BY 1"
        known = self.lab.sh("squeue -h -o %A").split()
        over = [job for job in sql(self.lab, query).split() if job not in known]
        if not over:
            return
        job = self._random.choice(over)
        how = self._random.choice(["owner", "earlier", "and back", "longer"])
        self._tell(f"{job} is corrected: {how}")
        if how == "owner":
            user = self._random.choice(["ada", "bob"])
            uid, account = USERS[user]
            give_to(self.lab, user, account, uid, job)
        elif how == "longer":
            # Its start moves, since its end must not come to lie in the future.
            shift(self.lab, -600, job)
            self.lengthened.add(job)
            last = f"id_job = {job} AND nodes_alloc > 0 AND time_start BETWEEN 1 AND time_end - 1"
            last += " ORDER BY time_submit DESC LIMIT 1"
            sql(self.lab, f"UPDATE lab_job_table SET time_end = time_end + 90 WHERE {last}")
        else:
            seconds = self._random.choice([7, 200, 3 * 3600, 30 * 3600])
            shift(self.lab, -seconds, job)
            if how == "and back":
                self._sync()
                self._finish_syncs()
                shift(self.lab, seconds // 2, job)
