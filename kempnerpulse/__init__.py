"""kpulse: a job-scoped profiler for Slurm. docs/python.md lists the public names."""

# What this imports at once must also run on Python 3.9, as the client does.
from typing import TYPE_CHECKING

from .core.errors import KpulseError
from .core.lazy import on_demand
from .core.version import __version__

if TYPE_CHECKING:
    from .client import annotate, energy, follow, phase
    from .reports.job_file import JobFile, open_job
    from .reports.job_list import list_jobs
else:
    __getattr__ = on_demand(
        __name__,
        {
            ".client": ["annotate", "energy", "follow", "phase"],
            ".reports.job_file": ["JobFile", "open_job"],
            ".reports.job_list": ["list_jobs"],
        },
    )

__all__ = [
    "JobFile",
    "KpulseError",
    "__version__",
    "annotate",
    "energy",
    "follow",
    "list_jobs",
    "open_job",
    "phase",
]


def __dir__() -> list[str]:
    """The public names, including those that have not been loaded yet."""
    return list(__all__)
