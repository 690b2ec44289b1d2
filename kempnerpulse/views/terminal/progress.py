"""A progress bar on standard error, where that is a terminal and the file is long."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from kempnerpulse.sources.text.lines import TextFile

T = TypeVar("T")

_LONG_BYTES = 4 << 20


def reading(file: TextFile, items: Iterable[T]) -> Iterator[T]:
    """The same items, with a bar that shows how much of `file` has been read."""
    if file.size_bytes < _LONG_BYTES or not sys.stderr.isatty():
        yield from items
        return
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Reading", total=file.size_bytes)
        for number, item in enumerate(items):
            if number % 4096 == 0:
                progress.update(task, completed=file.bytes_read)
            yield item
