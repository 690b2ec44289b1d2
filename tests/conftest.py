import os
import shutil
import signal
import subprocess
import time

import hypothesis
import pytest

from tests.support import PRIVATE, build_wheel, hook_environment, kpulse, unavailable
from tests.support.standin import build_nvml, scenario

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")
signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that fixtures still clean up.
# A watched cgroup signals each change of its files. A handler, unlike SIG_IGN, is not inherited.
signal.signal(signal.SIGIO, lambda *_: None)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Every test has its own store and configuration, whatever the machine has."""
    for name in list(os.environ):
        if name.startswith(("SLURM", "CUDA_VISIBLE", "KPULSE", "COLUMNS")):
            monkeypatch.delenv(name)
    (tmp_path / "config.toml").touch()
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "no-slurm.conf"))  # Never the host's cluster.
    monkeypatch.setenv("KPULSE_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("KPULSE_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "personal"))
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    return tmp_path / "store"


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config.toml"


@pytest.fixture(scope="session")
def nvml_directory(tmp_path_factory):
    if not shutil.which("gcc"):
        unavailable("the stand-in driver needs gcc")
    return build_nvml(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(nvml_directory, tmp_path, monkeypatch):
    """Call with a dict for each device: child processes then find those simulated GPUs."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_directory))
    monkeypatch.setenv("NVML_SCENARIO", str(tmp_path / "scenario"))
    return lambda *devices: (tmp_path / "scenario").write_text(scenario(*devices))


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def hook(config, tmp_path):
    """Call with "prolog" or "epilog" to run that hook outside Slurm."""
    config.write_text(f'spool = "{tmp_path}/it\'s a spool"\n')
    lines = kpulse("setup", "--prefix", tmp_path / "hooks").stdout.splitlines()
    assert lines == [
        f"Prolog={tmp_path}/hooks/prolog",
        f"Epilog={tmp_path}/hooks/epilog",
        "PrologFlags=Contain",
    ]

    def run(name, **env):
        env = hook_environment(f"26.05-{name}") | {"SLURM_JOB_ID": "67000001"} | env
        env["SLURM_CONF"] = os.environ["SLURM_CONF"]
        return subprocess.run(
            [*PRIVATE, tmp_path / "hooks" / name],
            env=env,
            capture_output=True,
            text=True,
            check=True,
        )

    return run


@pytest.fixture(autouse=True)
def _signals_as_they_were():
    """A sampler that a test makes in this process blocks signals, which children would inherit."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    yield
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
