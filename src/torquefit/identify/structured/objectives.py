"""What a composed model is trained on: torques, or trajectories alone."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.errors import InputError
from torquefit.identify.structured.analytical import Analytical
from torquefit.identify.structured.descent import Objective, mean_rms
from torquefit.identify.structured.rows import Rows, evenly
from torquefit.logs.motion import Motion
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.rollout import roll_out

MOST_STEPS = 12
"""Integration steps in a window. A fast log's rows are taken several to a step."""
MOST_WINDOWS = 20_000
_LEARNED_FIELDS = {"network", "own", "bias", "change"}


class Frozen(NamedTuple):
    """All of a model that training leaves alone."""

    model: ComposedModel
    analytical: Analytical | None


def split(
    model: ComposedModel, analytical: Analytical | None, kinematics: bool
) -> tuple[Any, Frozen]:
    """The trained parameters and the rest."""
    model = replace(model, rigid=None)
    learned = jax.tree.map_with_path(
        lambda path, _: any(getattr(key, "name", "") in _LEARNED_FIELDS for key in path), model
    )
    trained, rest = eqx.partition(model, learned)
    return (trained, analytical and analytical.no_change(kinematics)), Frozen(rest, analytical)


def join(parameters: Any, frozen: Frozen) -> ComposedModel:
    """The inverse of `split`."""
    model = eqx.combine(parameters[0], frozen.model)
    return replace(model, rigid=frozen.analytical and frozen.analytical.model(parameters[1]))


def on_torque(rows: Rows, states: np.ndarray, optimism: np.ndarray) -> Objective:
    """The mean NRMSE of the torque, given the model's state at each row.

    `optimism`, (rows, n), is added to the prediction where the check fold is scored.
    """
    motion = rows.motion.only(("q", "qd", "qdd", "temperature"))
    fold_data = (states, motion, rows.tau - rows.held[:, None] * optimism)
    return Objective(_torque_loss, (states, motion, rows.tau), rows.held, fold_data=fold_data)


def on_trajectories(rows: Rows, states: np.ndarray, horizon: float) -> Objective:
    """The error in q and q̇ along simulated windows of about `horizon` seconds."""
    runs = rows.problem.runs
    time = rows.problem.stack([run.time for run in runs])
    length = max(2, round(horizon / np.median(np.concatenate([run.dt[1:] for run in runs]))))
    stride = -(-length // MOST_STEPS)
    length = length // stride * stride
    # A window stays within one log, one usable stretch and one side of the check fold.
    opens = rows.problem.stack([~np.append(False, run.use[:-1]) for run in runs])
    stretch = np.cumsum(opens | (np.diff(rows.held, prepend=False) != 0))
    first = np.flatnonzero(stretch[length:] == stretch[:-length])
    if len(np.unique(rows.held[first])) < 2:
        raise InputError(f"The logs are too short for windows of {horizon} s. Lower the horizon.")
    first = evenly(first, MOST_WINDOWS)
    index = first[:, None] + np.arange(0, length + 1, stride)
    slices = np.diff(time)[:, None] * (rows.tau[1:] + rows.tau[:-1]) / 2
    impulse = np.cumsum(np.vstack([np.zeros(rows.tau.shape[1]), slices]), axis=0)
    dt = np.diff(time[index])
    tau = np.diff(impulse[index], axis=1) / dt[..., None]
    path = np.stack([rows.motion.q, rows.motion.qd], axis=1)[index[:, 1:]]
    start = rows.motion.only(("q", "qd", "temperature")).rows(first)
    return Objective(_path_loss, (states[first], start, tau, dt, path), rows.held[first], 24)


def held_torque(model: ComposedModel, state: Any, motion: Motion) -> Array:
    """The torque at a state that has already been advanced."""
    return model.step(state, motion, 0.0)[1]


def _torque_loss(parameters: Any, frozen: Frozen, batch: Any) -> Array:
    model, (states, motion, tau) = join(parameters, frozen), batch
    predicted = jax.vmap(held_torque, (None, 0, 0))(model, states, motion)
    return mean_rms((predicted - tau) / model.scales.torque)


def _path_loss(parameters: Any, frozen: Frozen, batch: Any) -> Array:
    model, (*window, dt, path) = join(parameters, frozen), batch
    simulated = jax.vmap(roll_out, (None, 0, 0, 0, 0))(model, *window, dt)
    # Errors are in units of what a typical acceleration does over the window.
    span = dt.sum(axis=1).mean()
    units = jnp.stack([span**2 / 2, span])[:, None] * model.scales.acceleration
    return mean_rms((simulated - path) / units)
