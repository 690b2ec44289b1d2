"""Which GPU models each node has had, and from that the model of a run that named none.

A job that asks for `gpu:1` has no type in accounting, and its profile knows only a product's name.
Both take the GRES type of their nodes, so that a model has one name and one price. Sync keeps
these facts in one small file, which a report reads without the ledger.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.core.gpu_models import (
    best_match,
    is_other_model,
    is_same_model,
    rated_watts,
    short_model,
)
from kempnerpulse.core.slurm_syntax import expand_hostlist

# Before its first snapshot, a node is taken to have had the same GPUs for a day, and probably to
# have had them for longer. Earlier than that, they may well have been others.
_CERTAIN_BEFORE_SECONDS = 86400
PROBABLE_BEFORE_SECONDS = 90 * 86400


class Span(NamedTuple):
    """A node's consecutive snapshots that show the same GPUs."""

    types: str  # In lower case, joined by "+". It is empty if the GPUs have no type.
    first_unix_seconds: float
    last_unix_seconds: float


class GpuRun(NamedTuple):
    """What decides the model of a run whose accounting record has no GRES type."""

    cluster: str | None
    node_list: str | None
    begins: float
    stops: float
    gpus: int | None
    profiled_model: str | None  # In lower case: the type that it asked for, or what it saw.


class Sighting(NamedTuple):
    """A GPU that a profile saw on a node."""

    cluster: str | None
    node: str
    unix_seconds: float
    product: str  # As the driver names it.


class NodesProduct(NamedTuple):
    """The one product that profiles saw under a type on each of some nodes."""

    product: str
    # It holds for the runs that stopped at or after these times.
    profiled_since_unix_seconds: (
        float  # An earlier profile may have seen another, and not be noted.
    )
    unprofiled_since_unix_seconds: float


