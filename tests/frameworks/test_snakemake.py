"""Real Snakemake with its Slurm executor, on the real cluster."""

import shutil

from pytest import approx

SNAKEFILE = """
SAMPLES = {"liver": 20, "brain": 300}
def holding(mebibytes):
    code = f'import time; held = b"x" * {mebibytes} * 2**20; time.sleep(2)'
    return f"python3 -c '{code}'; touch {{output}}"

rule merge:
    input: expand("{sample}.sorted", sample=SAMPLES)
    output: "merged"
    resources: mem_mb=1900, runtime=60
    shell: holding(5)

rule sort:
    input: "{sample}.aligned"
    output: "{sample}.sorted"
    resources: mem_mb_per_cpu=1900, runtime=60
    shell: holding(100)

rule align:
    output: "{sample}.aligned"
    params: size=lambda wildcards: SAMPLES[wildcards.sample]
    resources: mem_mb=1900, runtime=60
    shell: holding("{params.size}")
"""
OPTIONS = "--executor slurm --jobs 4 --forceall --slurm-init-seconds-before-status-checks 3"


def test_the_suggested_settings_complete_with_fewer_gib_hours(lab, programs):
    # The executor drops SLURM_CONF, so each node gets the configuration in its usual place.
    bind = f"mount --bind {lab.root}/etc /etc/slurm"
    lab.sh(f"for node in n1 n2; do nsenter -m -t $(cat /run/slurmd.$node.pid) {bind}; done")
    (lab.work / "Snakefile").write_text(SNAKEFILE)
    shutil.chown(lab.work / "Snakefile", 5001)

    def run_workflow(options=""):
        first = int(lab.submit("true")) + 1
        snakemake = f"HOME={lab.work} {programs}/snakemake {OPTIONS} {options}"
        where = "--default-resources slurm_account=physics slurm_partition=gpu"
        done = lab.run(f"{snakemake} {where}", "ada")
        logs = [path.read_text() for path in lab.work.glob(".snakemake/slurm_logs/**/*.log")]
        assert done.returncode == 0, "\n".join([done.stderr[-500:], *logs])
        lab.settle()
        return f"{first}-{first + 99}"

    jobs = run_workflow()
    before = lab.json(f"workflow {jobs}")
    assert [(row["task"], row["jobs"]) for row in before] == [
        ("align", 2),
        ("sort", 2),
        ("merge", 1),
    ]
    print(lab.sh(f"kpulse workflow {jobs}; kpulse workflow {jobs} --format snakemake", "ada"))
    lab.sh(f"mkdir tuned; kpulse workflow {jobs} --format snakemake >tuned/config.yaml", "ada")

    jobs = run_workflow("--workflow-profile tuned")
    lab.sh("kpulse sync")
    after = lab.json(f"workflow {jobs}")
    print(lab.sh(f"kpulse workflow {jobs}", "ada"))
    assert [(row["jobs"], row["failed_runs"]) for row in after] == [(2, 0), (2, 0), (1, 0)]
    for old, new in zip(before, after, strict=True):
        assert new["gib_hours"] < old["gib_hours"] / 2
    (whole,) = lab.json("accounts --user ada")
    for key in ("jobs", "core_hours", "energy_kwh"):
        assert sum(row[key] for row in lab.json("workflow")) == approx(whole[key])
