"""kpulse: a job-scoped profiler for Slurm. docs/python.md lists the public names."""

from typing import TYPE_CHECKING

from .errors import KpulseError
from .lazy import on_demand
from .version import __version__

if TYPE_CHECKING:
    from .annotating import annotate
    from .archive.jobfile import JobFile, open_job
else:
    __getattr__ = on_demand(
        __name__, {".annotating": ["annotate"], ".archive.jobfile": ["JobFile", "open_job"]}
    )

__all__ = ["JobFile", "KpulseError", "__version__", "annotate", "open_job"]
