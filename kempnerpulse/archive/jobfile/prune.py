"""Old job files, written again with fewer samples or none. Summaries stay as they are."""

from __future__ import annotations

import errno
import json
import math
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py

from kempnerpulse.archive.store.atomic import as_service_account, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.metrics.catalogue import MONOTONIC, WALLCLOCK
from kempnerpulse.core.metrics.model import Stream
from kempnerpulse.summary.model import Summary
from kempnerpulse.summary.series import BLOCK_ROWS

from . import hdf5, header, read
from .downsample import Downsampling, is_exact

_ABANDONED_SECONDS = 86400  # No living writer leaves its temporary file alone for so long.


class Pruned(NamedTuple):
    """One file that was made smaller."""

    file: str
    job: str
    bytes_before: int
    bytes_after: int


class _NoGain(Exception):
    """The file would not shrink."""


class _Unshrinkable:
    """The files of a bucket that an interval as long as this one did not make smaller."""

    def __init__(self, store: Store, bucket: str, interval_seconds: int | None) -> None:
        self._directory = store.jobs / ".unshrinkable"
        self._path = self._directory / f"{bucket}.json"
        self._interval_seconds = interval_seconds or math.inf
        self._has_changed = False
        self._tried: dict[str, list[float]] = {}  # By name: its bytes then, and the interval.
        with suppress(OSError, ValueError, TypeError):
            self._tried = dict(json.loads(self._path.read_text()))

    def __contains__(self, path: Path) -> bool:
        size_bytes, interval_seconds = self._tried.get(path.name, (-1, 0))
        return interval_seconds >= self._interval_seconds and size_bytes == path.lstat().st_size

    def add(self, path: Path) -> None:
        self._tried[path.name] = [path.lstat().st_size, self._interval_seconds]
        self._has_changed = True

    def save(self) -> None:
        if self._has_changed:
            self._directory.mkdir(0o750, exist_ok=True)  # A private site's names are secret.
            with replacing(self._path) as temporary:
                temporary.write_text(json.dumps(self._tried))


def prune(
    settings: Settings,
    ended_before: float,
    interval_seconds: int | None,
    dry_run: bool,
    refuse: Callable[[str], None],
) -> Iterator[Pruned]:
    """Prune the files of runs that ended before a time, and yield each that shrank.

    A row is kept in each interval; without an interval, none is. A file that cannot be pruned is
    told to `refuse`, and stops no other.
    """
    store = Store(settings.store_path)
    with as_service_account(settings):
        store.require()
        buckets = sorted(store.buckets())
    for bucket in buckets:
        with as_service_account(settings):
            names = sorted(store.files_in(bucket))
            tried = _Unshrinkable(store, bucket, interval_seconds)
            if not dry_run:
                _sweep(store.jobs / bucket)
        for path in (store.jobs / bucket / name for name in names):
            try:
                with as_service_account(settings):
                    done = _prune_file(path, ended_before, interval_seconds, dry_run, tried)
            except KpulseError as error:
                refuse(str(error))
            except (OSError, KeyError, RuntimeError, ValueError) as error:
                cause = os.strerror(code) if (code := getattr(error, "errno", None)) else error
                refuse(f"Cannot prune {path}: {cause}.")
            else:
                if done:
                    yield done
        if not dry_run:
            with as_service_account(settings), suppress(OSError):  # It only saves work.
                tried.save()


def how_pruned(path: Path) -> str | None:
    """What was done to a file's samples, in words, or None if it is whole."""
    try:
        with hdf5.read(path) as file:
            if "pruned" not in file.attrs:
                return None
            interval = file.attrs.get("pruned_interval_seconds")
    except (OSError, KeyError, RuntimeError) as error:
        raise header.damaged(path, error) from error
    return f"thinned to one every {interval} s" if interval else "dropped"


