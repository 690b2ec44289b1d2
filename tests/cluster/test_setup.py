"""The admin guide, command by command, on a cluster that has hooks of its own and no kpulse."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, eventually


@pytest.fixture
def bare(lab):
    """Where the guide's /opt, /shared and /etc lie."""
    (root := lab.root / "guide").mkdir()
    (root / "units").mkdir()
    for hook in ("prolog", "epilog"):
        (own := root / f"own-{hook}").write_text(f"#!/bin/sh\necho $SLURM_JOB_ID >>{own}.ran\n")
        own.chmod(0o755)
    conf = Path(lab.env["SLURM_CONF"])
    before = conf.read_text()
    own_hooks = f"Prolog={root}/own-prolog\nEpilog={root}/own-epi*g\n"
    conf.write_text(re.sub(r"(?m)^(Prolog|Epilog).*\n", "", before) + own_hooks)
    lab.sh("scontrol reconfigure")
    yield root
    lab.settle()
    conf.write_text(before)
    conf.with_name("plugstack.conf").unlink(missing_ok=True)
    lab.sh("scontrol reconfigure")
    # The guide's hooks stay where they are until the nodes have the lab's again.
    eventually(lambda: ran_without(lab, root / "own-epilog.ran"))
    shutil.rmtree(root)


def ran_without(lab, trace):
    job = lab.submit("true", "-N2")
    lab.settle()
    return not trace.exists() or job not in trace.read_text().split()


def guide(lab, root):
    """A function that runs a block. Only the places differ, and pip has no network."""
    (root / "pip").mkdir()
    (root / "pip/deps.pth").write_text(f"{lab.root}/deps\n")
    prelude = f"""
        export KPULSE_CONFIG={root}/etc/kpulse/config.toml PATH={root}/opt/kpulse/bin:$PATH
        export PIP_NO_INDEX=1 PIP_NO_DEPS=1 PIP_IGNORE_INSTALLED=1 PIP_NO_CACHE_DIR=1
        export PIP_NO_BUILD_ISOLATION=0
    """
    lend = f"cp {root}/pip/deps.pth {root}/opt/kpulse/lib/*/site-packages; cd {ROOT}\n"

    def run(block):
        block = re.sub(r"/(opt|shared)/kpulse", rf"{root}\g<0>", block)
        block = block.replace("/usr/bin/python3", f"{lab.root}/venv/bin/python")  # As deps/ has it.
        block = re.sub(r"(?m)^(?=.*pip install)", lend, block)
        (script := root / "block.sh").write_text(prelude + block)
        if "first-job" in block:
            done = lab.run(f"sh -e {script}", "ada")
        else:
            inside = f"mount --bind {root}/units /etc/systemd/system; . {script}"
            done = lab.run(f"unshare --mount --propagation=private sh -ec '{inside}'")
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
        assert "Warning" not in done.stderr
        lab.settle()
        return done.stdout

    return run


def test_the_guide_leads_to_a_report_and_back(lab, bare):
    *blocks, removal = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/admin.md").read_text())
    conf, run = Path(lab.env["SLURM_CONF"]), guide(lab, bare)
    before = conf.read_text()
    shown = [run(block) for block in blocks][-1]
    job = (lab.work / "first-job").read_text().strip()
    assert f"Job {job}" in shown
    (file,) = bare.glob(f"shared/kpulse/jobs/*/*/{job}@*.h5")
    assert lab.json(f"report {file}")[0]["coverage"]["fraction"] > 0
    for hook in ("prolog", "epilog"):
        assert job in (bare / f"own-{hook}.ran").read_text().split()
    assert "--kpulse" in lab.sh("sbatch --help")
    assert (bare / "units/timers.target.wants/kpulse-sync.timer").is_symlink()

    # Between the two commands, the nodes still run the hooks of the old slurm.conf.
    remove, reconfigure = removal.splitlines()
    run(remove)
    late = lab.submit("true", "-N2")
    lab.settle()
    run(reconfigure)
    assert lab.sh(f"squeue -h -t all -j {late} -o %T").strip() == "COMPLETED"
    assert late in (bare / "own-epilog.ran").read_text().split()
    assert list(bare.glob("shared/kpulse/jobs/*/*/*.h5")) == [file]
    assert conf.read_text() == before
    assert "kpulse" not in lab.sh("sbatch --help 2>&1")
    assert not list(bare.glob("units/**/kpulse*"))
