"""The clusters that share a store, and the one that this machine belongs to."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import NO_CLUSTER
from kempnerpulse.ledger.files import LedgerFiles
from kempnerpulse.ledger.run_row import job_number

from .lookup import stores, stores_with_ledgers
from .same_id import Facts, begins_unix_seconds, is_slurm_job


def local_cluster() -> str | None:
    """The name of this machine's cluster, or None if it has none or Slurm does not answer."""
    return os.environ.get("SLURM_CLUSTER_NAME") or _controllers_cluster()


@cache
def _controllers_cluster() -> str | None:
    from kempnerpulse.sources.slurm.client import SlurmUnavailable
    from kempnerpulse.sources.slurm.controller import connect

    with suppress(SlurmUnavailable):
        return connect().cluster_name()
    return None


def is_here(cluster: str | None) -> bool:
    """True unless the cluster is known to be another than this machine's."""
    return cluster in (None, NO_CLUSTER) or local_cluster() in (None, cluster)


def are_several(clusters: Iterable[str | None]) -> bool:
    """True if these name more than one Slurm cluster."""
    return len(set(clusters) - {None, NO_CLUSTER}) > 1


def clusters_in(store: Store) -> set[str]:
    """The clusters that the caller can see in a store without loading its ledger."""
    found: set[str] = set()
    with suppress(KpulseError, OSError):
        found.update(store.visible().clusters())
    with suppress(KpulseError, OSError):
        files = LedgerFiles(store)
        found.update(files.synced_until.read())
        for month in files.manifest()["months"].values():
            found.update(month.get("clusters", ()))
    return found


def may_share_id(run: Facts, store: Store) -> bool:
    """True if the ledger may hold another job under this run's id. It is not loaded to find out.

    On one cluster, the numbers in the ledger's other months show whether the id was reused.
    """
    if not run["id"][0].isdigit():
        return False
    if not is_slurm_job(run):  # What `kpulse run` recorded inside a job stands for that job.
        return run["cluster"] == NO_CLUSTER or are_several(clusters_in(store))
    if are_several([run["cluster"], *clusters_in(store)]):
        return True
    begins = begins_unix_seconds(run)
    near = {time.strftime("%Y-%m", time.gmtime(begins + days * 86400)) for days in (-28, 0, 28)}
    number = job_number(run["id"])
    with suppress(KpulseError, OSError):
        return any(
            month not in near and file["least_number"] <= number <= file["most_number"]
            for month, file in LedgerFiles(store).manifest()["months"].items()
        )
    return False


def require_known(cluster: str, settings: Settings) -> None:
    """Raise KpulseError, listing the known clusters, if there is none of this name."""
    known = {name for store in stores(settings) for name in clusters_in(store)}
    if cluster in known:
        return
    if here := local_cluster():
        known.add(here)
    for store in stores_with_ledgers(settings):  # The first release's manifests name none.
        from kempnerpulse.ledger.database import Ledger

        with Ledger(store) as ledger:
            ledger.load()
            known.update(ledger.clusters())
    if cluster not in known:
        raise KpulseError(unknown_cluster(cluster, known))


def unknown_cluster(cluster: str, known: Iterable[str]) -> str:
    """The sentences for a cluster's name that is not among the known ones."""
    names = ", ".join(sorted(known)) or "none"
    return f"The cluster {cluster!r} is unknown. Known clusters: {names}."
