"""The marks of a group's figures, for every table and card that shows `Totals`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kempnerpulse.ledger.rollup import Totals

from . import energy_marks
from .energy_marks import AT_LEAST

Marks = Mapping[str, str]  # By the name of a figure, the sign to put before it. Most have none.


def marks_of(totals: Totals) -> Marks:
    """The marks of the figures in `totals.row()`."""
    marks = dict.fromkeys(("energy_kwh", "co2_kg"), energy_marks.mark(totals.energy))
    # Where no failed run's energy is known, the others' 0 is only a lower bound.
    failed = totals.failed_energy
    marks["failed_energy_kwh"] = AT_LEAST if failed.leaves_out else energy_marks.mark(failed)
    marks["cost"] = energy_marks.cost_mark(totals.cost_leaves_out)
    if totals.has_unpriced_hours:
        marks["cost"] = AT_LEAST
    marks["billing_hours"] = AT_LEAST if totals.sums.get("runs_without_billing") else ""
    marks["gpu_efficiency"] = energy_marks.gpu_mark(totals.row()["gpu_from_accounting"])
    return marks


def gpu_legend(groups: Iterable[Totals]) -> list[str]:
    """The sentence on a GPU efficiency that is from accounting, if any group has one."""
    return energy_marks.gpu_legend(any(one.row()["gpu_from_accounting"] for one in groups))


def legend(groups: Iterable[Totals]) -> list[str]:
    """A sentence for each mark that the energy and the cost of these groups have."""
    groups = list(groups)
    sentences = energy_marks.legend(one.energy for one in groups)
    sentences += energy_marks.unpriced_legend(any(one.has_unpriced_hours for one in groups))
    return sentences + energy_marks.cost_legend(any(one.cost_leaves_out for one in groups))
