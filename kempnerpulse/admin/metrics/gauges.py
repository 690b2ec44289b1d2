"""A set of gauges, which leaves out every value that is unknown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from kempnerpulse.views.escaping import printable

_LONGEST_LABEL = 100


class Gauges(Collector):
    """The gauges of one pass. Their names get the prefix `kpulse_`."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def set(
        self, name: str, meaning: str, value: float | None, labels: Mapping[str, str | None] = {}
    ) -> None:
        """Add a value, unless it is None. Labels that are None or empty are left out."""
        if value is not None:
            name = f"kpulse_{name}"
            known = {key: printable(text)[:_LONGEST_LABEL] for key, text in labels.items() if text}
            family = self._families.setdefault(name, Metric(name, meaning, "gauge"))
            family.add_sample(name, known, float(value))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def text(self) -> bytes:
        """All of them in the text format. It has no timestamps, which node_exporter refuses."""
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)
