"""kpulse: a job-scoped profiler for Slurm. docs/python.md lists the public names."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import KpulseError
from .version import __version__

if TYPE_CHECKING:
    from .annotating import annotate
    from .archive.jobfile import JobFile, open_job

__all__ = ["JobFile", "KpulseError", "__version__", "annotate", "open_job"]


_ON_FIRST_USE = {
    "JobFile": ".archive.jobfile",
    "open_job": ".archive.jobfile",
    "annotate": ".annotating",
}


def __getattr__(name: str) -> Any:
    # The sampler and users' jobs import this package, and must not load h5py.
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_ON_FIRST_USE[name], __name__), name)
    return globals()[name]
