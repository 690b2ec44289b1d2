"""Bills on a real Slurm with billing weights, against `sreport`."""

import json

import pytest
from pytest import approx

from tests.support import eventually
from tests.support.bills import HOUR
from tests.support.cluster.database import sql
from tests.support.cluster.rig import own_cluster
from tests.support.runs import MARCH

WEIGHTS = """PartitionName=billed Nodes=ALL TRESBillingWeights="CPU=2,Mem=4G,GRES/gpu=10"
AccountingStorageEnforce=associations
"""
SITE = 'timezone = "UTC"\nprivate = true\n[cost]\nper_billing_hour = 0.01\n'


@pytest.fixture(scope="module")
def cluster(request):
    with own_cluster(request, 2, WEIGHTS) as lab:
        yield lab


def place(lab, job, start, seconds):
    """Make a finished job one of March."""
    times = ", ".join(f"time_{name} = {start}" for name in ("submit", "eligible", "start"))
    sql(lab, f"UPDATE lab_job_table SET {times}, time_end = {start + seconds} WHERE id_job = {job}")


def billing_hours_in_sreport(lab):
    sql(lab, f"UPDATE lab_event_table SET time_start = {MARCH - 86400} WHERE node_name = ''")
    lab.sh("TZ=UTC sacctmgr -i rollup 2026-03-01T00:00 2026-03-03T00:00")
    period = "start=2026-03-01T00:00 end=2026-03-02T00:00"
    report = f"cluster AccountUtilizationByUser {period} format=Account,Login,Used"
    lines = lab.sh(f"TZ=UTC sreport -nP -t seconds -T billing {report}").splitlines()
    return {a: int(used) / HOUR for a, user, used in (x.split("|") for x in lines) if not user}


def test_billing_hours_equal_sreports_and_only_coordinators_read_their_bills(lab):
    store = lab.root / "billed-store"
    lab.sh(f"install -d -o kpulse {store}")
    (lab.root / "etc/kpulse.toml").write_text(f'store = "{store}"\nuser = "kpulse"\n{SITE}')
    lab.sh("""
        sacctmgr -i add qos high UsageFactor=3
        sacctmgr -i modify user bob set qos+=high
        sacctmgr -i add coordinator account=physics names=ada""")
    with lab.without_hooks():
        jobs = [
            lab.submit("true", "-p billed -c 2 --mem=1G --gres=gpu:2"),
            lab.submit("true", "-p billed -N 2 --mem=512M"),
            lab.submit("true", "-p billed --qos=high --mem=256M --gres=gpu:1", "bob"),
        ]
        lab.settle()
    eventually(lambda: lab.sh("sacct -anPX -o State").split() == ["COMPLETED"] * 3)
    for at, job in enumerate(jobs, 1):
        place(lab, job, MARCH + 1000 * at, 4321 * at)
    lab.sh("kpulse sync --since 2026-03")

    theirs = billing_hours_in_sreport(lab)
    assert theirs["physics"] == approx((28 * 4321 + 8 * 8642) / HOUR)
    ours = lab.json("accounts --tree --since 2026-03 --until 2026-04", None)
    assert {row["account"]: row["billing_hours"] for row in ours} == approx(theirs)

    # A record that is corrected after the last sync keeps the month open.
    place(lab, jobs[0], MARCH + 1000, 2 * HOUR)
    assert "does not verify" in lab.run("kpulse bill close 2026-03").stderr
    lab.sh("kpulse verify --repair --since 2026-03; kpulse bill close 2026-03")
    assert "admins" in lab.run("kpulse bill reopen 2026-03 --reason mine", "ada").stderr
    assert {path.stat().st_uid for path in store.rglob("*")} == {store.stat().st_uid}

    lab.sh("kpulse bill show 2026-03 --format json --output-dir out --for-coordinators")
    (physics,) = json.loads(lab.sh("cat out/physics-2026-03.json", "ada"))
    (biology,) = json.loads(lab.sh("cat out/biology-2026-03.json"))
    assert physics["total"] == round((28 * 2 + 8 * 8642 / HOUR) * 0.01, 2)
    assert biology["total"] == round(theirs["biology"] * 3 * 0.01, 2)
    for command, user in (
        ("cat out/biology-2026-03.json", "ada"),
        ("cat out/physics-2026-03.json", "bob"),
        ("kpulse bill show 2026-03", "ada"),
        (f"ls {store}/bills", "ada"),
    ):
        assert lab.run(command, user).returncode, command
