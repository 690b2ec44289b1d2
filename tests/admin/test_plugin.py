"""The words of --kpulse, where a report goes, and the plugin's build."""

from pathlib import Path

import pytest

from kempnerpulse.archive.courier import output_file
from kempnerpulse.core.config import PluginSettings
from kempnerpulse.core.job import job_from_environment
from kempnerpulse.sampler.request import Request, read_request
from tests.support import hook_environment, kpulse, unavailable


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", Request()),
        ("interval=.5s,report", Request(0.5, report=True)),
        ("off,interval=60", Request(60)),
        ("interval=2,off", Request(off=True)),
        ("interval=0.09,report", Request(report=True, refused=("interval=0.09",))),
        *(
            (word, Request(refused=(word,)))
            for word in ("interval", "interval=nan", "interval=1_0", "interval=61", "OFF", "off=1")
        ),
        ("report," * 36 + "interval=15", Request(refused=("report," * 36 + "inte",))),
    ],
)
def test_words(words, expected):
    assert read_request({"SPANK_KPULSE": words}, PluginSettings()) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("slurm-%A_%a.out", "/var/tmp/slurm-40_17.out"),
        ("/logs/%u/%x/%4j-%N.%s", "/logs/ada/a%jb/0001-n1.batch"),
        ("%S/%b/%r/100%%/%q", "/var/tmp/s83NMAP6J3FJ00/7/0/100%/%q"),
        ("a\\%j/%j", "/var/tmp/a%j/%j"),
    ],
)
def test_output_patterns(pattern, expected):
    env = hook_environment("26.05-epilog") | {"SLURM_JOB_STDOUT": pattern}
    facts = {"name": "a%jb", "array_job_id": "40", "array_task_id": "17"}
    assert output_file(job_from_environment(env, 0, 1) | facts, env) == Path(expected)


def test_it_builds_without_a_warning(tmp_path, monkeypatch):
    if not Path("/usr/include/slurm/spank.h").exists():
        unavailable("the plugin needs libslurm-dev")
    monkeypatch.setenv("CFLAGS", "-std=c99 -Wall -Wextra -pedantic -Werror")
    (config := tmp_path / 'a "b" \\é.toml').touch()
    kpulse("setup", "--prefix", tmp_path / "hooks", "--plugin", "--config", config)
    assert bytes(config) in (tmp_path / "hooks/kpulse.so").read_bytes()


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [("CC", "no-such-cc", "needs a C compiler"), ("CFLAGS", "-nostdinc", "libslurm-dev")],
)
def test_a_failed_build_says_why_and_installs_nothing(name, value, remedy, tmp_path, monkeypatch):
    monkeypatch.setenv(name, value)
    assert remedy in kpulse("setup", "--prefix", tmp_path / "hooks", "--plugin", status=1).stderr
    assert not (tmp_path / "hooks").exists()
