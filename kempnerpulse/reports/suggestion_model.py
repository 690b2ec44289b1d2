"""The types of a report's corrected requests."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import TypedDict

from kempnerpulse.core.tasks import Manager


class SbatchLine(TypedDict):
    """One option to put in the job script."""

    option: str
    reason: str
    certain: bool


class Suggestion(TypedDict):
    """The corrected requests of a job script."""

    runs: int  # How many runs it was drawn from.
    lines: list[SbatchLine]
    remove: list[str]  # Options that would conflict with the lines.
    interactive: bool  # The lines are for salloc or srun, and not for a script.
    overridden: list[str]  # Those of its options that sbatch's command line also gave.
    workflow_manager: Manager | None  # It wrote the script, so its own settings must change.