class NodeGpus:
    """The GRES types of a store's nodes over time, and the products that were seen under each."""

    def __init__(self) -> None:
        self.spans: dict[str, dict[str, list[Span]]] = {}  # By cluster and node, the oldest first.
        self.products: dict[str, list[str]] = {}  # By type, as `short_model` names them.
        self.node_products: dict[str, dict[str, dict[str, list[str]]]] = {}  # Type, cluster, node.
        self.snapshot_files: list[str] = []  # The names of those that have been read.

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """What `write` stored, or None if that file is missing or damaged."""
        known = cls()
        try:
            stored = json.loads(path.read_text())
            for cluster, nodes in stored["spans"].items():
                known.spans[cluster] = {
                    node: [Span(*span) for span in spans] for node, spans in nodes.items()
                }
            known.products = dict(stored["products"])
            known.node_products = dict(stored["node_products"])
            known.snapshot_files = list(stored["snapshot_files"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None
        return known

    def write(self, path: Path) -> None:
        """Replace the file in one step."""
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(vars(self)))

    def add_span(self, cluster: str, node: str, span: Span) -> None:
        """Add snapshots that are later than all of this node's so far."""
        spans = self.spans.setdefault(cluster, {}).setdefault(node, [])
        if spans and spans[-1].types == span.types:
            spans[-1] = spans[-1]._replace(last_unix_seconds=span.last_unix_seconds)
        else:
            spans.append(span)

    def add_sightings(self, sightings: Iterable[Sighting]) -> None:
        """Note each product under its node's type, where snapshots show what that was."""
        for cluster, node, moment, product in sightings:
            types, certain = self._types_of(cluster, node, moment, moment)
            name = short_model(product).lower()
            if certain and len(types) == 1 and name:
                (only,) = types
                self.products[only] = sorted({*self.products.get(only, ()), name})
                by_node = self.node_products.setdefault(only, {}).setdefault(cluster or "", {})
                by_node[node] = sorted({*by_node.get(node, ()), name})

    def product_of(self, model: str | None, run: GpuRun) -> str | None:
        """The product of a run of this model: its profile's, its nodes', or the one its type names.

        Rates may be keyed by either name. gpu_products.py repeats this rule in SQL.
        """
        if not model or (run.profiled_model and run.profiled_model != model):
            return run.profiled_model
        needs_nodes = not _each_type(model).isdisjoint(self.types_that_need_nodes())
        if needs_nodes and (found := self.product_on(model, run.cluster, run.node_list)):
            since = found.unprofiled_since_unix_seconds
            if run.profiled_model:
                since = found.profiled_since_unix_seconds
            if run.stops >= since:
                return found.product
        return self.product_named_by(model)

    def product_named_by(self, gres_type: str) -> str | None:
        """The product that a type names, on whichever node: `h100` for `nvidia_h100_80gb`."""
        seen = self.products.get(gres_type, ())
        return best_match(gres_type, (name for name in seen if is_same_model(gres_type, name)))

    def types_that_need_nodes(self) -> list[str]:
        """The types under which profiles saw a product that the type does not name."""
        return [one for one, seen in self.products.items() if seen != [self.product_named_by(one)]]

    def product_on(
        self, model: str, cluster: str | None, node_list: str | None
    ) -> NodesProduct | None:
        """The product under these types on these nodes, if each was seen to have only it."""
        types = _each_type(model)
        if not types <= self.products.keys():
            return None
        seen = [self.node_products.get(one, {}).get(cluster or "", {}) for one in types]
        products: set[str] = set()
        first_seen = -math.inf
        for node in expand_hostlist(node_list or "") if any(seen) else ():
            on_node = {name for by_node in seen for name in by_node.get(node, ())}
            spans = self.spans.get(cluster or "", {}).get(node, [])
            first = next((span for span in spans if span.types in types), None)
            if not on_node or first is None:
                return None
            products |= on_node
            first_seen = max(first_seen, first.first_unix_seconds)
        if len(products) != 1:
            return None
        return NodesProduct(
            products.pop(),
            first_seen - _CERTAIN_BEFORE_SECONDS,
            first_seen - PROBABLE_BEFORE_SECONDS,
        )

    def is_generic(self, gres_type: str) -> bool:
        """True for a type such as `tesla`, which names no model and has stood for several."""
        return len(self.products.get(gres_type, ())) > 1 and rated_watts(gres_type) is None

    def model_of(self, run: GpuRun) -> str | None:
        """The GRES types of a run's GPUs, joined by "+". Where nodes do not tell, its profile's."""
        if not (run.gpus or run.profiled_model) or run.cluster not in self.spans:
            return run.profiled_model
        nodes = expand_hostlist(run.node_list or "")
        seen = run.profiled_model.split("+") if run.profiled_model else []
        models: set[str] = set()
        for node in nodes:
            if not (on_node := self._models_on(node, run, seen)):
                return run.profiled_model
            models |= on_node
        if len(models) > 1 and (run.gpus or 0) < len(nodes):  # Some node gave it no GPU.
            return run.profiled_model
        return "+".join(sorted(models)) or run.profiled_model

    def _models_on(self, node: str, run: GpuRun, seen: list[str]) -> set[str]:
        """The types of the GPUs that a run held on one node. It is empty if they are unknown."""
        types, certain = self._types_of(run.cluster, node, run.begins, run.stops)
        if any(map(self.is_generic, types)):
            return set()
        if len(types) == 1:
            (only,) = types
            refuted = not certain and seen and all(is_other_model(only, name) for name in seen)
            return set() if refuted else types
        # Of several types, only a profile can tell which the run was given.
        held = set()
        for name in seen:
            fitting = {name} & types or {one for one in types if is_same_model(one, name)}
            if len(fitting) != 1:
                return set()
            held |= fitting
        return held

    def _types_of(
        self, cluster: str | None, node: str, begins: float, stops: float
    ) -> tuple[set[str], bool]:
        """The types that a node may have had during a run, and whether snapshots show just those.

        Between two snapshots that differ, they are those of both. The latest holds until the next.
        """
        spans = self.spans.get(cluster or "", {}).get(node, [])
        before = ""
        for span in spans:
            since = span.first_unix_seconds
            if span is spans[0]:
                if stops < since - PROBABLE_BEFORE_SECONDS:
                    break
                since -= _CERTAIN_BEFORE_SECONDS
            if stops < since:
                return _each_type(before) | _each_type(span.types), False
            if begins <= (math.inf if span is spans[-1] else span.last_unix_seconds):
                return _each_type(span.types), True
            before = span.types
        return set(), False


def _each_type(types: str) -> set[str]:
    return set(types.split("+")) if types else set()
