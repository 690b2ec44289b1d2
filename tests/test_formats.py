"""What any release stored opens, whole, in this one; what a later release stored is refused."""

import json
import shutil

import pytest

from kempnerpulse import KpulseError, open_job
from kempnerpulse.archive.merge import Parts
from kempnerpulse.archive.seal import seal
from kempnerpulse.sampler import journal
from kempnerpulse.summary.node import NodeFacts

from .make_formats import OCCUPANCY
from .support import DATA, kpulse, kpulse_json

RELEASES = sorted(path.name for path in (DATA / "formats").iterdir())


@pytest.fixture(params=RELEASES)
def kept(request, store, config):
    directory = DATA / "formats" / request.param
    shutil.copytree(directory / "store", store, symlinks=True)
    shutil.copyfile(directory / "config.toml", config)
    return directory


def assert_holds(found, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for one, value in zip(found, expected, strict=True):
            assert_holds(one, value)
    else:
        assert found == (pytest.approx(expected, rel=1e-5) if type(expected) is float else expected)


def test_job_files_and_the_ledger_give_the_same_figures(kept):
    expected = json.loads((kept / "expected.json").read_text())
    assert_holds(kpulse_json("report", "20_1", "7"), expected["reports"])
    assert_holds(kpulse_json("accounts"), expected["accounts"])
    assert_holds(kpulse_json(*OCCUPANCY), expected["occupancy"])
    with open_job("20_1") as job:
        records = list(job.records())
    assert len(records) == expected["records"]
    assert records[-1].record_user_annotation_phase_label == "train"
    kpulse("sync", "--rebuild")
    assert_holds(kpulse_json("accounts"), expected["accounts"])


def sealed_joules(path, job, tmp_path):
    with open(path, "rb") as file:
        seal(
            file,
            job,
            NodeFacts("n1", job["start_unix_seconds"], job["end_unix_seconds"]),
            tmp_path / "part",
        )
    return sum(gpu["energy_joules"] for gpu in Parts([tmp_path / "part"]).nodes["n1"]["gpus"])


def test_a_journal_is_sealed(kept, tmp_path):
    expected = json.loads((kept / "expected.json").read_text())
    both_nodes = expected["reports"][0]["energy"]["gpu"]["joules"]
    assert sealed_joules(kept / "journal", expected["job"], tmp_path) == pytest.approx(
        both_nodes / 2
    )


def test_newer_formats_are_refused_by_name(kept, store, tmp_path, monkeypatch):
    (store / "ledger/v99").mkdir()
    assert f"{store}/ledger has format 99; upgrade" in kpulse("accounts", status=1).stderr

    (path,) = store.glob("jobs/*/*/*.h5")
    path.write_bytes(path.read_bytes().replace(b"kpulse-job 1 ", b"kpulse-job 9 ", 1))
    assert f"{path} has format 9, from a newer kpulse" in kpulse("report", path, status=1).stderr

    with monkeypatch.context() as later:
        later.setattr(journal, "VERSION", 99)
        journal.Journal(str(tmp_path / "journal"), print).event("host")
    job = json.loads((kept / "expected.json").read_text())["job"]
    with pytest.raises(KpulseError, match="Journal format 99 needs a newer kpulse"):
        sealed_joules(tmp_path / "journal", job, tmp_path)
