"""Training a network in one of the hybrid structures: once without each fold, then on all."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.estimation.training import Trained, cast, in_batches, take, train
from torquefit.identify.adjustable import Adjustable
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.guard import TrainedCorrection, settled_share
from torquefit.identify.rows import Rows
from torquefit.logs.motion import Motion
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.hybrid.structures import (
    STRUCTURES,
    NetworkCorrection,
    PhysicalTorques,
    correction_features,
    drive_rates,
    replaced_torque,
)
from torquefit.models.physical import PhysicalModel

ANCHOR = 0.25
"""In joint training, the weight of the physical part's own error. It is what a fade leaves."""
PACE = 0.02
"""The relative change per unit of a parameter: physics moves far more slowly than a network."""
BLURS = (0.0, 0.5)
"""Noise on the inputs across the joints, in their deviations. It keeps a network from telling the
training motions apart by their poses, but also hides a fine pattern that is real."""


class _Sample(NamedTuple):
    """One row. Joint training has `memory` to make the `features` anew; otherwise it is None."""

    motion: Motion
    memory: Any
    terms: PhysicalTorques
    features: Features
    tau: Any
    weight: Any


class _Fixed(NamedTuple):
    """What training does not change. `unit` is each joint's typical physical error, and `blur`
    is one of `BLURS`."""

    correction: NetworkCorrection
    physical: PhysicalModel
    adjustable: Adjustable | None
    unit: Any
    blur: Any


class _Trial(NamedTuple):
    """A network, its physical and learned torque at all rows, and its error in its own fold."""

    trained: Trained
    blur: float
    total: np.ndarray
    difference: np.ndarray
    cost: float


def train_correction(
    rows: Rows,
    structure: str,
    layers: tuple[tuple[int, ...], tuple[int, ...]],
    steps: int,
    jointly: bool,
) -> TrainedCorrection:
    """The structure's network, with what it proposes for rows that it did not train on.

    One fold, never the one on which families are compared, chooses the blur and how long to
    train. The others are then untouched by any choice. `layers` are a joint's and the shared ones.
    """
    problem = rows.problem
    fixed, samples = _prepare(rows, structure, layers, jointly)
    start = (fixed.correction.network, fixed.adjustable and fixed.adjustable.no_change())
    start, single, data = cast((start, fixed, samples), np.float32)
    single, data = jax.tree.map(jnp.asarray, (single, data))

    folds = sorted(rows.folds, key=lambda fold: fold == problem.check_fold)
    proposal, shift = np.zeros(rows.tau.shape), np.zeros(rows.tau.shape)
    reads = STRUCTURES[structure]
    blurs = BLURS if reads.across and reads.motion else BLURS[:1]
    count = len(blurs) + len(folds)

    def trained_without(fold: int | None, number: int, steps: int, blur: float) -> _Trial:
        trained = train(
            _loss,
            start,
            data,
            shared=single._replace(blur=jnp.float32(blur)),
            rows=rows.outside(fold),
            held_out=rows.inside(folds[0]) if fold == folds[0] else None,
            steps=steps,
            batch=schedule.BATCH,
            seed=problem.seed + number,
            progress=schedule.progress_of(problem, number, count),
            stage=f"Training the {structure} network",
            **schedule.OPTIMISER,
        )
        total, difference = map(np.asarray, _predict_all(trained.parameters, single, data))
        error = (samples.weight * (total + difference - rows.tau))[rows.fold == fold]
        cost = np.mean(np.sqrt(np.sum(error**2, axis=0)) / problem.scale)
        return _Trial(trained, blur, total, difference, float(cost))

    tried = (trained_without(folds[0], number, steps, blur) for number, blur in enumerate(blurs))
    first = min(tried, key=lambda each: each.cost)
    # A full, shorter schedule ends at a low learning rate, and so fits more closely.
    steps = int(np.clip(1.5 * first.trained.steps, steps / 5, steps))
    for number, fold in enumerate(folds, len(blurs) - 1):
        trial = first if fold == folds[0] else trained_without(fold, number, steps, first.blur)
        held = rows.fold == fold
        proposal[held] = trial.difference[held]
        shift[held] = (trial.total - samples.terms.total)[held]
    steps = steps * len(folds) // max(len(folds) - 1, 1)
    trained = trained_without(None, count - 1, steps, first.blur).trained
    network, change = cast(trained.parameters, float)
    return TrainedCorrection(
        physical=cast(fixed.adjustable.model(change), float)
        if fixed.adjustable
        else fixed.physical,
        correction=replace(fixed.correction, network=network),
        proposal=proposal,
        shift=shift,
        load=samples.terms.load,
    )


