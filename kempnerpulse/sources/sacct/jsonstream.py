"""The jobs of `sacct --json`, one at a time, however large the file."""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.lines import TextFile

_CHUNK_CHARACTERS = 1 << 20
_LONGEST_VALUE_CHARACTERS = 1 << 27
_SPACE = re.compile(r"\s*")
# Sites keep what sacct wrote to standard error in the same file.
_OPENING = re.compile(r"(?:\s*sacct: .*\n)*\s*(?=\{\s*(?:\"|\}|$))")
_DECODER = json.JSONDecoder(strict=False)


class JsonStream:
    def __init__(self, file: TextFile) -> None:
        self._file, self._buffer, self._at = file, "", 0
        self._line, self._counted = 1, 0
        self._text: Any = None
        self._read()
        opening = _OPENING.match(self._buffer[:4096])
        self.is_json, self._at = bool(opening), opening.end() if opening else 0

    def jobs(self) -> Iterator[tuple[int, Any]]:
        """With the line that each begins on. Documents may follow one another."""
        while self._take("{"):
            found = False
            while not self._take("}"):
                key = self._value()
                if self._take(":") and key == "jobs" and self._take("["):
                    found = True
                    while not self._take("]"):
                        yield self._line_now(), self._value()
                        self._take(",")
                else:
                    self._value()
                self._take(",")
            if not found:
                raise KpulseError(f'{self._file.name} is JSON, but has no list of "jobs".')
        if self._at < len(self._buffer):
            self._file.skipped("row", self._line_now(), "text follows the JSON")

    def _line_now(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _read(self) -> bool:
        """Doubles what is left, so that a long value is not parsed over and over."""
        self._line_now()
        rest = self._buffer[self._at :]
        try:
            # Not by lines: compact JSON is one line, of any length.
            self._text = self._text or self._file.decoded()
            more = self._text.read(max(_CHUNK_CHARACTERS, len(rest)))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            name = self._file.name
            raise KpulseError(f"{name} is a damaged or cut-off gzip file: {error}.") from None
        self._buffer, self._at, self._counted = rest + more, 0, 0
        return bool(more)

    def _skip_space(self) -> None:
        while space := _SPACE.match(self._buffer, self._at):
            self._at = space.end()
            if self._at < len(self._buffer) or not self._read():
                return

    def _take(self, mark: str) -> bool:
        self._skip_space()
        found = self._buffer.startswith(mark, self._at)
        self._at += found
        return found

    def _value(self) -> Any:
        self._skip_space()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except (ValueError, RecursionError):
                if len(self._buffer) - self._at > _LONGEST_VALUE_CHARACTERS or not self._read():
                    cause = "the JSON that begins here is damaged or cut off"
                    raise self._file.error(self._line_now(), cause) from None
            else:
                # A number at the end of the buffer may go on.
                if end < len(self._buffer) or not isinstance(value, int | float):
                    self._at = end
                    return value
                if not self._read():
                    raise self._file.error(self._line_now(), "the JSON is cut off")