def _sweep(bucket: Path) -> None:
    """Remove what killed writers left."""
    for path in bucket.glob(".*.tmp"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink()


def _prune_file(
    path: Path,
    ended_before: float,
    interval_seconds: int | None,
    dry_run: bool,
    tried: _Unshrinkable,
) -> Pruned | None:
    if path in tried:
        return None
    try:
        return _shrink(path, ended_before, interval_seconds, dry_run)
    except _NoGain:
        tried.add(path)
        return None


def _shrink(
    path: Path, ended_before: float, interval_seconds: int | None, dry_run: bool
) -> Pruned | None:
    summary, before = header.read_summary(path), path.lstat()
    job = summary["job"]
    # A missing node may still turn up, and the merge would take the rest for whole samples.
    partial = len(summary["nodes"]) < len(job["nodes"])
    if job["end_unix_seconds"] >= ended_before or partial or path.is_symlink():
        return None
    with hdf5.read(path) as source:
        if "pruned" in source.attrs:
            done_to = source.attrs.get("pruned_interval_seconds")
            if done_to is None or (interval_seconds and interval_seconds <= done_to):
                return None

        def write(target: Path) -> Pruned:
            _rewrite(source, summary, target, interval_seconds)
            if (size := target.stat().st_size) >= before.st_size:
                raise _NoGain
            return Pruned(str(path), job["id"], before.st_size, size)

        if dry_run:
            with tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:
                return write(Path(scratch, "trial"))
        with replacing(path) as temporary:
            temporary.touch(0o600)
            pruned = write(temporary)
            hdf5.verify(temporary)
            _copy_access(path, temporary)
    return pruned


def _rewrite(source: h5py.File, summary: Summary, path: Path, interval_seconds: int | None) -> None:
    encoded = header.encode(summary)
    with hdf5.create(path, header.size_for(encoded)) as target:
        _copy_except(source, target, {"nodes"})
        nodes = target.create_group("nodes")
        _copy_except(source["nodes"], nodes, set(source["nodes"]))
        for name, node in source["nodes"].items():
            streams = read.streams(node)
            _copy_except(node, nodes.create_group(name), set(streams))
            for stream in streams.values():
                _downsample(node, stream, nodes[name].create_group(stream.name), interval_seconds)
        target.attrs.pop("pruned_interval_seconds", None)
        how = "thinned" if interval_seconds else "dropped"
        hdf5.set_attributes(target, {"pruned": how, "pruned_interval_seconds": interval_seconds})
    header.write(path, encoded)


def _downsample(
    node: h5py.Group, stream: Stream, target: h5py.Group, interval_seconds: int | None
) -> None:
    """Write one stream with a row for each interval, or without any rows."""
    source, clocks = node[stream.name], (MONOTONIC, WALLCLOCK)
    metrics = *clocks, *stream.metrics
    _copy_except(source, target, {metric.name for metric in metrics})
    if interval_seconds is None:
        for clock in clocks:
            _copy_attributes(source[clock.name], target.create_dataset(clock.name, (0,), float))
        return
    series = ((m, source[m.name][: None if is_exact(m) else BLOCK_ROWS]) for m in stream.metrics)
    gap_seconds = read.clock(node).longest_gap_seconds
    downsampling = Downsampling(
        source[MONOTONIC.name][...], interval_seconds, gap_seconds, series, read.outages(node)
    )
    for metric in metrics:
        data = source[metric.name]
        values = downsampling.apply(metric, data[...])
        hdf5.series(target, metric.name, values.shape, data.dtype)[...] = values
        _copy_attributes(data, target[metric.name])


def _copy_except(source: h5py.Group, target: h5py.Group, names: set[str]) -> None:
    _copy_attributes(source, target)
    for name in sorted(set(source) - names):
        source.copy(name, target)


def _copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    for name, value in source.attrs.items():
        target.attrs.create(name, value, dtype=source.attrs.get_id(name).dtype)


def _copy_access(source: Path, target: Path) -> None:
    """Copy owner, mode and extended attributes, which hold ACLs. A failure keeps the old file."""
    old = source.stat()
    os.chown(target, old.st_uid, old.st_gid)
    os.chmod(target, stat.S_IMODE(old.st_mode))
    wanted, inherited = _extended_attributes(source), _extended_attributes(target)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(target, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(target, name, value)


def _extended_attributes(path: Path) -> dict[str, bytes]:
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    # The other namespaces are the kernel's and the file system's, such as Lustre's striping.
    return {
        name: os.getxattr(path, name) for name in names if name.startswith(("system.", "user."))
    }
