"""The file in which a recorder keeps its latest recording.

The recorder has only a descriptor of it, so it cannot rename, and it may be killed at any moment.
It therefore writes to two slots in turn, each with a number and a checksum.
"""

from __future__ import annotations

import os
import struct
import zlib
from contextlib import suppress

from kempnerpulse.sources.stacks.encoding import MOST_BYTES

_HEAD = struct.Struct("<QII")  # The number of the write, the length, and the checksum.
_SLOT_BYTES = _HEAD.size + MOST_BYTES


class Slots:
    """The two slots of an open file."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._number, self.latest = max(self._read(0), self._read(1))

    def write(self, data: bytes) -> None:
        """Replace the older slot. After a failure, the next write tries the same one."""
        number = self._number + 1
        slot = _HEAD.pack(number, len(data), zlib.crc32(data)) + data
        if os.pwrite(self._fd, slot, number % 2 * _SLOT_BYTES) == len(slot):
            self._number, self.latest = number, data

    def _read(self, slot: int) -> tuple[int, bytes]:
        head = os.pread(self._fd, _HEAD.size, slot * _SLOT_BYTES)
        if len(head) < _HEAD.size:
            return 0, b""
        number, length, checksum = _HEAD.unpack(head)
        data = os.pread(self._fd, min(length, MOST_BYTES), slot * _SLOT_BYTES + _HEAD.size)
        return (number, data) if zlib.crc32(data) == checksum else (0, b"")


def latest_in(path: str) -> bytes:
    """The latest whole recording in a file, or nothing. It is bounded, and is not parsed."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return Slots(file.fileno()).latest
    return b""
