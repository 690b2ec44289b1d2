"""Job files: their size beside Slurm's own profile, and the cost of sealing and merging."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.store.paths import Store
from tests.support.runs import MARCH, a_job

from .cluster import cluster
from .measure import verdict
from .sealing import bare_write, datasets, merge, seal_part
from .training import ticks, write_training

DAY = 86400


def apart(function, *args):
    """CPU seconds and peak MiB of a call, in a process that loads only what the sealer does."""
    script = f"from benchmarks.sealing import *; measure({function.__name__}, *{args!r})"
    return tuple(map(float, subprocess.check_output([sys.executable, "-c", script]).split()))


def job_file(scratch, seconds, gpus, late_interval):
    directory, job = Path(tempfile.mkdtemp(dir=scratch)), a_job(seconds=seconds)
    write_training(directory / "journal", MARCH, ticks(seconds, late_interval), gpus)
    seal_part(directory / "journal", job, "n1", directory / "part")
    return Parts([directory / "part"]).publish(job, Store(directory), private=False)


def bytes_per_value(path):
    values = sum(
        np.count_nonzero(~np.isnan(array))
        if array.dtype.names is None
        else array.size * len(array.dtype)
        for array in datasets(path)
        if array.dtype.kind != "S"
    )
    return path.stat().st_size / values


def storage(scratch):
    for gpus in (1, 4):
        for label, seconds, late_interval, hours, most in (
            ("1 Hz, per GPU-hour", 6 * 3600, 1, 6 * gpus, None),
            ("24 h at the default cadence, per GPU-hour", DAY, 10, 24 * gpus, 25),
            ("A job of 60 s", 60, 1, 1, None),
        ):
            path = job_file(scratch, seconds, gpus, late_interval)
            size = path.stat().st_size / 1000 / hours
            each = f"{bytes_per_value(path):.2f} B a value"
            target = f"; {verdict(size, most, ' kB')}" if most and gpus == 4 else ""
            print(f"{gpus} GPUs, {label}: {size:.1f} kB, {each}{target}")


def slurms_own():
    if not shutil.which("sh5util"):
        print("Slurm's own profile: skipped, it needs slurm-wlm-hdf5-plugin.")
        return
    profile = "AcctGatherProfileType=acct_gather_profile/hdf5\n"
    with cluster(profile, {"acct_gather.conf": "ProfileHDF5Dir={root}/work\n"}) as lab:
        if lab:
            job = lab.submit(
                "timeout 60 sha1sum /dev/zero", "--profile=task --acctg-freq=task=1 --gres=gpu:1"
            )
            lab.settle()
            lab.sh(f"sh5util -j {job} -o own.h5", "ada")
            for name, path in (
                ("Slurm's", lab.work / "own.h5"),
                ("kpulse's", next(lab.store.glob("jobs/*/*/*.h5"))),
            ):
                size = path.stat().st_size / 1000
                print(
                    f"A real job of 60 s, {name} file: {size:.1f} kB, "
                    f"{bytes_per_value(path):.1f} B a value"
                )


def sealing(scratch):
    journal, part = scratch / "journal", scratch / "part"
    write_training(journal, MARCH, ticks(DAY), 8)
    pairs = [
        (
            *apart(seal_part, journal, a_job(seconds=DAY), "n1", part),
            apart(bare_write, part, scratch / "bare")[0],
        )
        for _ in range(5)
    ]
    seconds, mib, bare_seconds = np.median(pairs, axis=0)
    journal.unlink()
    write_training(journal, MARCH, ticks(10 * DAY), 8)
    long_seconds, long_mib = apart(seal_part, journal, a_job(seconds=10 * DAY), "n1", part)
    journal.unlink()
    ratio = seconds / bare_seconds
    print(
        f"Seal of 8 GPUs × 24 h: {seconds:.2f} CPU s, {ratio:.2f} × a bare write; "
        f"{verdict(ratio, 3)}"
    )
    print(f"  {mib:.0f} MiB; {verdict(mib, 100, ' MiB')}")
    print(
        f"  Ten times as long: {long_seconds / seconds:.1f} × the time, "
        f"{long_mib / mib:.2f} × the memory"
    )


def merging(scratch):
    """Nodes of 4 GPUs for 6 hours."""
    job = a_job(seconds=6 * 3600, nodes=[f"n{at}" for at in range(128)], cpus=128 * 16)
    write_training(journal := scratch / "node", MARCH, ticks(6 * 3600, 10), 4)
    parts = [scratch / f"{node}.part" for node in job["nodes"]]
    for node, part in zip(job["nodes"], parts, strict=True):
        seal_part(journal, job, node, part)
    few, _ = apart(merge, parts[:16], job | {"nodes": job["nodes"][:16]}, scratch / "16")
    many, mib = apart(merge, parts, job, scratch / "128")
    print(f"Merge of 128 nodes: {many:.2f} CPU s, {many / few:.1f} × that of 16")
    print(f"  {mib:.0f} MiB; {verdict(mib, 100, ' MiB')}")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for part in (storage, sealing, merging):
            part(Path(scratch))
    slurms_own()
