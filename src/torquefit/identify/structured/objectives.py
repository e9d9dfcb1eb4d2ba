"""What a composed model is trained on: torques, or trajectories alone."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.errors import InputError
from torquefit.estimation.descent import TrainingSet, mean_rms
from torquefit.estimation.folds import evenly
from torquefit.identify.adjustable import Adjustable
from torquefit.identify.rows import Rows
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.models.structured.composed import ComposedModel
from torquefit.simulation.plant import Inputs, Plant, PlantState

MOST_STEPS = 12
"""Integration steps in a window. A fast log's rows are taken several to a step."""
MOST_WINDOWS = 20_000
_LEARNED_FIELDS = {"network", "own", "bias", "change"}


class Frozen(NamedTuple):
    """All of a model that training leaves alone."""

    model: ComposedModel
    adjustable: Adjustable | None


def split(
    model: ComposedModel, adjustable: Adjustable | None, kinematics: bool
) -> tuple[Any, Frozen]:
    """The trained parameters and the rest."""
    model = replace(model, rigid=None)
    learned = jax.tree.map_with_path(
        lambda path, _: any(getattr(key, "name", "") in _LEARNED_FIELDS for key in path), model
    )
    trained, rest = eqx.partition(model, learned)
    return (trained, adjustable and adjustable.no_change(kinematics)), Frozen(rest, adjustable)


def join(parameters: Any, frozen: Frozen) -> ComposedModel:
    """The inverse of `split`."""
    model = eqx.combine(parameters[0], frozen.model)
    return replace(model, rigid=frozen.adjustable and frozen.adjustable.model(parameters[1]))


def on_torque(rows: Rows, states: np.ndarray, optimism: np.ndarray) -> TrainingSet:
    """The mean NRMSE of the torque, given the model's state at each row.

    `optimism`, (rows, n), is added to the prediction in the fold that stops the training.
    """
    motion = rows.motion.only(("q", "qd", "qdd", "temperature"))
    unseen = (states, motion, rows.tau - optimism)
    return TrainingSet(_torque_loss, (states, motion, rows.tau), rows.fold, unseen=unseen)


def on_trajectories(rows: Rows, states: np.ndarray, horizon: float) -> TrainingSet:
    """The error in q and q̇ along simulated windows of about `horizon` seconds."""
    length = max(2, round(horizon / np.median(rows.dt[rows.dt > 0])))
    stride = -(-length // MOST_STEPS)
    length = length // stride * stride
    first = np.flatnonzero(rows.stretch[length:] == rows.stretch[:-length])
    if not np.isin([rows.problem.tuning_fold, rows.problem.check_fold], rows.fold[first]).all():
        raise InputError(f"The logs are too short for windows of {horizon} s. Lower the horizon.")
    first = evenly(first, MOST_WINDOWS)
    index = first[:, None] + np.arange(0, length + 1, stride)
    slices = rows.dt[1:, None] * (rows.tau[1:] + rows.tau[:-1]) / 2
    impulse = np.cumsum(np.vstack([np.zeros(rows.tau.shape[1]), slices]), axis=0)
    dt = np.diff(np.cumsum(rows.dt)[index])
    tau = np.diff(impulse[index], axis=1) / dt[..., None]
    path = np.stack([rows.motion.q, rows.motion.qd], axis=1)[index[:, 1:]]
    start = rows.motion.only(("q", "qd", "temperature")).rows(first)
    return TrainingSet(_path_loss, (states[first], start, tau, dt, path), rows.fold[first], 24)


def held_torque(model: ComposedModel, state: Any, motion: Motion) -> Array:
    """The torque at a state that has already been advanced."""
    return model.step(state, motion, 0.0)[1]


def roll_out(model: ComposedModel, memory: Any, start: Motion, tau: Array, dt: Array) -> Array:
    """q and q̇, (steps, 2, n), after each step of `dt`, (steps,), under `tau`, (steps, n)."""
    warmth = REFERENCE_TEMPERATURE if start.temperature is None else start.temperature
    # The plant is given the delivered force, which spares it inverting the actuation.
    dynamics = FlexibleJointModel(replace(model, actuation=None), None, warmth, whole=True)
    plant = Plant(dynamics, "linearly-implicit")

    def advance(state: PlantState, row: tuple[Array, Array]) -> tuple[PlantState, Array]:
        (torque, h), (q, qd, qdd) = row, state[:3]
        force = model.delivered(q + h / 2 * qd, qd + h / 2 * qdd, torque)
        state = plant.step(state, Inputs(force), h)
        return state, jnp.stack(state[:2])

    first = plant.start(start.q, start.qd)._replace(link_memory=memory)
    return jax.lax.scan(advance, first, (tau, dt))[1]


def _torque_loss(parameters: Any, frozen: Frozen, batch: Any) -> Array:
    model, (states, motion, tau) = join(parameters, frozen), batch
    predicted = jax.vmap(held_torque, (None, 0, 0))(model, states, motion)
    return mean_rms((predicted - tau) / model.scales.torque)


def _path_loss(parameters: Any, frozen: Frozen, batch: Any) -> Array:
    model, (states, start, tau, dt, path) = join(parameters, frozen), batch
    simulated = jax.vmap(roll_out, (None, 0, 0, 0, 0))(model, states, start, tau, dt)
    # Errors are in units of what a typical acceleration does over the window.
    span = dt.sum(axis=1).mean()
    units = jnp.stack([span**2 / 2, span])[:, None] * model.scales.acceleration
    return mean_rms((simulated - path) / units)
