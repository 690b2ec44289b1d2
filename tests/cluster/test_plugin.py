"""--kpulse on a real Slurm, from sbatch, salloc and srun."""

import statistics
from itertools import pairwise

import pytest

from kempnerpulse import open_job
from tests.support import eventually
from tests.support.cluster.lab import USERS

SUBMITTERS = {
    "sbatch": "sbatch {} --wrap 'srun sleep {}'",
    "salloc": "salloc {} srun sleep {}",
    "srun": "srun {} sleep {}",
}


@pytest.fixture(scope="module", autouse=True)
def plugin(cluster):
    cluster.sh(f"kpulse setup --prefix {cluster.root}/plugin --plugin")
    (stack := cluster.root / "etc/plugstack.conf").write_text(
        f"include {cluster.root}/plugin/kpulse.plugstack\n"
    )
    yield cluster.root / "plugin"
    stack.unlink()


def run_all(lab, commands):
    """Submit together, each under its name, and return the ids once the jobs are sealed."""
    script = "".join(f"{command} 2>{name}.err &\n" for name, command in commands.items())
    lab.sh(f"{script}wait", "ada")
    names = ",".join(commands)
    ids = dict(
        row.split() for row in lab.sh(f"squeue -h -t all -n {names} -o '%j %A'").splitlines()
    )
    lab.settle()
    return ids


def from_each(words, seconds, options=""):
    return {
        (name := f"{tool}-{words[:3]}"): line.format(
            f"-J {name} --kpulse={words} {options}", seconds
        )
        for tool, line in SUBMITTERS.items()
    }


def sample_times(lab, job):
    (path,) = lab.store.glob(f"jobs/*/*/{job}@*")
    with open_job(path) as file:
        return [record.record_timestamp_monotonic_seconds for record in file.records()]


def delivered(lab, path):
    eventually(path.exists, 40, lab.logs)
    assert path.stat().st_uid == USERS["ada"][0]
    return path.read_text()


def test_interval_and_report_from_each_command(lab):
    lab.configure("[sampler]\ninterval_seconds = 30\n")
    jobs = run_all(lab, from_each("interval=0.2,report", 2, "--gres=gpu:1"))
    assert len(jobs) == 3
    for name, job in jobs.items():
        gaps = [b - a for a, b in pairwise(sample_times(lab, job))]
        assert statistics.median(gaps) == pytest.approx(0.2, abs=0.1)
        assert f"Job {job}" in delivered(lab, lab.work / f"kpulse-{job}.txt")
        assert "kpulse" not in (lab.work / f"{name}.err").read_text()


def test_a_job_that_opts_out_has_no_samples_and_still_counts(lab):
    def counted():
        return sum(row["jobs"] for row in lab.json("accounts") if row["account"] == "physics")

    before = counted()
    jobs = run_all(lab, from_each("off", 0.5, "--gres=gpu:1"))
    assert counted() == before + 3
    for job in jobs.values():
        report = lab.report(job)
        assert report["job"]["state"] == "COMPLETED"
        assert report["gpus"] == []
        assert report["coverage"]["fraction"] in (0, None)
        assert not (lab.work / f"kpulse-{job}.txt").exists()


def test_a_wrong_value_is_refused_at_submission(lab):
    lab.configure("[plugin]\nallow_off = false\nfinest_interval_seconds = 0.5\n")
    known = lab.sh("squeue -h -t all -o %A").split()
    for words, reason in {
        "interval=0.2": "from 0.5 to 60",
        "report,off": "does not allow --kpulse=off",
        "%s%n": "'%s%n' is unknown",
        "report," * 50: "at most 255 characters",
    }.items():
        for line in SUBMITTERS.values():
            done = lab.run(line.format(f"--kpulse={words}", 0), "ada")
            assert done.returncode != 0
            assert reason in done.stderr
    assert set(lab.sh("squeue -h -t all -o %A").split()) <= set(known)


