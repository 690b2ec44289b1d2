"""One line that annotates a trainer's run and logs its energy."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from .meter import energy

Trainer = TypeVar("Trainer")
# The trainers are other projects' objects, and the client depends on none of them.
Foreign = Any


def follow(trainer: Trainer, tokens: Callable[[Foreign], int] | None = None) -> Trainer:
    """Add kpulse's callback to a trainer of Lightning or Hugging Face, and return the trainer.

    With Lightning, `tokens` may give the number of tokens in a batch.
    """
    packages = {kind.__module__.partition(".")[0] for kind in type(trainer).__mro__}
    if "transformers" in packages:
        if tokens:
            raise TypeError("This trainer counts tokens itself: set include_num_input_tokens_seen.")
        import_module(".hugging_face", __package__).add_to(trainer)
    elif found := packages & {"lightning", "pytorch_lightning"}:
        import_module(".lightning", __package__).add_to(trainer, found.pop(), tokens)
    else:
        raise TypeError(f"{type(trainer).__name__} is no Trainer of Lightning or Hugging Face.")
    return trainer


def energy_metrics() -> dict[str, float]:
    """The energy so far, as a logger takes it. A figure's name says if it is short or made up."""
    so_far = energy()
    if not so_far or so_far["energy_kwh"] is None:
        return {}
    prefix = "kpulse/simulated_" if so_far["simulated"] else "kpulse/"
    suffix = "_at_least" if so_far["leaves_out"] else ""
    figures = {
        f"{prefix}energy_kwh{suffix}": so_far["energy_kwh"],
        f"{prefix}co2_kg{suffix}": so_far["co2_kg"],
        "kpulse/measured_energy_fraction": so_far["measured_energy_fraction"],
        "kpulse/energy_seconds": so_far["seconds"],
    }
    return {name: value for name, value in figures.items() if value is not None}
