"""JSON as programs and people write it, turned into the strict JSON that ijson demands.

It escapes control characters in strings, and mends NaN, Infinity, half a surrogate pair and a
comma after a last item. Most blocks have none of these, which a few quick searches show.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import IO

ESCAPED_NEWLINE = rb"\u000A"  # Stands for a newline that was in a string, and still counts a line.
LONGEST_VALUE_BYTES = 1 << 27

_BLOCK_CHARACTERS = 1 << 16
_DEEPEST_NESTING = 1000  # ijson's memory grows with the square of it.
_TOO_LONG_A_NUMBER = b"0" * 640  # Python may refuse it, and then ijson's C code crashes.

_STRING = re.compile(rb'"[^"]*"')
_TO_MEND = re.compile(rb'"[^"]*"|NaN|Infinity|,(?=\s*[]}])')
_MENDED = {b"NaN": b"null", b"Infinity": b"1e999", b",": b""}
_SIGNS_OF_FAULTS = b"NaN", b"Infinity", b",]", b",}", rb"\ud", rb"\uD"
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x1f]")
_HALF_A_PAIR = re.compile(rb"\\u[dD](?<!\\u[dD][89abAB]..\\u.)[c-fC-F]..")
_NESTING_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}

# Arguments of bytes.translate.
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_ALL_BUT_QUOTES_AND_CONTROLS = bytes(range(32, 256)).replace(b'"', b"")
_ALL_BUT_QUOTES_AND_BRACKETS = bytes(range(256)).translate(None, b'"[]{}')


def strict_blocks(text: IO[str]) -> Iterator[bytes]:
    """The text as blocks of strict JSON in UTF-8. ValueError if ijson could not take it."""
    depth = 0
    for block in _blocks_of_whole_strings(text):
        brackets = _without_strings(block.translate(None, _ALL_BUT_QUOTES_AND_BRACKETS))
        depths = list(accumulate(map(_NESTING_STEPS.__getitem__, brackets), initial=depth))
        depth = depths[-1]
        if max(depths) > _DEEPEST_NESTING:
            raise ValueError("it is nested too deeply")
        # In this, every digit is 0 and there is no white space.
        squeezed = block.translate(_DIGITS_AS_ZEROS, b" \t\n")
        if _TOO_LONG_A_NUMBER in squeezed and _TOO_LONG_A_NUMBER in _without_strings(squeezed):
            raise ValueError("a number is too long")
        # Only a string with a control character leaves its quotes apart.
        quotes = block.translate(None, _ALL_BUT_QUOTES_AND_CONTROLS).replace(b'""', b"")
        if b'"' in quotes or any(sign in squeezed for sign in _SIGNS_OF_FAULTS):
            block = _TO_MEND.sub(_mended, block)
        yield block


def _blocks_of_whole_strings(text: IO[str]) -> Iterator[bytes]:
    """The text in blocks that end where a string does, and in which no quote is escaped."""
    rest = b""
    while more := text.read(max(_BLOCK_CHARACTERS, len(rest))):
        block = rest + more.encode(errors="replace")
        if b"\\" in block:
            block = block.replace(rb"\\", rb"\u005c").replace(rb"\"", rb"\u0022")
        last_open_quote = block.rfind(b'"') if block.count(b'"') % 2 else len(block)
        end = block.rfind(b'"', 0, last_open_quote) + 1
        yield block[:end]
        rest = block[end:]
        if len(rest) > LONGEST_VALUE_BYTES:
            raise ValueError("a value is too long")
    yield rest


def _without_strings(block: bytes) -> bytes:
    """What is outside the strings. The quick replacement leaves little for the pattern to do."""
    return _STRING.sub(b"", block.replace(b'""', b"")).partition(b'"')[0]


def _mended(match: re.Match[bytes]) -> bytes:
    if match[0] in _MENDED:
        return _MENDED[match[0]]
    string = _HALF_A_PAIR.sub(b"?", match[0])
    return _CONTROL_CHARACTER.sub(lambda control: rb"\u%04X" % ord(control[0]), string)
