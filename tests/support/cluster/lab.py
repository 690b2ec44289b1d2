"""A real two-node Slurm with accounting, in private namespaces.

Everything descends from one process that ends when its standard input closes, and takes the
rest with it. Each node has its own /var/spool, and its cgroups are nested under the caller's.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import eventually
from tests.support.standin import scenario

from .starter import starter

NODES = ("n1", "n2")
# Each user's uid and Slurm account.
USERS = {"ada": (5001, "physics"), "bob": (5002, "biology"), "kpulse": (5003, None)}
CONTROLLERS = {"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory"}
PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip", "nsenter")
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
StateSaveLocation={root}/state
SlurmctldLogFile={root}/log/slurmctld
SlurmdLogFile={root}/log/slurmd.%n
SlurmdPidFile=/run/slurmd.%n.pid
SlurmdSpoolDir=/var/spool/slurmd
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
JobAcctGatherType=jobacct_gather/cgroup
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
AuthInfo=cred_expire=5
DefMemPerCPU=500
MpiDefault=none
GresTypes=gpu,shard
NodeName=n1 NodeAddr=127.0.0.1 Port=17001 CPUs={cpus} RealMemory=4000 Gres=gpu:4
NodeName=n2 NodeAddr=127.0.0.1 Port=17002 CPUs={cpus} RealMemory=4000 Gres=gpu:4,shard:8
PartitionName=gpu Nodes=ALL Default=YES MaxTime=60
"""
GRES_CONF = "Name=gpu File=/run/nvidia[0-3]\nNodeName=n2 Name=shard Count=8\n"


