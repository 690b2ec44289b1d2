"""Sync's care of GPU models: it keeps `NodeGpus` up to date, and the stored rows in line with it.

A stored row has the wrong model if the first release wrote it, or if a snapshot has since shown
more of its nodes. So each month is checked whenever what is known of the nodes in its time changes.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from datetime import UTC, datetime

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings

from . import node_gpus_sql
from .database import Ledger, read_parquet
from .files import LedgerFiles, MonthFile
from .node_gpus import PROBABLE_BEFORE_SECONDS, NodeGpus
from .origin_rows import insert_facts

_MOST_SECONDS = 60  # A sync begins no further month after this long.
# A node that is first seen this long after a month began says nothing even of its longest runs.
_REACH_SECONDS = PROBABLE_BEFORE_SECONDS + 366 * 86400


def update_node_gpus(ledger: Ledger, private: bool, warn: Callable[[str], None]) -> None:
    """Add the new snapshots, and the profiles in the segments, to the store's file of them."""
    files = ledger.files
    known = NodeGpus.read(ledger.store.node_gpus)
    if known is None:
        known = node_gpus_sql.from_scratch(ledger.db, files)
    else:
        node_gpus_sql.add_snapshots(known, ledger.db, files)
        node_gpus_sql.add_stored_profiles(known, ledger.db, files.segments())
    if not known.spans:
        return
    try:
        ledger.store.jobs.mkdir(0o751 if private else 0o755, exist_ok=True)
        known.write(ledger.store.node_gpus)
    except PermissionError:  # The first release's sync needed to write only to the ledger.
        warn(
            f"Cannot write {ledger.store.node_gpus}, so jobs that asked for no type of GPU do not "
            f"get their nodes'. Let the account that syncs write to {ledger.store.jobs}."
        )
        return
    if not files.models_checked.read():  # From now on, that file is missed if it is lost.
        files.models_checked.write({"undated": ""})


def correct_models(settings: Settings, warn: Callable[[str], None]) -> None:
    """Resolve again the stored runs whose GPU model is outdated, the latest month first."""
    store = Store(settings.store_path)
    deadline = time.monotonic() + _MOST_SECONDS
    with as_service_account(settings):
        known = NodeGpus.read(store.node_gpus)
        if known is None:
            return
        files = LedgerFiles(store, settings.private)
        stamps = _Stamps(known)
        checked = files.models_checked.read()
        months = files.manifest()["months"]
        for month in sorted(months.keys() - {"undated"}, reverse=True):
            if checked.get(month) == stamps.of(month, months[month]):
                continue
            if time.monotonic() > deadline:
                warn(
                    f"Jobs of {month} and earlier may still lack their nodes' GPU model. "
                    "The next syncs go on correcting them."
                )
                return
            _correct_month(store, settings.private, known, month)
            months |= files.manifest()["months"]
            checked[month] = stamps.of(month, months[month])
            files.models_checked.write(checked)


def _correct_month(store: Store, private: bool, known: NodeGpus, month: str) -> None:
    with Ledger(store, private) as ledger:
        file = ledger.files.manifest()["months"].get(month)
        if file is None:
            return
        rows = read_parquet([ledger.files.runs / file["name"]])
        misnamed = node_gpus_sql.misnamed_rows(known, ledger.db, rows, "number")
        if numbers := {number for number, _ in misnamed}:
            jobs = ledger.table_of(({"number": n} for n in numbers), {"number": "BIGINT"})
            ledger.db.execute(insert_facts(f"{rows} SEMI JOIN {jobs} USING (number)"))
            ledger.save()
            ledger.compact(force=True)


class _Stamps:
    """Gives each month a text that changes whenever the models of its runs may have."""

    def __init__(self, known: NodeGpus) -> None:
        self._first_seen: list[float] = []
        changes = []
        for cluster, nodes in sorted(known.spans.items()):
            for node, (*earlier, latest) in sorted(nodes.items()):
                self._first_seen.append((earlier or [latest])[0].first_unix_seconds)
                if earlier:  # The end of the latest span moves at each sync, and decides nothing.
                    changes.append((cluster, node, earlier, latest.types))
        generic_types = sorted(filter(known.is_generic, known.products))
        self._checksum = hashlib.sha256(repr((changes, generic_types)).encode()).hexdigest()

    def of(self, month: str, file: MonthFile) -> str:
        """A month's stamp. A file without a checksum is the first release's, so it is named."""
        begins = datetime(int(month[:-3]), int(month[-2:]), 1, tzinfo=UTC).timestamp()
        nodes = sum(first < begins + _REACH_SECONDS for first in self._first_seen)
        return f"{nodes} {self._checksum} {'' if 'crc32' in file else file['name']}"
