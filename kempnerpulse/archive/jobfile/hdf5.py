"""How kpulse opens HDF5 files and stores arrays in them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from kempnerpulse.core.metrics.model import Row, Table
from kempnerpulse.summary.series import BLOCK_ROWS


def create(path: str | os.PathLike[str], userblock_bytes: int = 0) -> h5py.File:
    """Open a new file for writing."""
    # h5dump 1.10 cannot open a later format. With a chunk cache, a full disk is a segfault.
    return h5py.File(
        path,
        "w",
        libver=("v110", "v110"),
        rdcc_nbytes=0,
        locking=False,
        userblock_size=userblock_bytes,
    )


def read(path: str | os.PathLike[str]) -> h5py.File:
    """Open a file for reading."""
    return h5py.File(path, "r", locking=False)  # Files are immutable, and NFS locks hang.


def series(
    group: h5py.Group, name: str, shape: tuple[int, ...], dtype: DTypeLike, shuffle: bool = True
) -> h5py.Dataset:
    """A new dataset along time, compressed and checksummed, in which unwritten rows are NaN."""
    return group.create_dataset(
        name,
        shape,
        dtype,
        chunks=(min(shape[0], BLOCK_ROWS), *shape[1:]),
        shuffle=shuffle,
        compression="gzip",
        compression_opts=4,
        fletcher32=True,
        fillvalue=np.nan,
    )


def _strings(texts: Sequence[str]) -> NDArray[np.bytes_]:
    """The texts as fixed-length UTF-8. Variable-length ones cost 4 kB, and have no checksum."""
    encoded = [text.encode(errors="replace") for text in texts]
    return np.array(encoded, h5py.string_dtype("utf-8", max([1, *map(len, encoded)])))


def set_attributes(target: h5py.HLObject, values: Mapping[str, object]) -> None:
    """Store values as attributes, except for those that are None."""
    for name, value in values.items():
        if isinstance(value, str):
            target.attrs[name] = _strings([value]).reshape(())
        elif isinstance(value, list) and value and isinstance(value[0], str):
            target.attrs[name] = _strings(value)
        elif value is not None:
            target.attrs[name] = value


def attributes(source: h5py.HLObject) -> dict[str, Any]:
    """All attributes as plain Python values, of whatever types h5py found."""
    return {name: _plain(np.asarray(value).tolist()) for name, value in source.attrs.items()}


def write_text(group: h5py.Group, name: str, text: str) -> None:
    """Store one string as a dataset, since an attribute cannot be compressed."""
    group.create_dataset(name, data=_strings([text]), compression="gzip", fletcher32=True)


def write_table(group: h5py.Group, table: Table, rows: Sequence[Row]) -> None:
    """Store rows as a compound dataset. Unknown text is empty, and unknown numbers are NaN."""
    if not rows:
        return
    columns = {
        name: _strings([str(row[name] or "") for row in rows])
        if kind is str
        else np.array([row[name] for row in rows], float)
        for name, kind in table.columns.items()
    }
    data = np.empty(len(rows), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        data[name] = values
    group.create_dataset(table.name, data=data, compression="gzip", fletcher32=True)


def read_table(dataset: h5py.Dataset) -> list[Row]:
    """The rows that `write_table` stored, with None for what is unknown."""
    data = dataset[...]
    return [dict(zip(data.dtype.names, map(_cell, row), strict=True)) for row in data.tolist()]


def _cell(stored: bytes | float) -> str | float | None:
    if isinstance(stored, bytes):
        return stored.decode(errors="replace") or None
    return None if math.isnan(stored) else stored


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def verify(path: str | os.PathLike[str]) -> None:
    """Read every chunk back, which checks its checksum."""

    def check(_: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            for row in range(0, len(item), BLOCK_ROWS):
                item[row : row + BLOCK_ROWS]

    with read(path) as file:
        file.visititems(check)
