"""The callback for Lightning, whose package has two names with a base class each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module

from .channel import annotate
from .trainers import Foreign, energy_metrics

_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}


def _tokens_in(batch: Foreign) -> int | None:
    """The size of `input_ids`, with its padding. A shape is known without waiting for the GPU."""
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
    return ids.numel() if ids is not None and hasattr(ids, "numel") else None


class _Hooks:
    """Names the phases, and counts the optimizer's steps and this rank's tokens."""

    def __init__(self, tokens: Callable[[Foreign], int] | None) -> None:
        self._tokens = tokens or _tokens_in
        self._outer = ""
        self._step = 0

    def on_train_start(self, trainer: Foreign, _: Foreign) -> None:
        self._outer = "train"
        self._step = trainer.global_step
        annotate(phase="train")

    def on_train_batch_end(
        self, trainer: Foreign, _: Foreign, outputs: Foreign, batch: Foreign, batch_idx: int
    ) -> None:
        has_stepped = trainer.global_step != self._step  # Not while gradients accumulate.
        self._step = trainer.global_step
        annotate(step=self._step if has_stepped else None, tokens=self._tokens(batch))
        every = trainer.log_every_n_steps
        if has_stepped and every and self._step % every == 0:
            self._log(trainer)

    def on_train_end(self, trainer: Foreign, _: Foreign) -> None:
        self._outer = ""
        annotate(phase="")
        self._log(trainer)

    def on_validation_start(self, *_: Foreign) -> None:
        annotate(phase="eval")

    def on_test_start(self, *_: Foreign) -> None:
        annotate(phase="test")

    def on_predict_start(self, *_: Foreign) -> None:
        annotate(phase="predict")

    def on_validation_end(self, *_: Foreign) -> None:
        annotate(phase=self._outer)

    on_test_end = on_predict_end = on_validation_end

    def _log(self, trainer: Foreign) -> None:
        if trainer.is_global_zero and (metrics := energy_metrics()):
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step=trainer.global_step)


def __getattr__(package: str) -> type:
    """The callback's class for a package. Pickle finds it here too, when Lightning spawns ranks."""
    if package not in _PACKAGES:
        raise AttributeError(package)
    base = import_module(_PACKAGES[package]).Callback
    globals()[package] = made = type(package, (_Hooks, base), {"__module__": __name__})
    return made


def add_to(trainer: Foreign, package: str, tokens: Callable[[Foreign], int] | None) -> None:
    """Give a trainer the callback, unless it has it."""
    if not any(isinstance(one, _Hooks) for one in trainer.callbacks):
        trainer.callbacks.insert(0, getattr(import_module(__name__), package)(tokens))
