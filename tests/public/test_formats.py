"""What any release stored opens, whole, in this one; what a later release stored is refused."""

import json
import shutil

import pytest

from kempnerpulse import KpulseError, open_job
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.sampler import journal
from kempnerpulse.sampler.tuning import Table, fingerprint
from kempnerpulse.sources.host.topology import AllocationClass
from kempnerpulse.summary.node import NodeFacts
from tests.support import DATA, assert_holds, kpulse, kpulse_json
from tests.support.make_formats import OCCUPANCY

RELEASES = sorted(path.name for path in (DATA / "formats").iterdir() if path.name.isdecimal())
MORE_OF_1 = DATA / "formats/1-more"  # Also written by release 1.


@pytest.fixture(params=RELEASES)
def kept(request, store, config):
    directory = DATA / "formats" / request.param
    shutil.copytree(directory / "store", store, symlinks=True)
    shutil.copyfile(directory / "config.toml", config)
    return directory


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


@pytest.mark.parametrize("kept", ["1"], indirect=True)
def test_a_fully_compacted_ledger_gives_the_same_figures(kept, store):
    """No segment is left to lend the old months a column that they lack."""
    shutil.rmtree(store / "ledger")
    shutil.copytree(MORE_OF_1 / "compacted-ledger", store / "ledger")
    assert not list(store.glob("ledger/v1/new/*"))
    expected = json.loads((kept / "expected.json").read_text())
    assert_holds(kpulse_json("report", "20_1", "7"), expected["reports"])
    assert_holds(kpulse_json("accounts"), expected["accounts"])
    assert {run["id"] for run in kpulse_json("jobs", "--all")} == {"20_1", "7", "8", "9"}
    assert kpulse_json("analyze", "records")


def test_a_calibration_is_read():
    document = json.loads((MORE_OF_1 / "calibration-table.json").read_text())
    table = Table.checked(document, document["machine"])
    assert fingerprint(document["machine"]) == "ac371d0a"  # The name of its directory.
    assert (table.row_for(AllocationClass(2)).scheduling, table.idle) == ("batch", (40, 5))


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
        journal.Journal(str(tmp_path / "journal"), print).event({"kind": "host"})
    job = json.loads((kept / "expected.json").read_text())["job"]
    with pytest.raises(KpulseError, match="Journal format 99 needs a newer kpulse"):
        sealed_joules(tmp_path / "journal", job, tmp_path)
