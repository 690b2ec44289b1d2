import subprocess
import sys
import time

import pytest

from kempnerpulse.archive.intake.publish import publish_journals
from kempnerpulse.core.config import Settings
from tests.support import eventually
from tests.support.fakes import FakeCgroup
from tests.support.runs import a_job


@pytest.fixture
def sample(tmp_path, config, store, monkeypatch):
    """Run the hooks' sampler on Slurm's GPU 0 for a while, and give the job file.

    `settings` go under [gpu], and `prelude` is code that the sampler's process runs first.
    """

    def run(seconds, settings="", prelude=""):
        config.write_text(
            f"[sampler]\ninterval_seconds = 0.5\nlate_interval_seconds = 0.5\n[gpu]\n{settings}"
        )
        FakeCgroup(tmp_path / "sys/fs/cgroup", "system.slice/slurmstepd.scope/job_1").write()
        (tmp_path / "n1.start").touch()
        monkeypatch.setenv("SLURM_JOB_ID", "1")
        monkeypatch.setenv("SLURM_JOB_GPUS", "0")
        code = (
            f"{prelude}\nimport sys; from kempnerpulse.sampler.main import main; main(sys.argv[3])"
        )
        command = [sys.executable, "-c", code, tmp_path / "n1", config, tmp_path / "sys"]
        with subprocess.Popen(command) as sampler:
            time.sleep(seconds)
            sampler.terminate()
        eventually(lambda: not list(tmp_path.glob("scenario.groups/*")))
        job = a_job(start=time.time() - seconds, seconds=seconds)
        return publish_journals(tmp_path, job, Settings(store=str(store)), "")

    return run