def test_the_node_refuses_what_the_plugin_never_saw(lab):
    limits = "finest_interval_seconds = 0.5\nallow_off = false\nallow_report = false"
    lab.configure(f"[sampler]\ninterval_seconds = 30\n[plugin]\n{limits}")
    # A user's own copy of the plugin, which follows their own configuration.
    lab.sh(
        """
        mkdir own; cp $SLURM_CONF own; touch own/lax.toml
        kpulse setup --prefix own --plugin --config own/lax.toml
        cp own/kpulse.plugstack own/plugstack.conf""",
        "ada",
    )
    words = "interval=0.1,off,report"
    forged = f"SLURM_CONF=$PWD/own/slurm.conf srun --kpulse={words} -J forged"
    forged += " -w n1 --gres=gpu:1 sleep 2.5"
    job = run_all(lab, {"forged": forged})["forged"]
    assert 0 < len(sample_times(lab, job)) < 10  # Only those at the starts and ends of steps.
    assert words in (lab.root / "n1/kpulse/kpulse.log").read_text()
    assert not (lab.work / f"kpulse-{job}.txt").exists()


def test_the_report_lands_beside_the_output_with_the_owners_rights(lab):
    lab.sh("mkdir -p logs/ada-fit-07 logs/ada-fit-08 shut", "ada")
    lab.sh("mkdir roots; touch roots/out; chmod 666 roots/out")
    report = "--kpulse=report"
    array = lab.submit("true", f"{report} -J fit -a 7-8 -o logs/%u-%x-%2a/%j.out")
    silent = lab.submit("true", f"{report} -o /dev/null")
    closed = lab.submit("true", f"{report} -o roots/out")
    secret = lab.sh(f"umask 077; sbatch --parsable {report} -N2 -o shut/%j --wrap true", "ada")
    lab.settle()

    for task in (7, 8):
        path = lab.work / f"logs/ada-fit-0{task}/kpulse-{array}_{task}.txt"
        assert f"Job {array}_{task}" in delivered(lab, path)
    for job in (silent, closed):
        assert f"Job {job}" in delivered(lab, lab.work / f"kpulse-{job}.txt")
    assert [path.name for path in (lab.work / "roots").iterdir()] == ["out"]
    delivered(lab, path := lab.work / f"shut/kpulse-{secret.strip()}.txt")
    assert path.stat().st_mode & 0o777 == 0o600


def test_nothing_fails_that_did_not_ask(lab, plugin):
    # The site forbids the option while the job waits; its steps and its children never gave it.
    inner = "srun true && srun --kpulse=off true && sbatch --test-only --wrap true && echo fine"
    job = lab.submit(inner, "--hold --kpulse=off -o nested.out")
    lab.configure("[plugin]\nallow_off = false\n")
    lab.sh(f"scontrol release {job}")
    lab.settle()
    said = (lab.work / "nested.out").read_text()
    assert said.endswith("fine\n")
    assert said.count("ignored on a step") == 1

    lab.configure("broken =\n")
    done = lab.run("sbatch --test-only --kpulse=off --wrap true", "ada")
    assert done.returncode == 0
    assert "left to the node" in done.stderr
    lab.configure()

    (lab.work / "other.h").write_text(
        "#undef SLURM_VERSION_NUMBER\n#define SLURM_VERSION_NUMBER 1\n"
    )
    flags = "-include slurm/slurm_version.h -include other.h"
    lab.sh(f"CFLAGS='{flags}' kpulse setup --prefix {plugin} --plugin")
    assert "Incompatible" in lab.sh("srun true 2>&1", "ada")
    assert "built for another release" in lab.run("COLUMNS=999 kpulse doctor").stdout

    away = plugin.rename(plugin.with_suffix(".away"))
    done = lab.run("srun true", "ada")
    away.rename(plugin)
    assert done.returncode == 0
    assert "kpulse" not in done.stderr
