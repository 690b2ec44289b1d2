"""The SQL that gives each run its `gpu_product`, by the rule of `NodeGpus.product_of`.

The product is not stored, since it changes whenever a profile shows more of a node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import duckdb

from .node_gpus import NodeGpus, NodesProduct
from .schema import sql_types

_PLACE = {"for_model": "VARCHAR", "for_cluster": "VARCHAR", "for_nodes": "VARCHAR"}


def with_products(
    known: NodeGpus,
    db: duckdb.DuckDBPyConnection,
    table_of: Callable[[Iterable[Mapping[str, object]], dict[str, str]], str],
    runs: str,
) -> str:
    """The query `runs`, with `gpu_product` in place of its `profiled_model` and `gpu_nodes`."""
    cases = ["WHEN profiled_model != gpu_model OR gpu_model IS NULL THEN profiled_model"]
    source = f"({runs})"
    named = {gres_type: known.product_named_by(gres_type) for gres_type in known.products}
    left_out = ["profiled_model", "gpu_nodes"]

    # Most types name their product, and a site with only those is spared the join.
    if by_node := known.types_that_need_nodes():
        places = db.execute(
            f"""SELECT DISTINCT gpu_model, cluster, gpu_nodes FROM {source}
            WHERE list_has_any(string_split(gpu_model, '+'), ?)""",
            [by_node],
        ).fetchall()
        rows = (
            dict(zip(_PLACE, place, strict=True)) | found._asdict()
            for place in places
            if (found := known.product_on(*place))
        )
        columns = _PLACE | sql_types(NodesProduct)
        db.execute(f"CREATE TABLE nodes_products AS FROM {table_of(rows, columns)}")
        source += """ LEFT JOIN nodes_products
            ON gpu_model = for_model AND cluster = for_cluster AND gpu_nodes = for_nodes"""
        left_out += columns
        cases.append("""WHEN stops >= if(profiled_model IS NULL,
            unprofiled_since_unix_seconds, profiled_since_unix_seconds) THEN product""")

    cases += [
        f"WHEN gpu_model = {_literal(gres_type)} THEN {_literal(product)}"
        for gres_type, product in named.items()
        if product
    ]
    return f"""SELECT * EXCLUDE ({", ".join(left_out)}), CASE {" ".join(cases)} END AS gpu_product
        FROM {source}"""


def _literal(text: str) -> str:
    """Text as SQL, for a view, which takes no parameters."""
    return "'" + text.replace("'", "''") + "'"
