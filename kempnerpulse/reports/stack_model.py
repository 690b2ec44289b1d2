"""The type of what a report says of its recorded stacks."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import TypedDict


class RecordedStacks(TypedDict):
    """A run's stack files, as far as the reader may read them."""

    files: list[str]  # One for each node that read any stack.
    looks: int  # Summed over those nodes.
    cpu_seconds: float | None  # What recording cost.
    problems: list[str]  # Why stacks are missing, as sentences.
