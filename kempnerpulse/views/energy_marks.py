"""The marks and sentences that stand beside energy which is incomplete or partly filled in."""

from __future__ import annotations

from collections.abc import Iterable

from kempnerpulse.core import units
from kempnerpulse.ledger.pricing.energy_total import EnergyTotal, Hardware, summed
from kempnerpulse.reports.wording import listed

AT_LEAST = "≥"
ABOUT = "~"

_NAMES: dict[Hardware, str] = {"gpu": "GPUs", "cpu": "CPUs", "memory": "memory"}


def mark(energy: EnergyTotal) -> str:
    """The sign to put before this energy or its CO₂. It is empty if they need none."""
    if energy.joules is None:
        return ""
    if energy.leaves_out:
        return AT_LEAST
    return ABOUT if energy.unsampled_joules else ""


def marked(energy: EnergyTotal) -> str:
    """The energy in words, after its mark."""
    return mark(energy) + units.energy(energy.joules)


def remark(energy: EnergyTotal) -> str | None:
    """What its mark means for this energy, as a phrase to put beside it."""
    if energy.joules is None:
        return None
    phrases = []
    if energy.leaves_out:
        phrases.append(_leaves_out(energy))
    if energy.unsampled_joules:
        share = units.percent(energy.unsampled_joules / energy.joules)
        phrases.append(f"{share} is modelled for time without samples")
    return "; ".join(phrases) or None


def legend(energies: Iterable[EnergyTotal]) -> list[str]:
    """A sentence for each mark that these energies have, to put below their table."""
    energies = list(energies)
    sentences = []
    if incomplete := [energy for energy in energies if mark(energy) == AT_LEAST]:
        sentences.append(f"Energy marked {AT_LEAST} {_leaves_out(summed(incomplete))}.")
    if any(mark(energy) == ABOUT for energy in energies):
        sentences.append(f"Energy marked {ABOUT} is in part modelled, for time without samples.")
    return sentences


def _leaves_out(energy: EnergyTotal) -> str:
    return f"leaves out some {listed([_NAMES[name] for name in energy.leaves_out])}"
