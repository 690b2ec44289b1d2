"""Lines from a file or standard input, whatever their compression, encoding and line ends."""

from __future__ import annotations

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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import IO, Self

from kempnerpulse.core.errors import KpulseError

from .encoding import WINDOWS_WESTERN, check_encoding, detect_encoding, is_misread_utf8

LONGEST_FILE_BYTES = 32 << 30
LONGEST_LINE_CHARACTERS = 1 << 20
_MOST_EXCESS_BLANK_LINES = 100_000  # Beyond half of all lines.

_GZIP_START = b"\x1f\x8b"
_SPREADSHEET_STARTS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx or .zip, and .xls.
# A terminal's colours, and the NULs that a crash or a fixed-width export leaves.
_COLOURS_AND_NULS = re.compile(r"\x1b\[[\d;]*[mK]|\x00+")
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1a]")


class TextFile(ExitStack):
    """A text file that can be read more than once, with a count of what its reader left out.

    `path` may be "-" for standard input. `encoding` is detected unless it is given, and
    `encoding_option` is the flag or key with which the user gives it.
    """

    def __init__(
        self, path: str, encoding: str | None = None, encoding_option: str = "--encoding"
    ) -> None:
        super().__init__()
        if encoding is not None:
            check_encoding(encoding, encoding_option)
        self.name = "standard input" if path == "-" else path
        self._path = path
        self._given_encoding = encoding
        self._encoding_option = encoding_option
        self._name_warning = ""
        self._skipped_counts: Counter[str] = Counter()
        self._first_causes: dict[str, str] = {}

    def __enter__(self) -> Self:
        try:
            if self._path == "-":
                raw: IO[bytes] = sys.stdin.buffer
            else:
                raw = self.enter_context(open(self._path, "rb"))
            is_regular_file = stat.S_ISREG(os.fstat(raw.fileno()).st_mode)
            self._raw = raw if is_regular_file else self._copy_of(raw)
        except OSError as error:
            raise KpulseError(f"Cannot read {self.name}: {error.strerror}.") from None
        status = os.fstat(self._raw.fileno())
        self.size_bytes = status.st_size
        self.modified_unix_seconds = status.st_mtime
        if self.size_bytes > LONGEST_FILE_BYTES:
            raise self._too_large()
        with self._bytes() as stream:
            self._require_text(stream.read(512))
            stream.seek(0)
            self._encoding = self._given_encoding or detect_encoding(stream)
        return self

    @property
    def bytes_read(self) -> int:
        """How far into the file, as it is on disk, the current reading has got."""
        return os.lseek(self._raw.fileno(), 0, os.SEEK_CUR)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """The numbered lines. Each ends in a newline, unless the file ends in it."""
        number = 0
        characters = 0
        blank_lines = 0
        with self.text() as text:
            while line := text.readline(LONGEST_LINE_CHARACTERS + 1):
                number += 1
                characters += len(line)
                if len(line) > LONGEST_LINE_CHARACTERS:
                    raise self.error(number, "it is over the limit of 1,048,576 characters")
                if characters > LONGEST_FILE_BYTES:
                    raise self._too_large()
                if number == 1:
                    line = line.removeprefix("\ufeff")
                if "\x1b" in line or "\0" in line:
                    line = _COLOURS_AND_NULS.sub("", line)
                if not line or line.isspace():
                    blank_lines += 1 + len(line) // 100  # A long one takes as long as many.
                    if blank_lines > _MOST_EXCESS_BLANK_LINES + number // 2:
                        raise self.error(number, "the file is nearly all blank lines up to here")
                if line:
                    yield number, line

    def head(self, lines: int = 200) -> list[tuple[int, str]]:
        """The first numbered lines."""
        return list(islice(self, lines))

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The text from its start, with any byte order mark, for formats that have no lines."""
        with self._bytes() as stream:
            try:
                yield io.TextIOWrapper(stream, self._encoding, errors="replace")
            except UnicodeError as error:
                raise KpulseError(
                    f"{self.name} is not in {self._encoding}: {error}. "
                    f"Correct {self._encoding_option}."
                ) from None

    def error(self, line: int, cause: object) -> KpulseError:
        """The error to raise for a line that stops the reading."""
        return KpulseError(f"{self.name}, line {line}: {cause}.")

    def skipped(self, what: str, line: int, cause: object) -> None:
        """Count a `what`, such as "row", that was left out."""
        self._skipped_counts[what] += 1
        self._first_causes.setdefault(what, f"line {line}: {cause}")

    def skipped_count(self, what: str) -> int:
        """How many of a `what` were left out so far."""
        return self._skipped_counts[what]

    def warnings(self) -> list[str]:
        """A sentence for each kind of thing that was left out."""
        sentences = []
        for what, count in self._skipped_counts.items():
            which = what if count == 1 else f"{what}s, the first"
            sentences.append(f"Skipped {count:,} {which} at {self._first_causes[what]}.")
        return sentences

    def check_name(self, line: int, what: str, name: str) -> None:
        """Refuse the file if the letters of a name that must be exact seem to be misread.

        If the user gave the encoding there may be no better one, so then it is only a warning.
        """
        if "\ufffd" in name:
            cause = f"the {what} {name[:40]!r} holds a byte that is not {self._encoding}"
        elif self._encoding == WINDOWS_WESTERN and is_misread_utf8(name):
            cause = f"the {what} {name[:40]!r} is in UTF-8, but other lines are not"
        else:
            return
        if self._given_encoding is None:
            raise self.error(
                line,
                f"{cause}; name the file's encoding with {self._encoding_option}, "
                "or import each part alone if it joins several files",
            )
        if not self._name_warning:
            self._name_warning = f"At line {line}, {cause}. Check {self._encoding_option}."

    def encoding_warnings(self) -> list[str]:
        """A sentence if the file's letters may have been misread, and otherwise none."""
        if self._given_encoding is None and self._encoding == WINDOWS_WESTERN:
            return [
                f"{self.name} is not Unicode, so it was read as {WINDOWS_WESTERN} (Western "
                f"European). If it has another encoding, name it with {self._encoding_option}."
            ]
        return [self._name_warning] if self._name_warning else []

    def _too_large(self) -> KpulseError:
        return KpulseError(f"{self.name} is over the limit of 32 GiB. Split it.")

    def _copy_of(self, pipe: IO[bytes]) -> IO[bytes]:
        """A temporary file with all that the pipe gives, since a pipe can be read only once."""
        start = pipe.read(512)
        if not start.startswith(_GZIP_START):
            self._require_text(start)  # Refuse an endless stream of junk before copying it.
        copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.write(start)
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return copy

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        """The bytes from their start, unpacked if the file is gzipped."""
        descriptor = self._raw.fileno()
        os.lseek(descriptor, 0, os.SEEK_SET)
        stream: IO[bytes] = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        if os.pread(descriptor, 2, 0) == _GZIP_START:
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
        try:
            yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise KpulseError(f"{self.name} is a damaged or cut-off gzip file: {error}.") from None

    def _require_text(self, start: bytes) -> None:
        """Raise KpulseError if a file that begins with these bytes is not text."""
        if start.startswith(_SPREADSHEET_STARTS):
            raise KpulseError(f"{self.name} is a spreadsheet or an archive. Save it as CSV.")
        if b"\0" not in start:
            return
        text = start.decode(self._given_encoding or detect_encoding(io.BytesIO(start)), "replace")
        has_ascii = any(map(str.isascii, text))  # Any bytes decode as UTF-16, but not to a table.
        if "\0" in text[:4] or _CONTROL_CHARACTER.search(text) or not has_ascii:
            raise KpulseError(
                f"{self.name} is not a text file, or needs another {self._encoding_option}."
            )
