from ..support import eventually


def test_kpulse_runs_in_cgroups_of_its_own(lab):
    lab.configure("[sampler]\nlive_interval_seconds = 1\n")
    groups = lab._cgroups["n1"]
    for _ in range(2):  # The second is started there by the hooks.
        job = lab.submit("sleep 60", "-w n1")
        for name in ("samplers", "sealer"):
            procs = groups["memory"] / f"kpulse-{name}/cgroup.procs"
            eventually(lambda procs=procs: procs.exists() and procs.read_text(), explain=lab.logs)
        lab.sh(f"scancel {job}")
        lab.report(job)
    assert (groups["memory"] / "kpulse-sealer/memory.limit_in_bytes").read_text() == f"{2**30}\n"
    assert (groups["cpu"] / "kpulse-sealer/cpu.shares").read_text() == "51\n"
    assert not (lab.root / "n1/kpulse/kpulse.log").read_text()
