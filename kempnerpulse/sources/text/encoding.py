"""Which encoding a file's bytes are in."""

from __future__ import annotations

import codecs
import math
from typing import IO

from kempnerpulse.core.errors import KpulseError

WINDOWS_WESTERN = "cp1252"
_BLOCK_BYTES = 1 << 16
_SEARCHED_BYTES = 1 << 30


def detect_encoding(stream: IO[bytes]) -> str:
    """The stream's encoding: UTF-8, UTF-16 or, if it is not Unicode, Windows-1252."""
    from charset_normalizer import from_bytes

    sample = _sample(stream)
    # One damaged byte rules an encoding out for the library. But a file may be cut anywhere, and
    # sacct cuts long names at a byte, even inside a character.
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if sample.startswith(codecs.BOM_UTF8) or _is_mostly_utf8(sample):
        return "utf-8"
    # The library finds the candidates that fit, and this order chooses among them. Its own
    # ranking takes UTF-8 with a "€" for Windows-1252, and ASCII with colour codes for UTF-16.
    if b"\0" in sample[:8]:
        candidates = ["utf_16", "utf_16_le"]
    else:
        candidates = ["utf_16", "utf_8", WINDOWS_WESTERN]
    matches = from_bytes(sample, cp_isolation=candidates, threshold=math.inf)
    fitting = [name for match in matches for name in match.could_be_from_charset]
    return min(fitting, key=candidates.index, default=candidates[-1]).replace("_", "-")


def check_encoding(name: str, option: str) -> None:
    """Raise KpulseError unless `name`, which the user gave as `option`, is a text encoding."""
    try:
        "a".encode(name, "replace")
    except (LookupError, ValueError):
        raise KpulseError(
            f"{option} {name!r} is not an encoding. Write it as utf-8, cp1250 or shift_jis."
        ) from None


def is_misread_utf8(text: str) -> bool:
    """True if text that was read as Windows-1252 is really UTF-8, as "mÃ¼ller" is."""
    try:
        return text.encode(WINDOWS_WESTERN).decode() != text
    except UnicodeError:
        return False


def _is_mostly_utf8(sample: bytes) -> bool:
    """True if it has UTF-8's own characters, and no fewer of them than of bytes that are none."""
    text = sample.decode(errors="replace")
    damaged = text.count("\ufffd")
    whole = len(text) - len(text.encode("ascii", "ignore")) - damaged
    return whole >= max(damaged, 1) and b"\0" not in sample[:8]


def _sample(stream: IO[bytes]) -> bytes:
    """The stream's first block and, if that is plain ASCII, the first block that is not.

    ASCII fits every encoding, and a long dump may have its first "ü" near its end.
    """
    sample = block = stream.read(_BLOCK_BYTES)
    while block and block.isascii() and stream.tell() < _SEARCHED_BYTES:
        block = stream.read(_BLOCK_BYTES)
        if not block.isascii():
            sample += block
    if len(block) == _BLOCK_BYTES:  # It may end inside a character.
        while not sample[-2:].isascii():
            sample = sample[:-2]
    return sample
