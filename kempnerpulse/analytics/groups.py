"""Dividing runs into the largest groups by a key, and one group for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar, overload

from kempnerpulse.ledger.rollup import OTHERS

from .columns import By
from .enums import ResultStatus
from .workload import Empty, Workload

Name = TypeVar("Name", covariant=True)

UNKNOWN = "unknown"  # The group of the runs that lack the key.


class Groups(NamedTuple, Generic[Name]):
    """The names of some groups, and the SQL that gives a row's index among them."""

    names: Sequence[Name]
    index_sql: str

    def cross(self, inner: Groups[object]) -> Groups[object]:
        """Each of these groups, divided into the `inner` ones."""
        pairs = [(outer, name) for outer in self.names for name in inner.names]
        return Groups(pairs, f"({self.index_sql}) * {len(inner.names)} + {inner.index_sql}")


UNGROUPED = Groups([None], "0")


@overload
def top_groups(workload: Workload, source: str, by: By, weight: str = "1") -> Groups[str]: ...
@overload
def top_groups(
    workload: Workload, source: str, by: By | None, weight: str = "1"
) -> Groups[str | None]: ...
def top_groups(
    workload: Workload, source: str, by: By | None, weight: str = "1"
) -> Groups[str | None]:
    """The groups of `source` with the largest sums of `weight`. It raises `Empty` if it has none.

    The rest are made one group before anything is aggregated, since medians cannot be added.
    """
    if by is None:
        if not workload.exists(source):
            raise Empty(ResultStatus.NO_RESULTS)
        return UNGROUPED
    column = f'"{by.key.sql}"'
    ranked = f"""SELECT coalesce({column}, '{UNKNOWN}')
        FROM (SELECT {column}, sum({weight}) AS weight FROM {source} GROUP BY 1)
        GROUP BY 1 ORDER BY sum(weight) DESC NULLS LAST, 1 LIMIT {by.size + 1}"""
    found = list(by.ranked) or [name for (name,) in workload.execute(ranked).fetchall()]
    if not found:
        raise Empty(ResultStatus.NO_RESULTS)
    if found == [UNKNOWN]:
        raise Empty(ResultStatus.NO_RESULTS, f"The ledger has no {by.key.name} to group by.")
    names = [name for name in found[: by.size] if name != OTHERS]

    # The names go through a variable, so that none is ever written into a query.
    variable = f"top_{by.key.sql}_{by.size}"
    workload.execute(f"SET VARIABLE {variable} = $names::VARCHAR[]", names=names)
    others_index = len(names)
    unknown_index = names.index(UNKNOWN) if UNKNOWN in names else others_index
    index_sql = f"""coalesce(list_position(getvariable('{variable}'), {column}) - 1,
        if({column} IS NULL, {unknown_index}, {others_index}))"""
    return Groups([*names, OTHERS] if len(found) > len(names) else names, index_sql)
