"""Each QOS's UsageFactor over time. Slurm keeps only the present one, so sync notes each change."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import Store, safe_name
from kempnerpulse.core.errors import KpulseError


class UsageFactor(NamedTuple):
    """A QOS's factor from the sync that first saw it."""

    cluster: str
    qos: str
    since_unix_seconds: float | None  # None for a QOS's first, which also holds before that sync.
    factor: float


def read_usage_factors(store: Store) -> tuple[UsageFactor, ...]:
    """Every factor that sync has seen, each QOS's oldest first."""
    found: list[UsageFactor] = []
    for cluster in store.usage_factors.glob("*.json"):
        try:
            found += (UsageFactor(*row) for row in json.loads(cluster.read_bytes()))
        except (OSError, TypeError, ValueError):
            raise KpulseError(
                f"Cannot read {cluster}. Restore it, or remove it and sync, which applies today's "
                "UsageFactors to all months that are open."
            ) from None
    return tuple(sorted(found, key=lambda one: (one.cluster, one.qos, one.since_unix_seconds or 0)))


def note_usage_factors(store: Store, cluster: str, now: Mapping[str, float], at: float) -> None:
    """Add those of a cluster's present factors that are new or have changed."""
    known = [one for one in read_usage_factors(store) if one.cluster == cluster]
    latest = {one.qos: one.factor for one in known}
    changes = [
        UsageFactor(cluster, qos, round(at) if qos in latest else None, factor)
        for qos, factor in now.items()
        if latest.get(qos) != factor
    ]
    if changes:
        with replacing(store.usage_factors / f"{safe_name(cluster)}.json") as temporary:
            temporary.write_text(json.dumps([*known, *changes]))
