"""The GPUs that a log names, each under one number however its rows describe it."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from kempnerpulse.sources.text.lines import TextFile

from .blocks import Block, Integers
from .model import Entity

MOST_GPUS = 4096


class Entities:
    """Numbers the entities of a log's blocks."""

    def __init__(self, file: TextFile) -> None:
        self.by_number: list[Entity] = []
        self._file = file
        self._numbers: dict[Entity, int] = {}
        self._numbers_by_name: dict[object, list[int]] = defaultdict(list)
        self._row_counts: Counter[int] = Counter()

    def numbers_of(self, block: Block) -> Integers:
        """The number of each reading's entity."""
        _, firsts, counts = np.unique(block.entity_places, return_index=True, return_counts=True)
        for entity, first, count in zip(block.entities, firsts, counts, strict=True):
            if entity not in self._numbers:
                self._numbers[entity] = self._number(entity, int(block.lines[first]))
            self._row_counts[self._numbers[entity]] += int(count)
        return np.array([self._numbers[entity] for entity in block.entities])[block.entity_places]

    def join_strays(self) -> Integers:
        """Give a row whose model no other row has to the GPU that the rest of its name means.

        Call it after the last block. It returns, by each number so far, the one to use instead.
        """
        final = np.arange(len(self.by_number))
        rows = self._row_counts
        for numbers in self._numbers_by_name.values():
            main = max(numbers, key=rows.__getitem__)
            for stray in (number for number in numbers if rows[number] == 1 and rows[main] > 2):
                if self.by_number[main].joined(self.by_number[stray]._replace(model="")):
                    # A host's first GPU is the one whose times are checked.
                    first = min(main, stray)
                    final[np.isin(final, (main, stray))] = first
                    self.by_number[stray] = self.by_number[main]
                    rows[first], main = rows[main], first
        return final

    def _number(self, entity: Entity, line: int) -> int:
        """The entity's place in `by_number`, to which it is added if it is new.

        A row that lacks a GPU's model or UUID, as when the driver fails, is still that GPU's.
        """
        name = entity.uuid if entity.gpu is None else entity.gpu
        same_name = self._numbers_by_name[entity.host, name, entity.instance]
        for number in same_name:
            if both := self.by_number[number].joined(entity):
                self.by_number[number] = both
                return number
        if len(self.by_number) >= MOST_GPUS:
            cause = f"the log names over {MOST_GPUS:,} GPUs; check its columns"
            raise self._file.error(line, cause)
        same_name.append(len(self.by_number))
        self.by_number.append(entity)
        return same_name[-1]
