"""Steps and advice on a real Slurm. Blocks are followed by submitting the job again."""

import os

import pytest

from tests.support import eventually
from tests.support.cluster.jobs import python
from tests.support.findings import block, ids

JUDGE_ALL = "[findings]\nmin_runtime_seconds = 0\nexcess_memory_gib = 0.1\n"
MIB = 2**20

slow = pytest.mark.skipif(not os.environ.get("FOLLOW_ADVICE"), reason="set FOLLOW_ADVICE=1")


def submit(lab, name, options, body):
    """Submit a script that has these options as its #SBATCH lines."""
    header = "".join(f"#SBATCH {option}\n" for option in options)
    (lab.work / name).write_text(f"#!/bin/sh\n{header}{body}\n")
    return lab.sh(f"sbatch --parsable {name}", "ada").strip()


def followed(options, suggestion):
    """The options once the block has replaced and deleted what it names."""
    lines = [line["option"] for line in suggestion["lines"]]
    gone = {*suggestion["remove"], *(line.partition("=")[0] for line in lines)}
    return [option for option in options if option.partition("=")[0] not in gone] + lines


@pytest.mark.vm
def test_steps_and_requests_are_as_slurm_has_them(lab):
    lab.configure(JUDGE_ALL)
    steps = """
        srun true
        srun -J 'a|b' sh -c 'exit 3'
        srun sh -c 'kill -SEGV $$'
        srun -J kpulse-stack false
        # Accounting gets a job's command line up to five seconds after its start.
        until sacct -nX -j $SLURM_JOB_ID -o SubmitLine | grep -q sbatch; do sleep 0.5; done
    """
    job = submit(lab, "steps", ["--gpus-per-node=2", "--mem-per-cpu=900M", "-w n1"], steps)
    other = lab.submit("true", "--gpus=2 --cpus-per-gpu=1 --mem-per-gpu=100M -w n2")
    report = lab.report(job)

    columns = "JobName,State,ExitCode"
    accounted = lab.sh(f"sacct -nP --delimiter=, -j {job}.0,{job}.1,{job}.2 -o {columns}").split()
    assert accounted[-3:] == [
        f"{step['slurm_name']},{step['state']},{step['exit_code']}:{step['exit_signal'] or 0}"
        for step in report["steps"][1:]
    ]
    assert [step["failed"] for step in report["steps"]] == [False, False, True, True]
    assert (ids(report)[0], report["suggestion"]) == ("failed-step", None)
    text = " ".join(lab.sh(f"kpulse report {job}", "ada").split())
    assert "2 of 3 steps failed" in text
    assert "step 1 (a|b), exited with code 3" in text
    assert "kpulse-stack" not in text

    wanted = {"gpu_option": "--gpus-per-node", "gpu_count": 2, "required_nodes": 1}
    wanted |= {"memory_option": "--mem-per-cpu", "memory_bytes": 900 * MIB, "command_options": []}
    assert report["job"]["request"].items() >= wanted.items()
    wanted = {"gpu_option": "--gpus", "cpus_per_gpu": 1, "script_options": []}
    wanted |= {"memory_option": "--mem-per-gpu", "memory_bytes": 100 * MIB, "interactive": False}
    assert lab.report(other)["job"]["request"].items() >= wanted.items()


@slow
def test_a_mapped_data_set_keeps_its_memory(lab):
    lab.configure(JUDGE_ALL)
    lab.sh("head -c 400M /dev/urandom >data; sync data; chmod 644 data")
    body = python(
        "import mmap, os, time\n"
        "file = os.open('data', os.O_RDONLY)\n"
        "os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)\n"
        "data = mmap.mmap(file, 0, prot=mmap.PROT_READ)\n"
        "for _ in range(40): sum(data[::4096]); time.sleep(0.1)\n"
    )
    options = ["--mem=950M"]
    first = lab.report(submit(lab, "mapped", options, body))
    assert block(first) in (["--mem=500M"], ["--mem=550M"])
    again = lab.report(submit(lab, "mapped", followed(options, first["suggestion"]), body))
    assert again["job"]["state"] == "COMPLETED"
    faults = [report["metrics"]["major_faults"]["total"] for report in (first, again)]
    assert faults[1] < 2 * faults[0] + 100


@slow
def test_an_array_is_cut_only_once_its_last_task_has_run(lab):
    lab.configure(JUDGE_ALL)
    hold = (
        "import os, time; x = b'x' * (int(os.environ['SLURM_ARRAY_TASK_ID']) << 20); time.sleep(3)"
    )
    body = f"until [ $SLURM_ARRAY_TASK_ID != 550 -o -e go ]; do sleep 0.2; done; {python(hold)}"
    options = ["--array=50,300,550", "--mem=1900M"]
    job = submit(lab, "array", options, body)
    eventually(lambda: lab.sh(f"squeue -h -j {job} -o %i").split() == [f"{job}_550"], 60)
    eventually(lambda: lab.run(f"kpulse report {job}_300", "ada").returncode == 0, 60)
    for which in (job, f"{job}_300"):
        assert "--mem" not in lab.sh(f"kpulse report {which}", "ada")
    (lab.work / "go").touch()
    report = lab.report(f"{job}_50")
    assert block(report) == ["--mem=700M"]
    again = submit(lab, "array", followed(options, report["suggestion"]), body)
    lab.settle()
    assert [task["job"]["state"] for task in lab.json(f"report {again}")] == ["COMPLETED"] * 3


@slow
def test_tasks_by_the_node_stay_so(lab):
    lab.configure(JUDGE_ALL)
    work = "import time\nwhile time.process_time() < 2: pass"
    body = f'[ "$SLURM_NTASKS_PER_NODE" = 2 ] || exit 1\n{python(work)} &\n{python(work)}\nwait'
    options = ["--nodes=2", "--ntasks-per-node=2", "--mem=100M"]
    first = lab.report(submit(lab, "ranks", options, body))
    assert (block(first), first["suggestion"]["remove"]) == (
        ["--nodes=1", "--ntasks-per-node=2"],
        [],
    )
    again = lab.report(submit(lab, "ranks", followed(options, first["suggestion"]), body))
    assert (again["job"]["state"], again["job"]["cpus"]) == ("COMPLETED", 2)
