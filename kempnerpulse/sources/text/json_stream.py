"""The items of a list in a JSON file, one at a time, however large the file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import ijson

from kempnerpulse.core.errors import KpulseError

from .lines import TextFile
from .strict_json import ESCAPED_NEWLINE, LONGEST_VALUE_BYTES, strict_blocks

_FAULTS = ijson.JSONError, ValueError, ArithmeticError


class _Damaged(Exception):
    """The JSON cannot be read from some line on."""

    def __init__(self, line: int) -> None:
        self.line = line


def json_items(file: TextFile, key: str, id_key: str, start: int) -> Iterator[tuple[int, Any]]:
    """The items of the list under a top-level `key`, each with a line at or near its `id_key`.

    The JSON begins `start` characters into the file, and several documents may follow one another.
    A number with decimals is a Decimal: when ijson makes floats, it refuses integers from 2^63 on.
    """
    has_items = False
    damaged_line = None
    try:
        for item in _parse(file, start, f'"{id_key}"'.encode(), ijson.items_coro, f"{key}.item"):
            has_items = True
            yield item
    except _Damaged as damage:
        damaged_line = damage.line
    if damaged_line or not has_items:
        _report_fault(file, key, start, damaged_line)


def _report_fault(file: TextFile, key: str, start: int, damaged_line: int | None) -> None:
    """Read again, line by line, a file that is damaged or gave no item, and say what is wrong."""
    has_list = False
    is_between_documents = False
    is_text_after_json = False
    try:
        for _, (path, event, _) in _parse(file, start, b"\n", ijson.parse_coro):
            if path == key and event == "start_array":
                has_list = True
            elif not path and event in ("start_map", "end_map"):
                is_between_documents = event == "end_map"
    except _Damaged as damage:
        damaged_line = damage.line
        is_text_after_json = is_between_documents
    if damaged_line and not is_text_after_json:
        raise file.error(damaged_line, "the JSON is damaged or cut off here")
    if not has_list:
        raise KpulseError(f'{file.name} is JSON, but has no list of "{key}".')
    if damaged_line:
        file.skipped("row", damaged_line, "text follows the JSON")


def _parse(
    file: TextFile, start: int, landmark: bytes, make_parser: Callable[..., Any], *arguments: str
) -> Iterator[tuple[int, Any]]:
    """What a parser of ijson finds, each with the line of the last `landmark` before its end.

    ijson counts no lines, so it is given the text from one landmark to the next.
    """
    found = ijson.sendable_list()
    parser = make_parser(found, *arguments, multiple_values=True)
    bytes_since_found = 0
    with file.text() as text:
        line = 1 + text.read(start).count("\n")
        try:
            for block in strict_blocks(text):
                for piece in _split_after(block, landmark):
                    parser.send(piece)
                    yield from ((line, each) for each in found)
                    bytes_since_found = 0 if found else bytes_since_found + len(piece)
                    found.clear()
                    if bytes_since_found > LONGEST_VALUE_BYTES:
                        raise ValueError("an item is too long")
                    line += piece.count(b"\n") + piece.count(ESCAPED_NEWLINE)
            parser.close()
        except _FAULTS:
            yield from ((line, each) for each in found)
            with suppress(*_FAULTS):  # Or else it would complain when it is collected.
                parser.close()
            raise _Damaged(line) from None


def _split_after(block: bytes, landmark: bytes) -> list[bytes]:
    """The block in pieces that end in the landmark. None is empty, which would stop a parser."""
    *pieces, last = block.split(landmark)
    return [piece + landmark for piece in pieces] + ([last] if last else [])
