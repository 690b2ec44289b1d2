"""The append-only file that a sampler writes.

    frame = magic, CRC-32 of the rest, version, stream, payload length, payload

Stream 0 holds JSON events; the others hold rows of float64 that an event describes. A reader
that meets a torn or damaged frame searches for the next magic, so it loses only that frame.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.log import Log

if TYPE_CHECKING:
    from .events import Event

VERSION = 1
EVENTS, HOST, GPU = 0, 1, 2


_MAGIC = b"\xa5kp\x5a"
_SEAL = struct.Struct("<4sI")
_HEAD = struct.Struct("<BBI")
_FRAME = struct.Struct("<4sIBBI")  # Both.
_OVERHEAD, _SEAL_BYTES = _FRAME.size, _SEAL.size
_READ_BYTES = 1 << 18  # What fits in a CPU's cache.
_LONGEST_PAYLOAD = 1 << 22
_FIRST_REPEAT_ROWS = 64  # Further than a disk block. Each later repeat is eight times as far.


class Journal:
    """Writes a journal. Threads may share it, since a frame is one write in append mode."""

    def __init__(self, path: str, log: Log, new: bool = True) -> None:
        """The file must not exist if the journal is `new`, and must exist if not."""
        self.log = log
        creation = os.O_CREAT | os.O_EXCL if new else 0
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | creation, 0o600)
        self._declared: list[Event] = []
        self._failing = False
        self._rows, self._repeat_at = 0, _FIRST_REPEAT_ROWS

    def declare(self, event: Event) -> None:
        """Write an event without which rows cannot be read. It is repeated, in case of damage."""
        self._declared.append(event)
        self.event(event)
        self.event(event)

    def event(self, event: Event) -> None:
        self._write(_frame(EVENTS, json.dumps(event).encode()))

    def row(self, stream: int, values: Sequence[float]) -> None:
        self._write(_frame(stream, struct.pack(f"<{len(values)}d", *values)))
        self._rows += 1
        if self._rows >= self._repeat_at:  # A sampler that is killed never closes its journal.
            self._repeat_at *= 8
            self._repeat()

    def packed_rows(self, stream: int, payloads: Iterable[bytes]) -> None:
        """Write many rows of little-endian float64 at once, for a writer that is never killed."""
        self._write(b"".join([_frame(stream, payload) for payload in payloads]))

    def close(self) -> None:
        self._repeat()
        fd, self._fd = self._fd, -1  # A hung collector may wake later.
        os.close(fd)

    def _repeat(self) -> None:
        for event in self._declared:
            self.event(event)

    def _write(self, frames: bytes) -> None:
        try:
            os.write(self._fd, frames)
            self._failing = False
        except OSError as error:
            if not self._failing:
                self.log(f"cannot write the journal, so samples are lost: {error.strerror}")
            self._failing = True


def _frame(stream: int, payload: bytes) -> bytes:
    body = _HEAD.pack(VERSION, stream, len(payload)) + payload
    return _SEAL.pack(_MAGIC, zlib.crc32(body)) + body


class JournalReader:
    """Reads the frames of a journal, and passes over those that are damaged."""

    def __init__(self, file: BinaryIO, start: int = 0) -> None:
        self._file, self._start = file, start
        self.read_until = start  # The end of the last good frame.
        self.damaged_bytes = 0  # Skipped between good frames. A torn tail was never written.

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Each good frame's stream and payload, from the start."""
        self._file.seek(offset := self._start)
        self.damaged_bytes = skipped = at = 0
        data, size, exhausted = b"", 0, False
        while True:
            magic, end = b"", at + _OVERHEAD
            if end <= size:
                magic, checksum, version, stream, length = _FRAME.unpack_from(data, at)
            if framed := magic == _MAGIC and length <= _LONGEST_PAYLOAD:
                end += length
            if end >= size and not exhausted:
                more = self._file.read(_READ_BYTES)
                data, offset, at, exhausted = data[at:] + more, offset + at, 0, not more
                size = len(data)
                continue
            if not magic:
                return
            if framed and end <= size and zlib.crc32(data[at + _SEAL_BYTES : end]) == checksum:
                if version > VERSION:
                    raise KpulseError(f"Journal format {version} needs a newer kpulse.")
                if skipped:
                    self.damaged_bytes, skipped = self.damaged_bytes + skipped, 0
                self.read_until = offset + end
                yield stream, data[at + _OVERHEAD : end]
            else:
                if framed and end == size:  # Complete, so damaged rather than torn.
                    self.damaged_bytes += end - at
                end = data.find(_MAGIC, at + 1)
                end = max(at + 1, size - len(_MAGIC)) if end < 0 else end
                skipped += end - at
            at = end
