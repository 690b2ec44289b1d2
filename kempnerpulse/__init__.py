"""kpulse: a job-scoped profiler for Slurm. docs/python.md lists the public names."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import KpulseError
from .version import __version__

if TYPE_CHECKING:
    from .archive.jobfile import JobFile, open_job

__all__ = ["JobFile", "KpulseError", "__version__", "open_job"]


def __getattr__(name: str) -> Any:
    # On first use, since the sampler imports this package and must not load h5py.
    if name in ("JobFile", "open_job"):
        return getattr(import_module(".archive.jobfile", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
