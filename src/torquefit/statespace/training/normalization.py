"""State derivative normalisation (thesis sec. 5.1) and changes of coordinates of linear models."""

from dataclasses import replace

import numpy as np

from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.series import Series


def time_scales(model: StateSpace, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Thesis (5.14): τ = √(var x / var ẋ) for each state, from a simulation; in seconds."""
    core, gains = map(np.asarray, model.core())
    slopes = states @ core.T + inputs @ gains.T
    return (states.std(axis=0) + 1e-12) / (slopes.std(axis=0) + 1e-12)


def spectral_time_scales(model: StateSpace, series: Series) -> np.ndarray:
    """Thesis (5.17): τ² = Σ |X|² / Σ ω² |X|², where X = (jωI − A)⁻¹ B U; in seconds."""
    core, gains = map(np.asarray, model.core())
    power = np.zeros((2, model.states))
    for rows in series.records.split(16384).spread(8).slices():
        times = np.arange(series.clock[rows][0], series.clock[rows][-1], series.step)
        spectrum = np.fft.rfft(series.sample(times)[:, : model.inputs], axis=0)[1:]
        omega = 2 * np.pi * np.fft.rfftfreq(len(times), series.step)[1:]
        resolvents = 1j * omega[:, None, None] * np.eye(model.states) - core
        response = np.abs(np.linalg.solve(resolvents, (spectrum @ gains.T)[..., None])[..., 0]) ** 2
        power += response.sum(axis=0), omega**2 @ response
    return np.sqrt((power[0] + 1e-24) / (power[1] + 1e-24))


def transformed(
    model: StateSpace, basis: np.ndarray, shift: np.ndarray, scales: np.ndarray
) -> StateSpace:
    """The same linear model in the states z = basis·x + shift, with the time scales `scales`.

    For a second-order model, the change must keep dq/dt = v / τ_q.
    """
    inverse, first = np.linalg.inv(basis), model.positions
    core, gains = map(np.asarray, model.core())
    bias = np.exp(-model.log_time_scale) * np.pad(model.dynamics.bias, (first, 0))
    core = basis @ core @ inverse
    columns = np.column_stack([core[:, model.unseen :], basis @ gains, basis @ bias - core @ shift])
    columns = (np.reshape(scales, (-1, 1)) * columns)[first:]
    readout = model.readout
    if readout is not None:
        seen = readout.matrix[:, : model.states] @ inverse
        matrix = np.hstack([seen, readout.matrix[:, model.states :]])
        readout = AffineNetwork(matrix, readout.bias - seen @ shift)
    dynamics = AffineNetwork(columns[:, :-1], columns[:, -1])
    return replace(model, dynamics=dynamics, readout=readout, log_time_scale=np.log(scales))


def retimed(model: StateSpace, scales: np.ndarray) -> StateSpace:
    """The same linear model with the time scales `scales`, of shape () or (states,)."""
    ratios, count = np.ones(model.states), model.positions
    ratios[count : 2 * count] = (ratios * scales / np.exp(model.log_time_scale))[:count]
    return transformed(model, np.diag(ratios), np.zeros(model.states), scales)


def standardised(model: StateSpace, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(basis, shift) to states of unit variance, the first of which are the outputs' share C x.

    The others are uncorrelated with those and with each other.
    """
    assert model.readout is not None
    mean, size = states.mean(axis=0), model.states
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
    root = vectors * np.sqrt(np.maximum(values, 0) + 1e-8 * values[-1] + 1e-12)
    basis = np.linalg.inv(root)
    seen = np.asarray(model.readout.matrix[:, :size]) @ root
    if size < model.outputs or np.linalg.cond(seen) > 1e3 or np.abs(seen).max() < 1e-2:
        return basis, -basis @ mean
    basis = np.vstack([seen, np.linalg.svd(seen)[2][model.outputs :]]) @ basis
    return basis, -basis @ mean
