"""`make test-gpu` on a simulated GPU, so that it works on the rare day that there is a real one."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.standin import DRIVEN_GPU

from .node import why_no_hooks


@pytest.mark.slow
@pytest.mark.parametrize("how", ["through", "without"])
def test_every_check_passes_on_a_simulated_gpu(gpus, tmp_path, how):
    if how == "through" and (cause := why_no_hooks()):
        pytest.skip(cause)
    gpus({"driven": 1, "costly": 1})
    (tmp_path / "scenario.0").touch()
    env = {key: value for key, value in os.environ.items() if not key.startswith("KPULSE_")}
    env |= {"DRIVEN_GPU": str(DRIVEN_GPU.parent), "SLURM_JOB_GPUS": "0"}
    env["PATH"] = f"{DRIVEN_GPU.parent}:{env['PATH']}"
    options = ["--seconds", "30", "--keep", tmp_path / "kept", "--python", sys.executable]
    options += ["--without-hooks"] * (how == "without")
    command = sys.executable, "-m", "tests.gpu", *options
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.stdout.endswith(f"SIMULATED: 0 checks failed, {how} the hooks.\n")
    assert len(list((tmp_path / "kept").iterdir())) == 3
