"""The marks and sentences that stand beside a figure which is incomplete or estimated.

Those are energy and what follows from it, and a GPU's busy time where only accounting has it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from kempnerpulse.core import units
from kempnerpulse.ledger.pricing.energy_total import EnergyTotal, Hardware, summed
from kempnerpulse.reports.wording import listed

AT_LEAST = "≥"
AT_MOST = "≤"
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


def cost_mark(leaves_out: Collection[Hardware]) -> str:
    """The sign to put before a cost that leaves out the energy of this hardware, if it is any."""
    return AT_LEAST if leaves_out else ""


def cost_legend(is_marked: bool) -> list[str]:
    """The sentence on the mark of a cost, if one has it."""
    return (
        [f"Cost marked {AT_LEAST} lacks the price of energy that is left out."] if is_marked else []
    )


def unpriced_legend(is_marked: bool) -> list[str]:
    """The sentence on the mark of a cost that has unpriced hours, if one has it."""
    return [f"Cost marked {AT_LEAST} leaves out hours that no rate prices."] if is_marked else []


def gpu_mark(from_accounting: bool) -> str:
    """The sign to put before a GPU's busy time."""
    return AT_MOST if from_accounting else ""


def gpu_legend(is_marked: bool) -> list[str]:
    """The sentence on the mark of a GPU's busy time, if one has it."""
    sentence = f"GPU use marked {AT_MOST} is from accounting, which keeps only each task's peak."
    return [sentence] if is_marked else []


def _leaves_out(energy: EnergyTotal) -> str:
    return f"leaves out some {listed([_NAMES[name] for name in energy.leaves_out])}"
