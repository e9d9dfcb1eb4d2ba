"""Training a network for as long as one fold gains, and then again on other folds."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.estimation.adam import Loss
from torquefit.estimation.training import Trained, cast, take, train

RATE, DECAY, PATIENCE = 2e-2, 0.3, 12
_SOFTEST = 1e-4
"""An RMS is rounded off below this, where its slope would be infinite."""
_SIZES = (4**6, 4**7, 4**8)
"""Padding short logs to one of these numbers of samples lets their fits share a compilation."""


@dataclass(frozen=True)
class TrainingSet:
    """A loss and its samples, with the `fold` of each.

    Attributes:
        unseen: Stands in for `data` in the fold that stops the training, if the model builds on
            a fit that has seen that fold.
        rate: The largest learning rate.
    """

    loss: Loss
    data: Any
    fold: np.ndarray
    batch: int = 128
    unseen: Any = None
    rate: float = RATE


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


def descend(
    samples: TrainingSet,
    parameters: Any,
    shared: Any,
    tuning_fold: int,
    check_fold: int | None = None,
    **options: Any,
) -> Descent:
    """Train until the tuning fold gains no more, then for as long without the check fold, and all.

    `options` go to `train`.
    """
    options |= {"rate": samples.rate, "decay": DECAY, "patience": PATIENCE, "batch": samples.batch}
    count = len(samples.fold)
    padded = np.arange(next((size for size in _SIZES if size >= count), count)) % count

    def run(data: Any, without: int | None, stage: str, **more: Any) -> Trained:
        more |= {"shared": shared, "rows": np.flatnonzero(samples.fold != without), "stage": stage}
        return train(samples.loss, parameters, take(data, padded), **options, **more)

    tuning = samples.fold == tuning_fold
    data = samples.data
    if samples.unseen is not None:
        data = jax.tree.map(
            lambda own, unseen: np.where(tuning, unseen.T, own.T).T, data, samples.unseen
        )
    steps = run(
        data, tuning_fold, "Finding how long to train", held_out=np.flatnonzero(tuning)
    ).steps
    checked = None
    if check_fold is not None:
        checked = run(samples.data, check_fold, "Training without one fold", stop=steps).parameters
    final = run(samples.data, None, "Training on all rows", stop=steps).parameters
    return Descent(cast(checked, float), cast(final, float), steps)


def mean_rms(errors: Array) -> Array:
    """The mean over the last axis of the RMS over the others, kept smooth at zero."""
    squares = jnp.square(errors).reshape(-1, errors.shape[-1])
    return jnp.sqrt(squares.mean(axis=0) + _SOFTEST**2).mean()
