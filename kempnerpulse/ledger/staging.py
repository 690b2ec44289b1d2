"""Holding accounting records in a temporary file, on their way from a source to the ledger."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from kempnerpulse.archive.store.atomic import service_account
from kempnerpulse.core.config import Settings
from kempnerpulse.sources.sacct.model import AccountedRun

from .database import stage


@contextmanager
def staged(runs: Iterable[AccountedRun], settings: Settings) -> Iterator[tuple[IO[str], int]]:
    """A temporary file with all of `runs`, and their number.

    They are read whole first, so that a source that fails halfway leaves the ledger alone.
    """
    count = 0

    def counted() -> Iterator[AccountedRun]:
        nonlocal count
        for run in runs:
            count += 1
            yield run

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace", newline="") as file:
        stage(counted(), file)
        if os.geteuid() == 0 and (account := service_account(settings)):
            os.fchown(file.fileno(), account.pw_uid, account.pw_gid)
        yield file, count
