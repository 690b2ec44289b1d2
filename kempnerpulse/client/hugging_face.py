"""The callback for Hugging Face's Trainer."""

from __future__ import annotations

from transformers import TrainerCallback

from .channel import annotate
from .trainers import Foreign, energy_metrics


def _tokens_seen(state: Foreign) -> int:
    """Before transformers 4.36, the trainer counts none."""
    return int(getattr(state, "num_input_tokens_seen", 0))


class KpulseCallback(TrainerCallback):  # type: ignore[misc]
    """Names the phases, and passes on the trainer's own counts of steps and tokens."""

    def __init__(self) -> None:
        self._outer = ""
        self._tokens_seen = 0

    def on_train_begin(self, args: Foreign, state: Foreign, *_: Foreign, **__: Foreign) -> None:
        self._outer = "train"
        self._tokens_seen = _tokens_seen(state)  # A checkpoint has earlier runs'.
        annotate(phase="train")

    def on_step_end(self, args: Foreign, state: Foreign, *_: Foreign, **__: Foreign) -> None:
        before, self._tokens_seen = self._tokens_seen, _tokens_seen(state)
        # The trainer's count is of all ranks, so only one of them gives it.
        tokens = self._tokens_seen - before if state.is_world_process_zero else None
        annotate(step=state.global_step, tokens=tokens)

    def on_train_end(self, *_: Foreign, **__: Foreign) -> None:
        self._outer = ""
        annotate(phase="")

    def on_prediction_step(self, *_: Foreign, **__: Foreign) -> None:
        annotate(phase="eval")  # No hook comes before an evaluation's first batch.

    def on_evaluate(self, *_: Foreign, **given: Foreign) -> None:
        annotate(phase=self._outer)
        # What was logged is also the result, whose sum a search of hyperparameters optimises.
        metrics = given.get("metrics") or {}
        for name in [name for name in metrics if name.startswith("kpulse/")]:
            del metrics[name]

    on_predict = on_evaluate

    def on_log(self, args: Foreign, state: Foreign, *_: Foreign, **given: Foreign) -> None:
        if state.is_world_process_zero and (metrics := energy_metrics()):
            given["logs"].update(metrics)
            if state.log_history:
                state.log_history[-1].update(metrics)


def add_to(trainer: Foreign) -> None:
    """Give a trainer the callback, ahead of its loggers, which then see what it adds to a log."""
    callbacks = trainer.callback_handler.callbacks
    if not any(isinstance(one, KpulseCallback) for one in callbacks):
        callbacks.insert(0, KpulseCallback())
