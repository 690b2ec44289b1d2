"""Lines from a file or standard input, whatever their compression, encoding and line ends."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO, Self

from kempnerpulse.core.errors import KpulseError

LONGEST_FILE_BYTES = 32 << 30
LONGEST_LINE_CHARACTERS = 1 << 20

# A terminal's colours, and the NULs that a crash or a fixed-width export leaves.
_DEBRIS = re.compile(r"\x1b\[[\d;]*[mK]|\x00+")


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("kpulse-cp1252", _as_windows)


class TextFile(ExitStack):
    """Can be read more than once. It also keeps count of what its reader had to leave out."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self.name = "standard input" if path == "-" else path
        self._problems: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def __enter__(self) -> Self:
        try:
            raw = (
                sys.stdin.buffer
                if self._path == "-"
                else self.enter_context(open(self._path, "rb"))
            )
            self._raw = raw if stat.S_ISREG(os.fstat(raw.fileno()).st_mode) else self._spooled(raw)
        except OSError as error:
            raise KpulseError(f"Cannot read {self.name}: {error.strerror}.") from None
        status = os.fstat(self._raw.fileno())
        self.size_bytes, self.modified_unix_seconds = status.st_size, status.st_mtime
        if self.size_bytes > LONGEST_FILE_BYTES:
            raise self._too_large()
        return self

    @property
    def bytes_read(self) -> int:
        return os.lseek(self._raw.fileno(), 0, os.SEEK_CUR)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Numbered lines. Each ends in a newline, unless the file was cut off in it."""
        try:
            text, number, characters = self.decoded(), 0, 0
            while line := text.readline(LONGEST_LINE_CHARACTERS + 1):
                number, characters = number + 1, characters + len(line)
                if len(line) > LONGEST_LINE_CHARACTERS:
                    raise self.error(number, "it is over the limit of 1,048,576 characters")
                if characters > LONGEST_FILE_BYTES:
                    raise self._too_large()
                if "\x1b" in line or "\0" in line:
                    line = _DEBRIS.sub("", line)
                if line:
                    yield number, line
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise KpulseError(f"{self.name} is a damaged or cut-off gzip file: {error}.") from None

    def head(self, lines: int = 200) -> list[tuple[int, str]]:
        return list(islice(self, lines))

    def error(self, line: int, cause: object) -> KpulseError:
        return KpulseError(f"{self.name}, line {line}: {cause}.")

    def skipped(self, what: str, line: int, cause: object) -> None:
        """Count a `what`, such as "row", that was left out."""
        self._problems[what] += 1
        self._first.setdefault(what, f"line {line}: {cause}")

    def skipped_count(self, what: str) -> int:
        return self._problems[what]

    def warnings(self) -> list[str]:
        return [
            f"Skipped {count:,} {what}{'s, the first' * (count > 1)} at {self._first[what]}."
            for what, count in self._problems.items()
        ]

    def _too_large(self) -> KpulseError:
        return KpulseError(f"{self.name} is over the limit of 32 GiB. Split it.")

    def _spooled(self, pipe: IO[bytes]) -> IO[bytes]:
        first = pipe.read(1 << 16)
        if not first.startswith(b"\x1f\x8b"):
            self._encoding(first)  # Refuse an endless stream of junk before copying it.
        copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.write(first)
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return copy

    def decoded(self) -> IO[str]:
        """The text from its start, for formats that have no lines."""
        fd = self._raw.fileno()
        os.lseek(fd, 0, os.SEEK_SET)
        stream: IO[bytes] = open(fd, "rb", closefd=False)  # noqa: SIM115
        if os.pread(fd, 2, 0) == b"\x1f\x8b":
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
        encoding = self._encoding(stream.read(512))
        stream.seek(0)
        errors = "kpulse-cp1252" if encoding == "utf-8-sig" else "replace"
        return io.TextIOWrapper(stream, encoding, errors)

    def _encoding(self, start: bytes) -> str:
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise KpulseError(f"{self.name} is a spreadsheet or an archive. Save it as CSV.")
        if b"\0" not in start[:512]:
            return "utf-8-sig"
        if start[:8:2].strip(b"\0") and not start[1:8:2].strip(b"\0"):
            return "utf-16-le"
        if b"\0" not in start[:8] and not re.search(rb"[\x01-\x08\x0e-\x1a]", start[:512]):
            return "utf-8-sig"
        raise KpulseError(f"{self.name} is not a text file.")


def looks_cut(value: str, earlier: Collection[str]) -> bool:
    """Whether the value that ends an unfinished last line lacks what those above it have."""

    def ending(text: str) -> str:  # Decimals and unit: "78.66 W" ends in ".00 W".
        return re.sub(r"\d", "0", text.lstrip("-0123456789"))

    endings = set(map(ending, earlier))
    if len(endings) == 1 and "" not in endings:
        return ending(value) not in endings
    if endings and "" not in endings and value.isdecimal():  # "15" under "139.25" and "140.5".
        return True
    return (
        bool(earlier)
        and all(len(text) > len(value) for text in earlier)
        and any(text.startswith(value) for text in earlier)
    )
