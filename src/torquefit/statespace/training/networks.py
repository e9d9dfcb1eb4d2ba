"""From a linear model to the state-space network that training starts at."""

from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.numerics.network import MLP
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.start import Encoder, StatePrior, fit_states
from torquefit.statespace.training.linear import regress
from torquefit.statespace.training.normalization import retimed, spectral_time_scales
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.task import Task

THESIS_SPREAD = 0.01
"""A random start draws every weight from U(−0.01, 0.01), as in thesis sec. 5.1.3."""


def with_networks(
    task: Task, linear: RecursiveModel, settings: Settings, rng: np.random.Generator
) -> RecursiveModel:
    """`linear` in the time scale and with the networks of `settings`. They add nothing yet."""
    system = retimed(linear.system, _time_scale(task, linear.system, settings))
    size, seen = system.states, system.states - system.unseen
    ratios = np.ones(size)
    ratios[system.positions : 2 * system.positions] = np.broadcast_to(
        np.exp(system.log_time_scale - linear.system.log_time_scale), size
    )[: system.positions]
    prior = replace(
        linear.prior, mean=ratios * linear.prior.mean, root=ratios[:, None] * linear.prior.root
    )
    extra, hidden = 0 if settings.input_affine else system.inputs, settings.hidden or ()

    def network(inputs: int, outputs: int, widths: tuple[int, ...], last: float = 0.0) -> MLP:
        sizes, activation = (inputs, *widths, outputs), settings.activation or "tanh"
        return MLP.random(
            rng, sizes, activation, last_scale=last, bias_scale=2 / np.sqrt(inputs + 1)
        )

    dynamics, readout = system.dynamics, system.readout
    if hidden:
        dynamics = replace(dynamics, network=network(seen + extra, len(dynamics.bias), hidden))
        if settings.output_network and readout is not None:
            readout = replace(readout, network=network(size + extra, system.outputs, hidden))
    if settings.start == "random":
        dynamics, readout = _scrambled(dynamics, rng), readout and _scrambled(readout, rng)
        prior = StatePrior(np.zeros(size), np.eye(size), prior.noise)
    system = replace(
        system,
        dynamics=dynamics,
        readout=readout,
        integrator=settings.integrator or system.integrator,
        rate_bound=settings.rate_bound,
        constraint=network(size + system.inputs, 1, hidden or (8,), 1.0)
        if settings.constraint
        else None,
    )
    return RecursiveModel(system, prior, known=_known_state(task, system, settings))


def widened(member: RecursiveModel, units: int, rng: np.random.Generator) -> RecursiveModel:
    """The same function, with `units` idle neurons more in the state network's only layer."""
    old = member.system.dynamics.network
    assert old is not None
    sizes = (old.weights[0].shape[1], units, len(old.biases[1]))
    new = MLP.random(rng, sizes, old.activation, last_scale=0.0, bias_scale=1.0)
    # Half of them look where the trained neurons look, since that is where the curvature is.
    first = np.array(new.weights[0])
    first[::2] = 0.05 * first[::2] + rng.choice(np.asarray(old.weights[0]), len(first[::2]))
    weights: Any = np.vstack([old.weights[0], first]), np.hstack([old.weights[1], new.weights[1]])
    biases: Any = np.concatenate([old.biases[0], new.biases[0]]), old.biases[1]
    dynamics = replace(member.system.dynamics, network=MLP(weights, biases, old.activation))
    return replace(member, system=replace(member.system, dynamics=dynamics))


def fit_encoder(
    task: Task,
    fold: int | None,
    member: RecursiveModel,
    settings: Settings,
    rng: np.random.Generator,
) -> Encoder:
    """An encoder that gives `member`'s states, by regression along short simulations."""
    system, series = member.system, task.series
    derivatives = settings.initial_state == "derivatives" or (
        settings.initial_state != "encoder"
        and task.pace >= 4
        and system.states <= 4 * system.outputs
    )
    lag = settings.lag or (5 if derivatives else max(5, 2 * system.states // system.outputs))
    spacing = series.step * (1 if settings.lag else max(1, int(task.pace / 40)))
    encoder = Encoder(AffineNetwork(np.empty(0), np.empty(0)), lag, spacing, derivatives)
    length = int(max(3 * task.pace, 4 * lag, 6 * system.states))
    windows = task.spans(fold, 16 * length).split(length).spread(32)
    if task.short:
        windows = series.records.split(length)
    features = encoder.features(series, windows.rows)
    if settings.start == "random":
        weights = rng.uniform(-1, 1, (features.shape[1] + 1, system.states)) * THESIS_SPREAD
    else:
        starts = fit_states(system, member.prior, series, windows)
        states = np.nan_to_num(rollout(system, series, windows, starts)[0]).clip(-1e3, 1e3)
        weights = regress(np.column_stack([features, np.ones(len(features))]), states, 1e-5)
    network = None
    if settings.initial_state == "encoder" and settings.hidden and settings.optimizer == "adam":
        sizes = (features.shape[1], *settings.hidden, system.states)
        network = MLP.random(rng, sizes, settings.activation or "tanh", last_scale=0.0)
    return replace(encoder, map=AffineNetwork(weights[:-1].T, weights[-1], network))


def _time_scale(task: Task, system: StateSpace, settings: Settings) -> np.ndarray:
    scales = np.exp(system.log_time_scale)
    if settings.time_scale is not None:
        scales = np.full(system.states, settings.time_scale)
    elif settings.normalization == "spectrum":
        scales = spectral_time_scales(system, task.series).clip(scales / 30, scales * 30)
    return scales if settings.per_state else np.asarray(np.mean(scales))


def _scrambled(part: AffineNetwork, rng: np.random.Generator) -> AffineNetwork:
    def small(like: Any) -> Any:
        return rng.uniform(-THESIS_SPREAD, THESIS_SPREAD, np.shape(like))

    network = part.network and replace(
        part.network,
        weights=tuple(map(small, part.network.weights)),
        biases=tuple(0 * bias for bias in part.network.biases),
    )
    return AffineNetwork(small(part.matrix), 0 * part.bias, network)


def _known_state(task: Task, system: StateSpace, settings: Settings) -> np.ndarray | None:
    """The user's state in the model's units: outputs as logged, velocities per second."""
    if settings.initial_state == "zero":
        return np.zeros(system.states)
    if settings.known_state is None:
        return None
    if len(settings.known_state) > system.states:
        raise InputError(
            f"--known-state has {len(settings.known_state)} values for {system.states} states. "
            "Give fewer, or more --states."
        )
    state = np.pad(settings.known_state, (0, system.states - len(settings.known_state)))
    if system.readout is None:
        state[: system.outputs] = task.outputs.scaled(state[: system.outputs])
        scales = np.broadcast_to(np.exp(system.log_time_scale), system.states)
        count = system.positions
        state[count : 2 * count] *= scales[:count] / task.outputs.scale[:count]
    return state
