"""kpulse: a job-scoped profiler for Slurm. docs/python.md lists the public names."""

from typing import TYPE_CHECKING

from .core.errors import KpulseError
from .core.lazy import on_demand
from .core.version import __version__

if TYPE_CHECKING:
    from .core.annotate import annotate
    from .reports.job_file import JobFile, open_job
else:
    __getattr__ = on_demand(
        __name__, {".core.annotate": ["annotate"], ".reports.job_file": ["JobFile", "open_job"]}
    )

__all__ = ["JobFile", "KpulseError", "__version__", "annotate", "open_job"]


def __dir__() -> list[str]:
    """The public names, including those that have not been loaded yet."""
    return list(__all__)
