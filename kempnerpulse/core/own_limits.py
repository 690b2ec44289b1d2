"""A command's own threads and memory, of which a login node allows few, and how it ends."""

from __future__ import annotations

import os


class QuickExit(SystemExit):
    """The exit of a command that has flushed its output and has nothing to clean up.

    The `kpulse` program then ends at once, without the time that Python takes to free its objects.
    """

    code: int


def keep_libraries_small() -> None:
    """Keep libraries from starting a thread for every core as they load. Call it before they do.

    `os.environ` does not change, so a user's command that is started with it is not affected.
    """
    os.putenv("OPENBLAS_NUM_THREADS", "1")  # numpy's. Each of its threads takes 40 MiB too.
    os.putenv("SLURM_CPUS_ON_NODE", "1")  # DuckDB 1.4 and 1.5 heed nothing else while they load.


def limit_behind(error: Exception) -> str | None:
    """A sentence for an error that comes from running out of memory or threads, or else None."""
    text = str(error).replace("_", " ")
    if isinstance(error, MemoryError) or "failed to map segment" in text or "bad alloc" in text:
        return "kpulse ran out of memory. Check `ulimit -v`, or run it inside a job."
    if "can't start new thread" in text or "Resource temporarily unavailable" in text:
        return "kpulse cannot start a thread. Check `ulimit -u` and `ulimit -v`."
    return None


def was_interrupted(error: BaseException | None) -> bool:
    """True for what a library raises in place of Ctrl-C's KeyboardInterrupt, as DuckDB does."""
    while error and not isinstance(error, KeyboardInterrupt):
        if str(error) == "Query interrupted":
            return True
        error = error.__cause__ or error.__context__
    return error is not None
