"""A connection to DuckDB that is fit for a shared login node."""

from __future__ import annotations

import os
from contextlib import suppress

import duckdb

_MOST_THREADS = 4
# Releases that know these would otherwise start two threads a core, or pin every user's threads to
# the same cores. Each is newer than the one before it, and a release refuses what it does not know.
_NEWER_SETTINGS = (("pin_threads", "off"), ("async_threads", "2"))


def connect(scratch: str) -> duckdb.DuckDBPyConnection:
    """A database in memory, which spills into the directory `scratch`."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "memory_limit": "512MiB",
        "temp_directory": scratch,
        "threads": min(_MOST_THREADS, len(os.sched_getaffinity(0))),
    }
    for known in range(len(_NEWER_SETTINGS), 0, -1):
        with suppress(duckdb.InvalidInputException):
            return duckdb.connect(config=config | dict(_NEWER_SETTINGS[:known]))
    return duckdb.connect(config=config)
