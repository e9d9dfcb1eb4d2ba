"""Training a network in one of the hybrid structures: once without each fold, then on all."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.estimation.training import cast, in_batches, take, train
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


class _Sample(NamedTuple):
    """One row. Joint training has `memory` to make the `features` anew; otherwise it is None."""

    motion: Motion
    memory: Any
    terms: PhysicalTorques
    features: Features
    tau: Any
    weight: Any


class _Fixed(NamedTuple):
    """What training does not change. `unit` is each joint's typical physical error."""

    correction: NetworkCorrection
    physical: PhysicalModel
    adjustable: Adjustable | None
    unit: Any


def train_correction(
    rows: Rows,
    structure: str,
    layers: tuple[tuple[int, ...], tuple[int, ...]],
    steps: int,
    jointly: bool,
) -> TrainedCorrection:
    """The structure's network, with what it proposes for rows that it did not train on.

    One fold, never the one on which families are compared, finds by early stopping how long to
    train. The others are then untouched by any choice. `layers` are a joint's and the shared ones.
    """
    problem = rows.problem
    fixed, samples = _prepare(rows, structure, layers, jointly)
    start = (fixed.correction.network, fixed.adjustable and fixed.adjustable.no_change())
    start, single, data = cast((start, fixed, samples), np.float32)
    single, data = jax.tree.map(jnp.asarray, (single, data))

    folds = sorted(rows.folds, key=lambda fold: fold == problem.check_fold)
    proposal, shift = np.zeros(rows.tau.shape), np.zeros(rows.tau.shape)
    for number, fold in enumerate([*folds, None]):
        trained = train(
            _loss,
            start,
            data,
            shared=single,
            rows=rows.outside(fold),
            held_out=rows.inside(folds[0]) if number == 0 else None,
            steps=steps if fold is not None else steps * len(folds) // max(len(folds) - 1, 1),
            batch=schedule.BATCH,
            seed=problem.seed + number,
            progress=schedule.progress_of(problem, number, len(folds) + 1),
            stage=f"Training the {structure} network",
            **schedule.OPTIMISER,
        )
        if number == 0:
            # A full, shorter schedule ends at a low learning rate, and so fits more closely.
            steps = int(np.clip(1.5 * trained.steps, steps / 5, steps))
        if fold is not None:
            held = rows.fold == fold
            total, difference = map(np.asarray, _predict_all(trained.parameters, single, data))
            proposal[held], shift[held] = difference[held], (total - samples.terms.total)[held]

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
        _Fixed(correction, physical, adjustable, np.maximum(error.std(axis=0), 1e-4 * scale)),
        _Sample(motion, memory, terms, features, rows.tau, settled_share(rows)),
    )


def _predictor(parameters: Any, fixed: _Fixed) -> Any:
    """From one sample to the physical torque, and what the network would add to it."""
    network, change = parameters
    correction = replace(fixed.correction, network=network)
    physical = fixed.adjustable.model(change) if fixed.adjustable else fixed.physical

    def predict(sample: _Sample) -> tuple[Array, Array]:
        motion, memory, terms, features, *_ = sample
        if fixed.adjustable:
            terms = PhysicalTorques.of(physical, terms.state, motion, 0.0)
            known = (correction.structure, correction.history, correction.torque_scale, physical)
            features = correction.scaling(correction_features(*known, memory, terms, motion))
        return terms.total, correction.difference(features, physical, terms, motion)

    return predict


def _loss(parameters: Any, fixed: _Fixed, batch: _Sample) -> Array:
    total, difference = jax.vmap(_predictor(parameters, fixed))(batch)
    own, both = (
        jnp.mean(batch.weight * schedule.robust((tau - batch.tau) / fixed.unit))
        for tau in (total, total + difference)
    )
    return both + ANCHOR * own


@eqx.filter_jit
def _predict_all(parameters: Any, fixed: _Fixed, samples: _Sample) -> tuple[Array, Array]:
    return in_batches(_predictor(parameters, fixed), samples)
