"""Full chunks that are cheaper to compress here than in HDF5. Any HDF5 reads them as its own."""

from __future__ import annotations

import struct
import zlib

import h5py
import numpy as np

from kempnerpulse.summary.series import BLOCK_ROWS, Array


class ChunkWriter:
    """Writes one of `hdf5.series`, block after block."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self._gauge = dataset.dtype == np.float32 and dataset.shuffle
        self._steady_row = self._steady_chunk = b""

    def write(self, first_row: int, values: Array) -> None:
        corner, full = (first_row, *(0,) * (values.ndim - 1)), len(values) == BLOCK_ROWS
        steady = full and (values == values[0]).all()
        if steady and values[0].tobytes() == self._steady_row:  # Many fields never change.
            self.dataset.id.write_direct_chunk(corner, self._steady_chunk)
        elif full and self._gauge and _noisy(values):
            self.dataset.id.write_direct_chunk(corner, _pack_noise(values))
        else:
            self.dataset[first_row : first_row + len(values)] = values
            if steady:
                self._steady_row = values[0].tobytes()
                _, self._steady_chunk = self.dataset.id.read_direct_chunk(corner)


def _noisy(values: Array) -> bool:
    return bool(np.count_nonzero(values[1:] > values[:-1]) > values.size / 4)


def _pack_noise(values: Array) -> bytes:
    """Shuffle, deflate and checksum. Deflate's search for repeats takes two thirds of its time,
    and in noise finds nothing but runs; HDF5 has no way to turn it off.
    """
    planes = values.astype(np.float32, order="C").view(np.uint8).reshape(-1, 4).T
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    # A block for each byte of the floats, since each has its own distribution.
    blocks = [deflate.compress(plane.tobytes()) + deflate.flush(zlib.Z_BLOCK) for plane in planes]
    packed = b"".join(blocks) + deflate.flush()
    return packed + _fletcher32(packed)


def _fletcher32(data: bytes) -> bytes:
    """As HDF5 has it: over big-endian words, with sums from 1 to 65535."""
    words = np.frombuffer(data + b"\0" * (len(data) % 2), ">u2")
    running = words.cumsum(dtype=np.uint64)
    return struct.pack("<HH", *((int(s) - 1) % 65535 + 1 for s in (running[-1], running.sum())))
