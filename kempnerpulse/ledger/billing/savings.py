"""The savings on offer to an account: what it paid for and did not use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kempnerpulse.core.config import Factors
from kempnerpulse.core.maths import product
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.prices import Bill
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.ledger.sums import GroupSums

from .model import Saving, SavingKind

_MOST_SHOWN = 3
_GIB = 2**30
# Without a price, kinds are ranked by what an hour of each is roughly worth in core-hours.
_WORTH: dict[SavingKind, float] = {
    "idle-gpus": 32,
    "unused-cores": 1,
    "unused-memory": 1 / 16,
    "failed-jobs": 1,
}
# The SQL of how large a case of each kind one run is.
_SIZE: dict[SavingKind, str] = {
    "idle-gpus": "(1 - gpu_efficiency) * sampled_gpu_seconds",
    "unused-cores": "(1 - cpu_efficiency) * core_seconds",
    "unused-memory": "(1 - memory_efficiency) * gib_seconds",
    "failed-jobs": "if(failed, core_seconds + 32 * coalesce(gpu_seconds, 0), NULL)",
}


@dataclass
class Savings:
    """The unused hours of each kind, their price, and the run that is the largest case."""

    hours: dict[SavingKind, float] = field(default_factory=dict)
    amounts: dict[SavingKind, float] = field(default_factory=dict)
    cases: dict[SavingKind, tuple[float, str]] = field(default_factory=dict)  # A size and an id.

    def add(self, found: GroupSums, factors: Factors, bill: Bill) -> None:
        """Add some sums. All of a failed run counts as lost, and so as nothing else."""
        get = found.sums.get
        if found.failed:
            self._add("failed-jobs", get("core_seconds", 0) / 3600, bill.cost)
            return
        gpu_hours = (get("judged_gpu_seconds", 0) - get("used_gpu_seconds", 0)) / 3600
        core_hours = (get("judged_core_seconds", 0) - get("used_core_seconds", 0)) / 3600
        gib_hours = (get("judged_byte_seconds", 0) - get("used_byte_seconds", 0)) / 3600 / _GIB
        self._add("idle-gpus", gpu_hours, product(gpu_hours, factors.per_gpu_hour))
        self._add("unused-cores", core_hours, product(core_hours, factors.per_core_hour))
        self._add("unused-memory", gib_hours, product(gib_hours, factors.per_gib_hour))

    def _add(self, kind: SavingKind, hours: float, amount: float | None) -> None:
        self.hours[kind] = self.hours.get(kind, 0) + hours
        if amount is not None:
            self.amounts[kind] = self.amounts.get(kind, 0) + amount

    @classmethod
    def of(cls, parts: Iterable[Savings]) -> Savings:
        """Several accounts' savings as one."""
        merged = cls()
        for part in parts:
            for kind, hours in part.hours.items():
                merged._add(kind, hours, part.amounts.get(kind))
            for kind, case in part.cases.items():
                merged.cases[kind] = max(case, merged.cases.get(kind, case))
        return merged

    def largest(self, is_by_billing: bool) -> list[Saving]:
        """The three largest that would lower the bill.

        Billing is not for any one resource, so with it the kinds without a price count too.
        """
        savings = [
            Saving(
                kind=kind,
                hours=round(hours, 6),
                amount=round(self.amounts[kind], 2) if kind in self.amounts else None,
                job=self.cases[kind][1] if kind in self.cases else None,
            )
            for kind, hours in self.hours.items()
            if hours > 0
            and (self.amounts.get(kind, 0) >= 0.005 or (is_by_billing and kind not in self.amounts))
        ]
        by_worth = sorted(savings, key=lambda one: -one["hours"] * _WORTH[one["kind"]])
        if all(one["amount"] for one in savings):
            by_worth.sort(key=lambda one: -(one["amount"] or 0))
        return by_worth[:_MOST_SHOWN]


def note_largest_cases(
    ledger: Ledger,
    selection: Selection,
    free_states: Sequence[str],
    by_account: Mapping[str, Savings],
) -> None:
    """Give each account's savings the run that is the largest paid case of each kind."""
    where, parameters = selection.where()
    where += " AND list_contains($free::VARCHAR[], state) IS NOT TRUE"
    parameters["free"] = list(free_states)
    sizes = {
        kind: sql if kind == "failed-jobs" else f"if(failed, NULL, {sql})"
        for kind, sql in _SIZE.items()
    }
    columns = ", ".join(f"max({sql}), arg_max(id, {sql})" for sql in sizes.values())
    query = f"SELECT coalesce(account, 'unknown'), {columns} FROM runs WHERE {where} GROUP BY 1"
    for account, *found in ledger.db.execute(query, parameters).fetchall():
        for kind, size, job in zip(sizes, found[::2], found[1::2], strict=True):
            if size:
                by_account[account].cases[kind] = size, job
