"""The schedule by which every network here is trained."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.estimation.training import Loss, cast, take, train

RATE, DECAY, PATIENCE = 2e-2, 0.3, 12
_SOFTEST = 1e-4
_SIZES = (4**6, 4**7, 4**8)


@dataclass(frozen=True)
class Objective:
    """A loss and its samples, of which `held` marks those in the check fold.

    Attributes:
        fold_data: Stands in for `data` while the check fold is scored.
    """

    loss: Loss
    data: Any
    held: np.ndarray
    batch: int = 128
    fold_data: Any = None


@dataclass(frozen=True)
class Descent:
    """The parameters trained without the check fold, and those trained on all the samples."""

    checked: Any
    final: Any
    steps: int

    @property
    def note(self) -> str:
        """A sentence for the user."""
        if self.steps:
            return f"Trained for {self.steps} steps, as chosen on a training fold."
        return "Training gained nothing on a training fold, so the model is as it started."


def descend(objective: Objective, parameters: Any, shared: Any, **options: Any) -> Descent:
    """Train until the check fold gains no more, then again for as long on all the samples.

    `options` go to `train`.
    """
    options |= {"rate": RATE, "decay": DECAY, "patience": PATIENCE, "batch": objective.batch}

    # Padding short logs to one of a few sizes lets their fits share a compilation.
    count = len(objective.held)
    padded = np.arange(next((size for size in _SIZES if size >= count), count)) % count

    def run(data: Any, **more: Any) -> Any:
        data = take(data, padded)
        return train(objective.loss, parameters, data, shared=shared, **options, **more)

    first = run(
        objective.fold_data or objective.data,
        rows=np.flatnonzero(~objective.held),
        held_out=np.flatnonzero(objective.held),
        stage="Training without one fold",
    )
    second = run(
        objective.data, rows=np.arange(count), stop=first.steps, stage="Training on all rows"
    )
    return Descent(cast(first.parameters, float), cast(second.parameters, float), first.steps)


def mean_rms(errors: Array) -> Array:
    """The mean over the last axis of the RMS over the others, kept smooth at zero."""
    squares = jnp.square(errors).reshape(-1, errors.shape[-1])
    return jnp.sqrt(squares.mean(axis=0) + _SOFTEST**2).mean()
