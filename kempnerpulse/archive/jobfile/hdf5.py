"""How kpulse opens HDF5 files and stores arrays in them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from kempnerpulse.summary.series import BLOCK_ROWS as BLOCK_ROWS

MONOTONIC = "record_timestamp_monotonic_seconds"
WALLCLOCK = "record_timestamp_wallclock_unix_seconds"


def create(path: str | os.PathLike[str], userblock_bytes: int = 0) -> h5py.File:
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
    return h5py.File(path, "r", locking=False)  # Files are immutable, and NFS locks hang.


def series(
    group: h5py.Group, name: str, shape: tuple[int, ...], dtype: Any, shuffle: bool = True
) -> h5py.Dataset:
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


def _strings(texts: Sequence[str]) -> Any:
    """Fixed-length UTF-8: variable-length strings cost a 4 kB heap and have no checksum."""
    encoded = [text.encode(errors="replace") for text in texts]
    return np.array(encoded, h5py.string_dtype("utf-8", max([1, *map(len, encoded)])))


def set_attributes(target: h5py.HLObject, values: Mapping[str, object]) -> None:
    """Unknown values are left out."""
    for name, value in values.items():
        if isinstance(value, str):
            target.attrs[name] = _strings([value]).reshape(())
        elif isinstance(value, list) and value and isinstance(value[0], str):
            target.attrs[name] = _strings(value)
        elif value is not None:
            target.attrs[name] = value


def attributes(source: h5py.HLObject) -> dict[str, Any]:
    return {name: _plain(np.asarray(value).tolist()) for name, value in source.attrs.items()}


def write_text(group: h5py.Group, name: str, text: str) -> None:
    """A dataset of one string, since an attribute cannot be compressed."""
    group.create_dataset(name, data=_strings([text]), compression="gzip", fletcher32=True)


def write_table(
    group: h5py.Group, name: str, columns: Mapping[str, type], rows: Sequence[Mapping[str, Any]]
) -> None:
    """A compound dataset. Unknown text is empty, and unknown numbers are NaN."""
    if rows:
        arrays = [
            _strings([row[column] or "" for row in rows])
            if kind is str
            else np.array([row[column] for row in rows], float)
            for column, kind in columns.items()
        ]
        table = np.empty(len(rows), [(c, a.dtype) for c, a in zip(columns, arrays, strict=True)])
        for column, array in zip(columns, arrays, strict=True):
            table[column] = array
        group.create_dataset(name, data=table, compression="gzip", fletcher32=True)


def read_table(group: h5py.Group, name: str) -> list[dict[str, Any]]:
    if name not in group:
        return []
    table = group[name][...]
    rows = (map(_plain, row) for row in table.tolist())
    known = ([None if cell == "" or cell != cell else cell for cell in row] for row in rows)
    return [dict(zip(table.dtype.names, row, strict=True)) for row in known]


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
