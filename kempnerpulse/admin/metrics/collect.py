"""One pass over all sources of metrics. Each fails alone, and a gauge says which did."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.version import __version__
from kempnerpulse.ledger.queries import require_admin

from . import recorded, running
from .gauges import Gauges


def collect(
    settings: Settings, config: str | None, names: bool, most_jobs: int, warn: Callable[[str], None]
) -> bytes:
    """The text of all metrics. Without `names`, it has no job, user or account."""
    store = Store(settings.store_path)
    if store.hides_others():
        require_admin(store)
    gauges = Gauges()
    sources: dict[str, Callable[[], None]] = {
        "store": partial(recorded.add_state, gauges, settings),
        "controller": partial(running.add_running, gauges, settings, names, most_jobs),
        "ledger": partial(recorded.add_month, gauges, settings, names, warn),
        "nodes": partial(recorded.add_nodes, gauges, settings, config),
    }
    for source, add in sources.items():
        is_up = True
        try:
            add()
        except (KpulseError, OSError) as error:
            is_up = False
            warn(f"No metrics from the {source}: {error}")
        gauges.set("source_up", "0 if a source could not be read.", is_up, {"source": source})
    gauges.set("metrics_timestamp_seconds", "When these metrics were made.", time.time())
    gauges.set("release_info", "The release that made them.", 1, {"version": __version__})
    return gauges.text()
