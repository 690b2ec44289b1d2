"""An amount of energy together with what it rests on, so that no view shows it bare."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, get_args

from kempnerpulse.core.maths import ratio, total

Hardware = Literal["gpu", "cpu", "memory"]
HARDWARE: tuple[Hardware, ...] = get_args(Hardware)


class EnergyTotal(NamedTuple):
    """The energy of one run or of many, with PUE."""

    joules: float | None = None  # None: nothing of it is known.
    measured_joules: float = 0.0  # The part that came from a meter, whole or apportioned.
    unsampled_joules: float = 0.0  # The part that a meter missed, modelled at its mean power.
    leaves_out: tuple[Hardware, ...] = ()  # Some or all of the energy of these is not in it.

    @property
    def measured_fraction(self) -> float | None:
        """The share that came from a meter."""
        return ratio(self.measured_joules, self.joules)

    @property
    def leaves_out_cell(self) -> str | None:
        """What it leaves out, as `cell_of` writes it."""
        return cell_of(self.leaves_out)


def cell_of(left_out: Collection[Hardware]) -> str | None:
    """Kinds of hardware as one cell of a table, such as "gpu+cpu", or None if there are none."""
    return "+".join(name for name in HARDWARE if name in left_out) or None


def left_out_in(cell: str | None) -> tuple[Hardware, ...]:
    """The kinds of hardware that a `leaves_out_cell` names."""
    return tuple(name for name in HARDWARE if name in (cell or "").split("+"))


def summed(parts: Iterable[EnergyTotal]) -> EnergyTotal:
    """Several totals as one, which leaves out whatever any of them does."""
    parts = list(parts)
    left_out = {name for part in parts for name in part.leaves_out}
    return EnergyTotal(
        joules=total(part.joules for part in parts),
        measured_joules=sum(part.measured_joules for part in parts),
        unsampled_joules=sum(part.unsampled_joules for part in parts),
        leaves_out=tuple(name for name in HARDWARE if name in left_out),
    )