def own_cgroups():
    """This process's v1 cgroups, by hierarchy."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        names: Path(f"/sys/fs/cgroup/{names}{path}")
        for _, names, path in lines
        if CONTROLLERS & set(names.split(","))
    }


def obstacle():
    """Why this host cannot run the cluster, or None if it can."""
    if os.geteuid() != 0:
        return "the test cluster needs root"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"the test cluster needs {', '.join(missing)}: see tests/install-packages"
    writable = {
        n for names, p in own_cgroups().items() if os.access(p, os.W_OK) for n in names.split(",")
    }
    if not writable >= CONTROLLERS:
        return "the test cluster needs writable cgroup v1 controllers"
    if subprocess.run(["unshare", "--mount", "--net", "--cgroup", "true"]).returncode:
        return "the test cluster needs private namespaces"
    if not all(p.stat().st_mode & 1 for p in Path(sys.executable).resolve().parents):
        return (
            f"other users cannot run {Path(sys.executable).resolve()}: make PYTHON=/usr/bin/python3"
        )
    return None


class Lab(ExitStack):
    """The running cluster. Leaving it as a context manager ends it and removes its files."""

    def start(self, wheel, nvml_directory, cpus_per_node=2, slurm_lines=""):
        """Install the wheel, start every daemon, and wait until both nodes are idle."""
        self._cpus_per_node = cpus_per_node
        self.root = Path(tempfile.mkdtemp(prefix="kpulse-lab-", dir="/tmp"))
        self.callback(shutil.rmtree, self.root)
        self.root.chmod(0o755)
        self.store = self.root / "store"
        self.work = self.root / "work"
        for name in ("etc", "log", "state", "db", "deps", "work", "bin", *NODES):
            (self.root / name).mkdir()
        self.work.chmod(0o1777)
        self.env = {
            "PATH": f"{self.root}/venv/bin:{PATH}",
            "LANG": "C.UTF-8",
            "SLURM_CONF": f"{self.root}/etc/slurm.conf",
            "KPULSE_CONFIG": f"{self.root}/etc/kpulse.toml",
        }
        self._wait_for_sampler = self.enter_context(starter(self.root))
        self._make_cgroups()
        self._enter_namespaces()
        self._isolate()
        self._prepare_host(nvml_directory)
        self._write_slurm_configuration(slurm_lines + self._install(wheel))
        self._start_head()
        for node in NODES:
            self._start_node(node)
        eventually(
            lambda: self.sh("sinfo -h -t idle -o %D", check=False).strip() == "2", 30, self.logs
        )

    def popen(self, script, user=None, **options):
        """Start a shell script on the head node, in the work directory, as root or as `user`."""
        command = self._inside()
        if user:
            uid, _ = USERS[user]
            command += ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        command += ["sh", "-ec"]
        script = f"cd {self.work}\n{script}"
        return subprocess.Popen(
            [*command, script], env=self.env, stdin=subprocess.DEVNULL, text=True, **options
        )

    def run(self, script, user=None):
        """Run a script as `popen` does, and return the completed process."""
        with self.popen(script, user, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(timeout=240)
            finally:
                process.kill()  # Or leaving the block would wait for one that hangs.
        return subprocess.CompletedProcess(script, process.returncode, out, err)

    def sh(self, script, user=None, check=True):
        """The output of a script, which must succeed unless `check` is false."""
        done = self.run(script, user)
        assert not (check and done.returncode), f"{script}\n{done.stderr}\n{self.logs()}"
        return done.stdout

    def submit(self, script, options="", user="ada", at_once=False):
        """Submit a script with sbatch, and return the job's id.

        It begins once its first node has a sample, unless it is `true` or is to begin `at_once`.
        """
        if not at_once and script != "true":
            script = self._wait_for_sampler + script
        return self.sh(f"sbatch --parsable {options} --wrap {shlex.quote(script)}", user).strip()

    def settle(self):
        """Wait until every job has ended and been sealed."""
        eventually(lambda: not self.sh("squeue -h"), 240)
        eventually(lambda: not self.spooled(), 40, self.logs)

    def spooled(self):
        """The files of runs that are still in the nodes' spools."""
        return list(self.root.glob("n?/kpulse/[0-9]*"))

    def json(self, arguments, user="ada"):
        """The parsed output of a kpulse command with `--format json`."""
        return json.loads(self.sh(f"kpulse {arguments} --format json", user))

    def report(self, job):
        """A job's one report, once every job has ended and been sealed."""
        self.settle()
        (report,) = self.json(f"report {job}")
        return report

    def configure(self, text=""):
        """Write kpulse's configuration: the lab's store and user, and then `text`."""
        site = f'store = "{self.store}"\nuser = "kpulse"\n'
        Path(self.env["KPULSE_CONFIG"]).write_text(site + text)

    @contextmanager
    def gres(self, text):
        """Use another gres.conf for a while. Samplers read it afresh, but slurmd keeps its own."""
        (path := self.root / "etc/gres.conf").write_text(text)
        try:
            yield
        finally:
            path.write_text(GRES_CONF)

    @contextmanager
    def without_hooks(self):
        """Make the hooks do nothing for a while."""
        hooks = {path: path.read_text() for path in (self.root / "hooks").iterdir()}
        for path in hooks:
            path.write_text("#!/bin/sh\n")
        try:
            yield
        finally:
            for path, script in hooks.items():
                path.write_text(script)

    def install_package(self, wheel):
        """Unpack and compile a wheel in the nodes' virtual environment, as pip would."""
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.packages)
        self.sh(f"python -m compileall -q {self.packages}")

    def uninstall_package(self):
        """Remove kpulse's files and bytecode, as pip does before it installs another release."""
        for name in ("kempnerpulse", "kpulse-*.dist-info"):
            for directory in self.packages.glob(name):
                shutil.rmtree(directory)

    def set_gpus(self, node, *devices):
        """Give a node these simulated GPUs, with no process on them."""
        (self.root / node / "nvml.scenario").write_text(scenario(*devices))
        (pids := self.root / node / "nvml.scenario.pids").write_text("")
        pids.chmod(0o666)

    def serve(self, name, script):
        """Start a server inside the cluster, and return the file of what it prints."""
        self._daemon(name, script)
        return self.root / "log" / f"{name}.out"

    def start_slurmdbd(self):
        """Start slurmdbd, and wait until it answers."""
        self._daemon("slurmdbd", "exec slurmdbd -D")
        eventually(lambda: self.run("sacctmgr list cluster").returncode == 0, 30, self.logs)

    def logs(self):
        """The end of every daemon's log and of the nodes' kpulse logs, to explain a failure."""
        paths = [*self.root.glob("log/*"), *self.root.glob("n?/kpulse/kpulse.log")]
        return "\n".join(f"--- {path}\n{path.read_text()[-1200:]}" for path in paths)

    def _inside(self):
        return ["nsenter", f"--target={self._init}", "--mount", "--net", "--uts", "--pid"]

    def _daemon(self, name, script):
        log = self.enter_context(open(self.root / "log" / f"{name}.out", "w"))  # noqa: SIM115
        self._daemons.append(self.popen(script, stdout=log, stderr=log))

    def _make_cgroups(self):
        self._cgroups = {node: {} for node in NODES}
        for names, parent in own_cgroups().items():
            for node in NODES:
                (group := parent / f"{self.root.name}-{node}").mkdir()
                self.callback(_remove_cgroup, group)
                self._cgroups[node][names] = group
                if "cpuset" in names:  # A new cpuset takes no process until it has these.
                    for name in ("cpuset.cpus", "cpuset.mems"):
                        (group / name).write_text((parent / name).read_text())

    def _enter_namespaces(self):
        self._daemons = []
        self.callback(lambda: [daemon.wait() for daemon in self._daemons])
        unshare = ["unshare", "--mount", "--net", "--uts", "--pid", "--fork", "--kill-child"]
        # Read our pid before /proc is replaced. Bash, as process 1, then reaps the orphans.
        init = "read pid _ </proc/self/stat; mount -t proc proc /proc; echo $pid; cat; true"
        holder = subprocess.Popen(
            [*unshare, "bash", "-ec", init], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._init = int(self.enter_context(holder).stdout.readline())

    def _isolate(self):
        self.sh("hostname head")
        self.sh(
            "for at in /run /var/cache /var/spool; do mount -t tmpfs -o mode=755 tmpfs $at; done"
        )

    def _prepare_host(self, nvml_directory):
        etc = self.root / "etc"
        accounts = "".join(
            f"{name}:x:{uid}:{uid}::/nonexistent:/bin/sh\n" for name, (uid, _) in USERS.items()
        )
        (etc / "passwd").write_text(Path("/etc/passwd").read_text() + accounts)
        (etc / "hosts").write_text("127.0.0.1 localhost head n1 n2\n")
        shutil.copytree(nvml_directory, self.root / "lib")
        (self.root / "lib").chmod(0o755)
        # Hooks get no environment of ours, so the stand-in driver goes into the loader's cache.
        self.sh(f"""
            ip link set lo up
            ip address add 127.0.0.2/8 dev lo  # With only 127.0.0.1, AI_ADDRCONFIG finds no IPv4.
            ldconfig -X -C {etc}/ld.so.cache {self.root}/lib
            for name in passwd hosts ld.so.cache; do mount --bind {etc}/$name /etc/$name; done
            mount --bind {sysconfig.get_path("purelib")} {self.root}/deps
            for minor in 0 1 2 3; do mknod -m 666 /run/nvidia$minor c 195 $minor; done
            mkdir /run/munge
        """)

    def _install(self, wheel):
        """Install the wheel where every user can read it, and return what setup prints."""
        venv = self.root / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (self.packages,) = venv.glob("lib/*/site-packages")
        (self.packages / "deps.pth").write_text(f"{self.root}/deps\n")
        (venv / "bin/kpulse").write_text(
            f'#!/bin/sh\nexec {venv}/bin/python -m kempnerpulse "$@"\n'
        )
        (venv / "bin/kpulse").chmod(0o755)
        self.configure()
        self.install_package(wheel)
        done = self.run(f"kpulse setup --prefix {self.root}/hooks")
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr, done.stderr
        return done.stdout

    def _write_slurm_configuration(self, kpulse_lines):
        etc = self.root / "etc"
        slurm_conf = SLURM_CONF.format(root=self.root, cpus=self._cpus_per_node)
        (etc / "slurm.conf").write_text(slurm_conf + kpulse_lines)
        (etc / "gres.conf").write_text(GRES_CONF)
        limits = "".join(
            f"Constrain{what}=yes\n" for what in ("Cores", "RAMSpace", "SwapSpace", "Devices")
        )
        (etc / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n" + limits)
        (etc / "slurmdbd.conf").touch(0o600)
        (etc / "slurmdbd.conf").write_text(
            "DbdHost=head\nSlurmUser=root\nStorageType=accounting_storage/mysql\n"
            "StorageHost=127.0.0.1\nStorageUser=root\nPidFile=/run/slurmdbd.pid\n"
        )
        (etc / "munge.key").touch(0o400)
        (etc / "munge.key").write_bytes(os.urandom(128))

    def _start_head(self):
        def succeeds(script):
            eventually(lambda: self.run(script).returncode == 0, 30, self.logs)

        database = f"--no-defaults --user=root --datadir={self.root}/db"
        munge = f"--key-file={self.root}/etc/munge.key --seed-file=/run/munge/seed"
        self._daemon("munge", f"exec munged --foreground --force {munge}")
        self.sh(f"mariadb-install-db {database} --auth-root-authentication-method=normal")
        link = "--socket=/run/db --skip-ssl"  # Making a key takes a minute under emulation.
        server = "--bind-address=127.0.0.1 --loose-innodb-snapshot-isolation=OFF"
        self._daemon("mariadb", f"exec mariadbd {database} {link} {server}")
        # Left to create the database itself, slurmdbd fails with MariaDB 11.8's client library.
        succeeds(f"mariadb-admin --no-defaults {link} create slurm_acct_db")
        self.start_slurmdbd()
        self.sh("sacctmgr -i add cluster lab")
        self.sh("sacctmgr -i add account science")
        for user, (_, account) in USERS.items():
            if account:
                self.sh(f"sacctmgr -i add account {account} parent=science")
                self.sh(f"sacctmgr -i add user {user} account={account}")
        self._daemon("slurmctld", "exec slurmctld -D")

    def _start_node(self, node):
        (self.root / node / "slurmd").mkdir()
        inside = [f"hostname {node}", f"mount --bind {self.root / node} /var/spool"]
        inside += ["mount -t tmpfs tmpfs /sys/fs/cgroup", "cd /sys/fs/cgroup"]
        for names in self._cgroups[node]:
            inside += [f"mkdir {names}", f"mount -t cgroup -o {names} cgroup {names}"]
            inside += [f"ln -s {names} {name}" for name in names.split(",") if name != names]
        inside += ["cd /", f"exec slurmd -D -N {node}"]
        join = [f"echo $$ >{group}/cgroup.procs" for group in self._cgroups[node].values()]
        enter = f"exec unshare --cgroup --mount --uts sh -ec {shlex.quote(chr(10).join(inside))}"
        self._daemon(node, "\n".join([*join, enter]))


def _remove_cgroup(group):
    def removed():
        try:
            for directory, _, _ in os.walk(group, topdown=False):
                os.rmdir(directory)
        except OSError:
            return False
        return True

    eventually(removed, 20)
