"""Roll-ups written out: one to a stream, or one for each account into a directory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import safe_name
from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.prices import factors_for
from kempnerpulse.ledger.queries import Selection
from kempnerpulse.ledger.rollup import Label, Totals, tree

from .export.plain import write_csv, write_json
from .terminal.accounts import describe_factors, show_statement
from .terminal.screen import Screen


def _omissions(total: Totals) -> Iterator[str]:
    if runs := int(total.sums.get("runs_without_hours", 0)):
        yield f"Hours and cost leave out {units.count(runs, 'run')} of unknown length or size."
    if seconds := total.sums.get("unpriced_unsized_core_seconds"):
        hours = units.figure(seconds / 3600)
        yield f"Figures for a node leave out {hours} core-hours; set energy.cores_per_node."
    if mixed := sorted({model for _, model in total.factors if model and "+" in model}):
        yield f"No GPU model's factors apply to jobs on several: {', '.join(mixed)}."


class Statement(NamedTuple):
    settings: Settings
    selection: Selection
    keys: Sequence[str]
    groups: Mapping[Label, Totals]
    parents: Mapping[str, str] | None = None  # To show accounts as a tree.

    def rows(self) -> list[dict[str, Any]]:
        if self.parents is not None:
            branches = tree(self.groups, self.parents)
            return [{"account": a, "parent": p, "depth": d} | t.row() for a, p, d, t in branches]
        return [
            dict(zip(self.keys, label, strict=True)) | t.row() for label, t in self.groups.items()
        ]

    def notes(self) -> list[str]:
        total, grid = Totals.of(self.groups.values()), grid_intensity(self.settings.carbon)
        since, until, *_ = self.selection
        notes = list(_omissions(total))
        notes += describe_factors(factors_for(self.settings, None, None), total.factors)
        level = "" if grid.times else f"{grid.fallback:g} g/kWh, "
        notes.append(f"CO₂: {level}{grid.source(since, until)}.")
        if self.settings.cost.currency:
            notes.append(f"Costs are in {self.settings.cost.currency}.")
        edges = [
            f"{word} {units.moment(t)}"
            for word, t in (("from", since), ("until", until))
            if math.isfinite(t)
        ]
        for name, values in self.selection.filters.items():
            notes += [f"Only {name.replace('_', ' ')} {', '.join(dict.fromkeys(values))}."] * bool(
                values
            )
        return [*notes, f"Period: {' '.join(edges) or 'all time'}."]

    def write(self, output_format: str, out: TextIO, say: Callable[[str], None]) -> None:
        """Text names its factors itself; for the other formats they go to `say`."""
        rows, total = self.rows(), Totals.of(self.groups.values()).row()
        if output_format == "text":
            if rows:
                show_statement(rows, total, self.keys, self.notes(), Screen(out))
            return
        if output_format == "json":
            write_json(rows, out)
        else:
            write_csv(list(rows[0]) if rows else [*self.keys, *total], rows, out)
        for note in self.notes() if rows else ():
            say(note)

    def write_each_account(self, output_format: str, directory: Path) -> list[Path]:
        """The first key must be the account."""
        accounts: dict[str, dict[Label, Totals]] = defaultdict(dict)
        for label, totals in self.groups.items():
            accounts[label[0]][label] = totals
        paths = []
        for account, groups in accounts.items():
            paths.append(directory / f"{safe_name(account)}.{output_format.replace('text', 'txt')}")
            with replacing(paths[-1]) as temporary, temporary.open("w", encoding="utf-8") as out:
                self._replace(groups=groups).write(output_format, out, lambda _: None)
        if output_format != "text" and paths:
            (directory / "factors.txt").write_text("\n".join([*self.notes(), ""]), encoding="utf-8")
        return paths
