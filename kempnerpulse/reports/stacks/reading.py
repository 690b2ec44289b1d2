"""Reading a run's stack files."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.maths import total
from kempnerpulse.reports.stack_model import RecordedStacks
from kempnerpulse.reports.wording import listed
from kempnerpulse.sources.stacks.encoding import (
    MOST_BYTES,
    MOST_OUTLINE_BYTES,
    decode,
    decode_outline,
)
from kempnerpulse.sources.stacks.model import Outline, Sample, StackRecording


def outline_of_files(paths: list[Path]) -> RecordedStacks:
    """What the first lines of the files say."""
    outlines: dict[Path, Outline] = {}
    unreadable: list[str] = []
    for path in paths:
        try:
            outlines[path] = decode_outline(_head(path, MOST_OUTLINE_BYTES))
        except (OSError, KpulseError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            unreadable.append(f"Cannot read the stacks in {path}: {cause}.")
    nodes_with: dict[str, list[str]] = defaultdict(list)
    for outline in outlines.values():
        for problem in outline.problems:
            nodes_with[problem].append(outline.node)
    missing = [f"Stacks are missing from {listed(n)}: {why}" for why, n in nodes_with.items()]
    return {
        "files": [str(path) for path, outline in outlines.items() if outline.looks_taken],
        "looks": sum(outline.looks_taken for outline in outlines.values()),
        "cpu_seconds": total([outline.cpu_seconds for outline in outlines.values()]),
        "problems": missing + unreadable[:1],
    }


def recordings(stacks: RecordedStacks) -> Iterator[StackRecording]:
    """Each node's recording, one at a time. A damaged one is left out."""
    for file in stacks["files"]:
        with suppress(OSError, KpulseError):
            yield decode(_head(Path(file), MOST_BYTES))


def summed_counts(stacks: RecordedStacks) -> tuple[Counter[Sample], list[str]]:
    """How often each stack was seen, and the nodes that those counts come from."""
    counts: Counter[Sample] = Counter()
    nodes = []
    for recording in recordings(stacks):
        counts.update(recording.counts)
        nodes.append(recording.outline.node)
    return counts, nodes


def _head(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(most_bytes)
