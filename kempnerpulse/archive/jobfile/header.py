"""The summary at the head of a job file, where it can be read without h5py.

kpulse-job VERSION SUMMARY_BYTES SUMMARY_CRC32 FILE_BYTES\\n SUMMARY

The summary is JSON, compressed with zlib: plain, it would be a sixth of a short job's file.
"""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.summary.model import VERSION, Summary, fill_defaults

_MAGIC = b"kpulse-job"
_LONGEST_HEAD = 80


def compact_json(value: object) -> str:
    """JSON without spaces. NaN is refused, since other parsers cannot read it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def encode(summary: Summary) -> bytes:
    """The summary as it is stored."""
    return zlib.compress(compact_json(summary).encode())


def size_for(encoded: bytes) -> int:
    """The size of a user block that holds an encoded summary. HDF5 wants a power of two."""
    return max(512, 1 << (len(encoded) + _LONGEST_HEAD - 1).bit_length())


def write(path: Path, encoded: bytes) -> None:
    """Put the first line and the summary into a finished file's user block."""
    numbers = VERSION, len(encoded), zlib.crc32(encoded), path.stat().st_size
    with path.open("r+b") as file:
        file.write(_MAGIC + b" %d %d %d %d\n" % numbers + encoded)


def read_summary(path: str | os.PathLike[str]) -> Summary:
    """A job file's summary, with defaults for the keys that older releases did not write."""
    try:
        with open(path, "rb") as file:
            magic, *numbers = file.readline(_LONGEST_HEAD).split() or [b""]
            if magic != _MAGIC:
                raise KpulseError(f"{path} is not a kpulse job file, or its start is damaged.")
            if numbers and int(numbers[0]) > VERSION:
                raise KpulseError(
                    f"{path} has format {int(numbers[0])}, from a newer kpulse; upgrade to read it."
                )
            _, length, checksum, file_bytes = map(int, numbers)
            if (size := os.fstat(file.fileno()).st_size) < file_bytes:
                raise ValueError(f"it has only {size} of its {file_bytes} bytes")
            encoded = file.read(min(length, size))
    except OSError as error:
        raise KpulseError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise damaged(path, error if "bytes" in str(error) else "its first line is cut") from None
    if zlib.crc32(encoded) != checksum:
        raise damaged(path, "its summary fails its checksum")
    summary: Summary = json.loads(zlib.decompress(encoded))
    for node in summary["nodes"]:
        fill_defaults(node)
    return summary


def damaged(path: str | os.PathLike[str], cause: object) -> KpulseError:
    """The error for a job file that cannot be read."""
    return KpulseError(f"{path} is damaged: {cause}. Restore it from a backup.")
