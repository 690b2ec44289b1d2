"""The GPU that is sampled is the one that a real slurmd lets the job open."""

import re
from pathlib import Path

import pytest

from tests.support import eventually
from tests.support.cluster.jobs import doctor
from tests.support.cluster.rig import own_cluster

# The stand-in has no kernel driver, so a file that the job may use fails with another error.
OPENABLE = """
for file in /run/nvidia[0-9] /run/nvidia-cap*; do
    cat $file 2>&1 | grep -q 'not permitted' || echo $file
done
sleep 3
"""
BY_TYPE = "Name=gpu Type=a100 File=/run/nvidia[0-1]\nName=gpu Type=v100 File=/run/nvidia[2-3]\n"


@pytest.fixture(scope="module")
def cluster(request):
    """A cluster of its own, since these tests change what GPUs its nodes have."""
    with own_cluster(request) as lab:
        lab.sh("for n in 12 13 21 22; do mknod -m 666 /run/nvidia-cap$n c 240 $n; done")
        yield lab


def restart_with(lab, gres_of_n1, gres_conf_of_n1):
    """Start the controller and n1 afresh, with this `Gres=` and these lines of gres.conf."""
    lab.rig.stop("slurmctld", "slurmd.n1")
    path = Path(lab.env["SLURM_CONF"])
    path.write_text(re.sub(r"(NodeName=n1 .*Gres=)\S+", rf"\g<1>{gres_of_n1}", path.read_text()))
    lines = [f"NodeName=n1 {line}" for line in gres_conf_of_n1.splitlines()]
    lines += "NodeName=n2 Name=gpu File=/run/nvidia[0-3]", "NodeName=n2 Name=shard Count=8"
    path.with_name("gres.conf").write_text("\n".join(lines) + "\n")
    for state in lab.root.glob("state/node_state*"):
        state.unlink()
    lab.serve("slurmctld", "exec slurmctld -D -i")
    eventually(lambda: "UP" in lab.run("scontrol ping").stdout)
    lab.rig.start_slurmd("n1")
    eventually(lambda: lab.sh("sinfo -h -n n1 -o %T").strip() == "idle", 60, lab.logs)


def submit(lab, gres):
    return lab.submit(OPENABLE, f"-w n1 --gres={gres}")


def given_and_sampled(lab, job):
    """The device files that a job could open, and the UUIDs in its report."""
    sampled = [gpu["uuid"] for gpu in lab.report(job)["gpus"]]
    files = (lab.work / f"slurm-{job}.out").read_text().split()
    return [file.removeprefix("/run/") for file in files], sampled


def test_types_in_another_order_than_gres_confs(lab):
    restart_with(lab, "gpu:v100:2,gpu:a100:2", BY_TYPE)
    for gres, minors in {"gpu:v100:1": "2", "gpu:a100:2": "01", "gpu:3": None}.items():
        files, sampled = given_and_sampled(lab, submit(lab, gres))
        boards = [file for file in files if "cap" not in file]
        assert sorted(sampled) == [board.replace("nvidia", "GPU-n1-") for board in boards]
        assert len(boards) == int(gres[-1])
        assert minors is None or boards == [f"nvidia{minor}" for minor in minors]


def test_mig_listed_by_hand(lab):
    slices = [{"uuid": f"MIG-{n}", "parent": 0, "instance": n, "slices": 3} for n in (1, 2)]
    lab.set_gpus("n1", {"uuid": "GPU-board"}, *slices)
    capabilities = {"MIG-2": "nvidia-cap21 nvidia-cap22", "MIG-1": "nvidia-cap12 nvidia-cap13"}
    gres_conf = "".join(
        f"Name=gpu Type=3g.20gb MultipleFiles=/run/nvidia0,/run/{names.replace(' ', ',/run/')}\n"
        for names in capabilities.values()
    )
    restart_with(lab, "gpu:3g.20gb:2", gres_conf)
    given = {}
    for job in [submit(lab, "gpu:1") for _ in slices]:
        files, (uuid,) = given_and_sampled(lab, job)
        given[uuid] = " ".join(file for file in files if "cap" in file)
    assert given == capabilities


def test_an_unknown_order_samples_no_gpu_and_is_explained(lab):
    with lab.gres(BY_TYPE + "Include %c-gone.conf\n"):
        report = lab.report(lab.submit("sleep 1", "-w n1 --gres=gpu:1"))
        found = doctor(lab, node=True)
    (gap,) = report["coverage"]["gaps"]
    assert report["gpus"] == []
    assert "lab-gone.conf cannot be read" in gap["cause"]
    assert "lab-gone.conf cannot be read" in found["failed"]["gpu.numbering"]


def test_an_untyped_request_takes_its_nodes_type_with_or_without_a_profile(lab):
    # The other GPUs that earlier jobs saw on this node would make its type look like a generic one.
    for path in list(lab.store.glob("jobs/*/*/*")):
        path.unlink()
    restart_with(lab, "gpu:big80:4", "Name=gpu Type=big80 File=/run/nvidia[0-3]")
    lab.sh("kpulse sync")
    jobs = [lab.submit("sleep 2", "-w n1 --gres=gpu:1 -J untyped") for _ in range(2)]
    lab.settle()
    Path(lab.report(jobs[1])["file"]).unlink()  # No sync has read it, so it is as if unprofiled.

    def listed():
        lab.sh("kpulse sync")
        runs = lab.json("jobs --all --name untyped --state COMPLETED")
        return {run["id"]: (run["gpu_model"], run["profiled"]) for run in runs}

    eventually(
        lambda: listed() == {jobs[0]: ("big80", True), jobs[1]: ("big80", False)}, 60, listed
    )
    assert "big80" not in lab.sh(f"sacct -nP -j {jobs[0]} -o AllocTRES")
    reports = [lab.report(job) for job in jobs]
    assert [report["job"]["gpu_model"] for report in reports] == ["big80", "big80"]
    assert reports[1]["energy"]["gpu"]["basis"] == "modelled"