def _prepare(
    rows: Rows, structure: str, layers: tuple[tuple[int, ...], tuple[int, ...]], jointly: bool
) -> tuple[_Fixed, _Sample]:
    """The untrained correction, and everything about each row that needs the rows before it."""
    physical, scale = rows.physical()[0], rows.problem.scale
    motion = rows.motion.only(physical.inputs)
    history = History.of(*drive_rates(physical, motion))

    def advance(state: Any, now: Motion, dt: Any) -> tuple[Any, Any]:
        terms = PhysicalTorques.of(physical, state[0], now, dt)
        memory = history.advance(state[1], *drive_rates(physical, now), dt)
        raw = correction_features(structure, history, scale, physical, memory, terms, now)
        return (terms.state, memory), (memory if jointly else None, terms, raw)

    start = (physical.initial_state(), history.initial_state())
    memory, terms, raw = rows.scan(advance, start, np.float32)
    error = rows.tau - terms.total
    target = physical.drive_load(error + replaced_torque(structure, terms))
    gives, rng = STRUCTURES[structure].gives, np.random.default_rng(rows.problem.seed)
    correction = NetworkCorrection(
        structure=structure,
        history=history,
        torque_scale=scale,
        scaling=Scaling.of(raw),
        network=JointNetwork.random(rng, take(raw, 0), 3 if gives == "motion" else 1, *layers),
        mean=np.zeros(len(scale)) if gives == "error" else target.mean(axis=0),
        spread=target.std(axis=0),
    )
    features = cast(correction.scaling, np.float32)(raw)
    adjustable = Adjustable.of(physical, rows.problem, PACE) if jointly else None
    return (
        _Fixed(correction, physical, adjustable, np.maximum(error.std(axis=0), 1e-4 * scale), 0.0),
        _Sample(motion, memory, terms, features, rows.tau, settled_share(rows)),
    )


def _predictor(parameters: Any, fixed: _Fixed) -> Any:
    """From one sample to the physical torque, and what the network would add to it."""
    network, change = parameters
    correction = replace(fixed.correction, network=network)
    physical = fixed.adjustable.model(change) if fixed.adjustable else fixed.physical

    def predict(sample: _Sample, noise: Any = 0.0) -> tuple[Array, Array]:
        motion, memory, terms, features, *_ = sample
        if fixed.adjustable:
            terms = PhysicalTorques.of(physical, terms.state, motion, 0.0)
            known = (correction.structure, correction.history, correction.torque_scale, physical)
            features = correction.scaling(correction_features(*known, memory, terms, motion))
        features = features._replace(shared=features.shared + noise)
        return terms.total, correction.difference(features, physical, terms, motion)

    return predict


def _loss(parameters: Any, fixed: _Fixed, batch: _Sample) -> Array:
    # Each batch has other torques, and so draws other noise.
    key = jax.random.key(jax.lax.bitcast_convert_type(batch.tau.sum(), jnp.int32))
    noise = jax.random.normal(key, batch.features.shared.shape, jnp.float32)
    total, difference = jax.vmap(_predictor(parameters, fixed))(batch, fixed.blur * noise)
    own, both = (
        jnp.mean(batch.weight * schedule.robust((tau - batch.tau) / fixed.unit))
        for tau in (total, total + difference)
    )
    return both + ANCHOR * own


@eqx.filter_jit
def _predict_all(parameters: Any, fixed: _Fixed, samples: _Sample) -> tuple[Array, Array]:
    return in_batches(_predictor(parameters, fixed), samples)
