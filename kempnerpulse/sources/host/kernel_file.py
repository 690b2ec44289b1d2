"""Reading the small text files of /proc and /sys, many times and cheaply."""

from __future__ import annotations

import math
import os

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")

_BLOCK_BYTES = 1 << 16
_SMALL_BYTES = 4096


class KernelFile:
    """A file that is kept open, since reading it again costs a tenth of opening it."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDONLY)

    def text(self) -> bytes:
        """All of the file as it is now. The kernel may hand it over in several pieces."""
        text = b""
        while more := os.pread(self._fd, _BLOCK_BYTES, len(text)):
            text += more
        return text

    def head(self, most_bytes: int) -> bytes:
        """The start of the file as it is now, in one call."""
        return os.pread(self._fd, most_bytes, 0)

    def close(self) -> None:
        os.close(self._fd)


def text_of(path: str) -> bytes:
    """All of a file that is read only once. The kernel may hand it over in several pieces."""
    fd = os.open(path, os.O_RDONLY)
    try:
        pieces = [os.read(fd, _SMALL_BYTES)]
        while more := os.read(fd, _SMALL_BYTES):
            pieces.append(more)
        return b"".join(pieces)
    finally:
        os.close(fd)


def names_in(directory: str) -> list[str]:
    """The entries of a directory. One that is missing or forbidden has none."""
    try:
        return os.listdir(directory)
    except OSError:
        return []


def number_after(key: bytes, text: bytes) -> float:
    """The number on the line that starts with `key`, or NaN if there is no such line."""
    if text.startswith(key):
        start = len(key)
    elif (newline := text.find(b"\n" + key)) >= 0:
        start = newline + 1 + len(key)
    else:
        return math.nan
    return float(text[start : start + 32].split(None, 1)[0])
