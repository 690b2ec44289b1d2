"""The tests' real Slurm, for benchmarks."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.conftest import GPUS
from tests.support import build_wheel
from tests.support.cluster.lab import Lab, obstacle
from tests.support.standin import build_nvml


@contextmanager
def cluster(slurm_conf="", files=None):
    """A lab with more configuration, or None where this host cannot carry one."""

    class Configured(Lab):
        def _write_slurm_configuration(self, kpulse_lines):
            super()._write_slurm_configuration(kpulse_lines + slurm_conf)
            for name, text in (files or {}).items():
                (self.root / "etc" / name).write_text(text.format(root=self.root))

    if reason := obstacle():
        print(f"Skipped: {reason}.")
        yield None
        return
    with (
        tempfile.TemporaryDirectory() as wheels,
        tempfile.TemporaryDirectory() as driver,
        Configured() as lab,
    ):
        lab.start(build_wheel(Path(wheels)), build_nvml(Path(driver)))
        for node, devices in GPUS.items():
            lab.set_gpus(node, *devices)
        yield lab
