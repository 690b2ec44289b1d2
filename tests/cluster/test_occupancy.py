"""Occupancy and capacity, from snapshots of a real Slurm."""

import time
from datetime import UTC, datetime

from pytest import approx

from tests.support import eventually


def test_a_drained_node_is_counted_but_not_available(lab):
    def seen(topic, *columns):
        # Older snapshots, which other tests took, end before this moment.
        since = datetime.fromtimestamp(synced, UTC).isoformat()
        row = lab.json(f"analyze {topic} --since {since} --resolution year")[-1]
        return approx([row[column] for column in columns])

    job = lab.submit("sleep 240", "-w n1 -n1")
    eventually(lambda: lab.sh(f"squeue -h -j {job} -o %T").strip() == "RUNNING")
    try:
        lab.sh("scontrol update NodeName=n2 State=DRAIN Reason=test")
        lab.sh("kpulse sync")
        synced = time.time()
    finally:
        lab.sh("scontrol update NodeName=n2 State=RESUME")
    states = "allocated", "idle", "drained", "down", "available", "total"
    assert seen("core-occupancy", *states) == [1, 1, 2, 0, 2, 4]
    assert seen("node-occupancy --by partition", "partition", *states) == ["gpu", 1, 0, 1, 0, 1, 2]

    lab.sh("kpulse sync")
    synced = time.time()
    assert seen("node-occupancy", *states) == [1, 1, 0, 0, 2, 2]
    assert lab.json("analyze cores --cluster lab --resolution minute --since 1h")[-1][
        "capacity"
    ] == approx(4)
