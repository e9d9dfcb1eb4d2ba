"""Training a network in one of the hybrid structures: once without each fold, then on all."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.adjustment import adjusted, no_change
from torquefit.identify.hybrid.guard import Candidate
from torquefit.identify.hybrid.rows import Rows, take
from torquefit.identify.problem import Problem
from torquefit.identify.training import cast, train
from torquefit.logs.motion import Motion
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.network import Features, JointNetwork, Scaling
from torquefit.models.hybrid.structures import (
    STRUCTURES,
    NetworkCorrection,
    Terms,
    correction_features,
    drive_rates,
    replaced_torque,
)
from torquefit.models.physical import PhysicalModel
from torquefit.numerics import native

ANCHOR = 0.25
"""In joint training, the weight of the physical part's own error. It is what a fade leaves."""


class _Sample(NamedTuple):
    motion: Motion
    memory: Any
    terms: Terms
    features: Features
    tau: Any
    weight: Any


class _Fixed(NamedTuple):
    """What training does not change. `unit` is each joint's typical physical error."""

    correction: NetworkCorrection
    physical: PhysicalModel
    unit: Any


def train_correction(
    problem: Problem,
    rows: Rows,
    structure: str,
    widths: tuple[int, int],
    steps: int,
    jointly: bool,
) -> Candidate:
    """The structure's network, with what it proposes for rows that it did not train on.

    One fold, never the one on which families are compared, finds by early stopping how long to
    train. The others are then untouched by any choice.
    """
    physical = problem.physical.model.physical
    assert physical is not None
    fixed, samples = _prepare(problem, rows, physical, structure, widths)
    start = (fixed.correction.network, no_change(physical) if jointly else None)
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
            progress=lambda stage, done, n=number: problem.progress(
                stage, (n + done) / (len(folds) + 1)
            ),
            stage=f"Training the {structure} network",
            **schedule.OPTIMISER,
        )
        if number == 0:
            # A full, shorter schedule ends at a low learning rate, and so fits more closely.
            steps = int(np.clip(1.5 * trained.steps, steps / 5, steps))
        if fold is not None:
            held = rows.fold == fold
            total, difference = map(np.asarray, _predict_all(trained.parameters, single, data))
            proposal[held], shift[held] = difference[held], (total - data.terms.total)[held]

    network, change = cast(trained.parameters, float)
    return Candidate(
        physical=physical if change is None else cast(adjusted(physical, change), float),
        correction=replace(fixed.correction, network=network),
        proposal=proposal,
        shift=shift,
        load=samples.terms.load,
    )


def _prepare(
    problem: Problem, rows: Rows, physical: PhysicalModel, structure: str, widths: tuple[int, int]
) -> tuple[_Fixed, _Sample]:
    """The untrained correction, and everything about each row that needs the rows before it."""
    motion, scale = rows.motion.only(physical.inputs), problem.scale
    history = History.of(*drive_rates(physical, motion.rows(rows.use)))

    def advance(_: None, state: Any, row: tuple[Motion, Any]) -> tuple[Any, Any]:
        now, dt = row
        terms = Terms.of(physical, state[0], now, dt)
        memory = history.advance(state[1], *drive_rates(physical, now), dt)
        raw = correction_features(structure, history, scale, physical, memory, terms, now)
        return (terms.state, memory), (memory, terms, raw)

    start = (physical.initial_state(), history.initial_state())
    memory, terms, raw = rows.scan(native.scan_rows(advance), None, start, (motion, rows.dt))
    error = rows.tau - terms.total
    target = physical.drive_load(error + replaced_torque(structure, terms))[rows.use]
    gives, rng = STRUCTURES[structure].gives, np.random.default_rng(problem.seed)
    outputs = 3 if gives == "motion" else 1
    correction = NetworkCorrection(
        structure=structure,
        history=history,
        torque_scale=scale,
        scaling=Scaling.of(take(raw, rows.use)),
        network=JointNetwork.random(rng, take(raw, 0), outputs, widths[0], widths[1:]),
        mean=np.zeros(len(scale)) if gives == "error" else target.mean(axis=0),
        spread=target.std(axis=0),
    )
    unit = np.maximum(error[rows.use].std(axis=0), 1e-4 * scale)
    samples = _Sample(motion, memory, terms, correction.scaling(raw), rows.tau, rows.settled)
    return _Fixed(correction, physical, unit), samples


def _predict(parameters: Any, fixed: _Fixed, sample: _Sample) -> tuple[Array, Array]:
    """The physical torque at one sample, and what the network would add to it."""
    network, change = parameters
    correction, physical = replace(fixed.correction, network=network), fixed.physical
    motion, memory, terms, features, *_ = sample
    if change is not None:
        physical = adjusted(physical, change)
        terms = Terms.of(physical, terms.state, motion, 0.0)
        known = (correction.structure, correction.history, correction.torque_scale)
        features = correction.scaling(correction_features(*known, physical, memory, terms, motion))
    return terms.total, correction.difference(features, physical, terms, motion)


def _loss(parameters: Any, fixed: _Fixed, batch: _Sample) -> Array:
    total, difference = jax.vmap(lambda sample: _predict(parameters, fixed, sample))(batch)
    own, both = (
        jnp.mean(batch.weight * schedule.robust((tau - batch.tau) / fixed.unit))
        for tau in (total, total + difference)
    )
    return both + ANCHOR * own


@eqx.filter_jit
def _predict_all(parameters: Any, fixed: _Fixed, samples: _Sample) -> tuple[Array, Array]:
    return jax.vmap(lambda sample: _predict(parameters, fixed, sample))(samples)
