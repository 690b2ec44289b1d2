"""Both implementations of the Slurm interface, held to the same answers on a real Slurm."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kempnerpulse.core.job import job_from_environment
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.sources.slurm.controller import NodeState
from kempnerpulse.sources.slurm.node_state import NODE_FIELDS, nodes_from_rows
from kempnerpulse.sources.slurm.via_pyslurm import find_pyslurm
from tests.support import eventually
from tests.support.cluster.ask import Remote

MIB = 2**20


@pytest.fixture(params=["commands", "pyslurm"])
def slurm(request):
    if request.param == "pyslurm" and not find_pyslurm():
        pytest.skip("pyslurm is not installed: it must be built for this release of Slurm")
    return Remote(request.getfixturevalue("lab"), request.param)


def reach(lab, job, *states):
    def reached():
        return sorted(lab.sh(f"squeue -h -t all -j {job} -o %T").split()) == sorted(states)

    eventually(reached, explain=lab.logs)


def completed(entry):
    """The job as a merge would record its first run."""
    return entry.complete(job_from_environment({"SLURM_JOB_ID": entry.fields["JobID"]}, 1, 2))


def ids(entries):
    return [completed(entry)["id"] for entry in entries]


def facts(entry, *names):
    return tuple(completed(entry)[name] for name in names)


def test_cluster_name(slurm):
    assert slurm.cluster_name() == "lab"


@pytest.mark.vm
def test_pending_job(slurm, lab):
    before = int(time.time())
    job = lab.submit("true", "--hold -J waits -t 7 -c 2 --mem=300 --gres=gpu:3")
    (entry,) = slurm.queue(job)
    assert (entry.state, entry.restart_count, entry.fields["JobID"]) == ("PENDING", 0, job)
    assert before <= int(entry.fields["SubmitTime"]) <= time.time()
    assert facts(entry, "id", "name", "qos", "time_limit_seconds") == (job, "waits", "normal", 420)
    assert facts(entry, "cpus", "gpus", "memory_bytes") == (2, 3, 300 * MIB)
    assert facts(entry, "start_unix_seconds", "array_job_id") == (1, None)


@pytest.mark.parametrize(
    ("limit", "seconds"), [("2-03:04:00", 183_840), ("5:00:00", 18_000), ("UNLIMITED", None)]
)
def test_long_time_limits(slurm, lab, limit, seconds):
    job = lab.submit("true", "--hold")
    lab.sh(f"scontrol update job={job} TimeLimit={limit}")
    (entry,) = slurm.queue(job)
    assert (entry.fields["TimeLimit"], *facts(entry, "time_limit_seconds")) == (limit, seconds)


@pytest.mark.vm
def test_running_then_finished_job(slurm, lab):
    job = lab.submit(
        "until [ -e end-$SLURM_JOB_ID ]; do sleep 0.1; done; sleep 1; exit 3",
        "-N 2 --mem=300 --gres=gpu:2",
    )
    reach(lab, job, "RUNNING")
    (entry,) = slurm.queue(job)
    assert entry.state == "RUNNING"
    assert facts(entry, "state", "cpus", "gpus", "memory_bytes") == (None, 2, 4, 600 * MIB)

    (lab.work / f"end-{job}").touch()
    reach(lab, job, "FAILED")
    (entry,) = slurm.queue(job)
    times = lab.sh(f"SLURM_TIME_FORMAT=%s squeue -h -t all -j {job} -o '%S %e'")
    start, end = map(int, times.split())
    assert facts(entry, "state", "gpus", "elapsed_seconds") == ("FAILED", 4, end - start)
    assert facts(entry, "start_unix_seconds", "end_unix_seconds") == (start, end)
    assert [entry] == Remote(lab, "commands").queue(job)


def test_job_cancelled_while_queued(slurm, lab):
    job = lab.submit("true", "--hold")
    lab.sh(f"scancel {job}")
    (entry,) = slurm.queue(job)
    assert facts(entry, "state", "elapsed_seconds") == ("CANCELLED", 0)


@pytest.mark.vm
def test_array(slurm, lab):
    waiting = ",".join(str(n * n) for n in range(2, 31))  # Longer than squeue prints by default.
    job = lab.submit("sleep 100", f"--array=0,{waiting}%1")
    reach(lab, job, "RUNNING", "PENDING")
    rest, first = slurm.queue(job)
    assert (rest.state, rest.fields["ArrayTaskID"]) == ("PENDING", f"{waiting}%1")
    assert facts(first, "id", "array_job_id", "array_task_id") == (f"{job}_0", job, "0")
    assert ids(slurm.queue(f"{job}_0")) == ids(slurm.queue(first.fields["JobID"])) == [f"{job}_0"]
    assert [entry.state for entry in slurm.queue(f"{job}_900")] == ["PENDING"]
    assert slurm.queue(f"{job}_1") == []


@pytest.mark.vm
def test_heterogeneous_job(slurm, lab):
    job = lab.submit("sleep 100", "-w n1 --gres=gpu:1 : -w n2 -c 2 --gres=gpu:2")
    reach(lab, job, "RUNNING", "RUNNING")
    assert [facts(entry, "id", "cpus", "gpus") for entry in slurm.queue(job)] == [
        (f"{job}+0", 1, 1),
        (f"{job}+1", 2, 2),
    ]
    assert ids(slurm.queue(f"{job}+1")) == ids(slurm.queue(str(int(job) + 1))) == [f"{job}+1"]
    assert ids(slurm.queue(f"{job}+0")) == [f"{job}+0"]
    assert slurm.queue(f"{job}+2") == []


@pytest.mark.vm
def test_requeued_job(slurm, lab):
    job = lab.submit("sleep 100")
    reach(lab, job, "RUNNING")
    lab.sh(f"scontrol requeuehold {job}")
    reach(lab, job, "PENDING")
    (entry,) = slurm.queue(job)
    assert (entry.state, entry.restart_count, *facts(entry, "state")) == ("PENDING", 1, "REQUEUED")


def test_unknown_job(slurm):
    for job in ("999999", "999999_1", "999999+1", "0", "99999999999", "1st-try", ""):
        assert slurm.queue(job) == []


def test_odd_job_names(slurm, lab):
    name = "a|b, \"c\" 'd' é漢 %j\tState=FAILED\n7|8 \x1b[31m"
    (entry,) = slurm.queue(lab.submit("true", f"--hold -J {shlex.quote(name)}"))
    assert (entry.state, *facts(entry, "name")) == ("PENDING", name)
    (entry,) = slurm.queue(lab.submit("true", "--hold -J $(printf 'caf\\351')"))
    assert facts(entry, "name") == ("caf\ufffd",)


def test_nodes(slurm, lab):
    idle = NodeState("n1", "IDLE", ["gpu"], 2, 0, 4000 * MIB, 0, 4, 0, None)
    assert slurm.nodes() == [idle, idle._replace(name="n2")]

    for options in ("-w n1 --mem=300 --gres=gpu:3", "-w n2 -c 2 --mem=700"):
        reach(lab, lab.submit("sleep 100", options), "RUNNING")
    n1 = idle._replace(cpus_allocated=1, memory_allocated_bytes=300 * MIB, gpus_allocated=3)
    n2 = idle._replace(name="n2", cpus_allocated=2, memory_allocated_bytes=700 * MIB)
    assert slurm.nodes() == [n1._replace(state="MIXED"), n2._replace(state="ALLOCATED")]

    text = shlex.quote("fan | State=DOWN CPUTot=9\nNodeName=n3 Gres=gpu:9")
    try:
        lab.sh(f"scontrol update NodeName=n[1-2] State=DRAIN Reason={text} Comment={text}")
        lab.sh("scontrol create PartitionName=extra Nodes=n2 Hidden=YES")
        lab.sh("scancel --partition=gpu --nodelist=n2")
        eventually(lambda: not lab.sh("squeue -h -w n2"))
        assert slurm.nodes() == [
            n1._replace(state="MIXED+DRAIN"),
            idle._replace(name="n2", state="IDLE+DRAIN", partitions=["extra", "gpu"]),
        ]
    finally:
        lab.sh("scontrol update NodeName=n[1-2] State=UNDRAIN Comment=")
        lab.sh("scontrol delete PartitionName=extra", check=False)
        # Newer releases mark an undrained node as not responding until it is next heard from.
        eventually(lambda: "*" not in lab.sh("sinfo -h -o %t"), 150)


def test_controller_down(slurm, lab):
    # Nothing listens on this port in the cluster's own network.
    conf = Path(lab.env["SLURM_CONF"]).read_text()
    (path := lab.work / "down.conf").write_text(f"{conf}\nSlurmctldPort=17999\nMessageTimeout=2\n")
    down = Remote(lab, slurm.implementation, SLURM_CONF=path)
    for question in (down.cluster_name, down.nodes, lambda: down.queue("1")):
        with pytest.raises(SlurmUnavailable, match="Unable to contact slurm controller"):
            question()
    with pytest.raises(SlurmUnavailable, match=r"gave no answer in 0\.01 s"):
        down.queue("1", timeout_seconds=0.01)


def test_unreadable_slurm_conf_does_not_end_the_process(lab):
    (path := lab.work / "empty.conf").write_text("")
    with pytest.raises(SlurmUnavailable, match="sinfo failed"):
        Remote(lab, "chosen", SLURM_CONF=path).nodes()


@pytest.mark.parametrize(
    "source",
    [
        "raise ImportError('libslurm.so.42: cannot open shared object file')",
        "import os; print('fatal: no configuration', flush=True); os._exit(1)",
        "import os; os.kill(os.getpid(), 9)",
        "def __getattr__(name): raise ValueError('Incompatible versions of client and server')",
        "",
    ],
    ids=["unlinked", "exits", "dies", "other release", "other API"],
)
def test_broken_pyslurm_gives_way_to_the_commands(lab, tmp_path, source):
    (package := lab.work / tmp_path.name / "pyslurm").mkdir(parents=True)
    (package / "__init__.py").write_text(source)
    slurm = Remote(lab, "chosen", PYTHONPATH=package.parent)
    assert slurm.cluster_name() == "lab"
    assert [node.name for node in slurm.nodes()] == ["n1", "n2"]
    assert [entry.state for entry in slurm.queue(lab.submit("true", "--hold"))] == ["PENDING"]


@pytest.mark.parametrize(
    ("gres", "used", "expected"),
    [
        ("(null)", "", (0, 0, None)),
        ("gpu:4", "", (4, None, None)),
        ("gpu:4(S:0,1),shard:8", "gpu:(null):2(IDX:0,2),shard:(null):0(0/2,0/2)", (4, 2, None)),
        ("gpu:a100:4(S:0-1),mps:a100:400", "gpu:a100:3(IDX:0-1,3),mps:0", (4, 3, "a100")),
        ("gpu:4,gpu:a100:4", "gpu:1,gpu:a100:1(IDX:0)", (4, 1, "a100")),
        ("gpu:v100:2,gpu:2080:1", "gpu:v100:0(IDX:N/A),gpu:2080:1(IDX:2)", (3, 1, "2080+v100")),
        ("gpu:t4:no_consume:2,gpumem:16G", "gpu:t4:0", (2, 0, "t4")),
    ],
)
def test_gpus_count_once(gres, used, expected):
    row = dict.fromkeys(NODE_FIELDS, "") | {"Gres": gres, "GresUsed": used}
    (node,) = nodes_from_rows([row])
    assert (node.gpus, node.gpus_allocated, node.gpu_model) == expected


def test_connecting_loads_nothing_heavy():
    code = "import sys, kempnerpulse.sources.slurm.client as c; c.connect(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyslurm", "numpy", "h5py", "duckdb", "rich", "click"} & set(loaded)
