"""Readings by the thousand, as arrays. One at a time, a day's log would take half a minute."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .model import Entity, Reading

T = TypeVar("T")
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

BLOCK_ROWS = 4096


class Block(NamedTuple):
    """Some readings in the file's order, as arrays with a value for each."""

    lines: Integers
    seconds: Floats
    entities: Sequence[Entity]  # In the order in which they first appear.
    entity_places: Integers  # Of each reading's, in `entities`.
    fields: dict[str, Floats]  # NaN where a reading lacks the field.


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """The items in lists of `BLOCK_ROWS`."""
    rest = iter(items)
    while batch := list(islice(rest, BLOCK_ROWS)):
        yield batch


def distinct(items: Sequence[T]) -> tuple[list[T], Integers]:
    """The different items in the order in which they first appear, and each item's place there."""
    places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    return list(places), np.fromiter(map(places.__getitem__, items), np.int64, len(items))


def blocks_of(readings: Iterable[Reading]) -> Iterator[Block]:
    """The blocks of readings that come one at a time."""
    for batch in batches(readings):
        lines, seconds, entities, fields = zip(*batch, strict=True)
        columns = {
            name: np.array([own.get(name, math.nan) for own in fields], float)
            for name in set().union(*fields)
        }
        yield Block(np.array(lines), np.array(seconds, float), *distinct(entities), columns)
