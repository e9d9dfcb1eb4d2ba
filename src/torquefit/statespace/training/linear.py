"""Best linear approximations, in each structure: the baseline, and the start of every network."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.signal

from torquefit.errors import InputError
from torquefit.statespace.models.core import DIVERGED, AffineNetwork, StateSpace
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.series import Series
from torquefit.statespace.models.start import StatePrior, fit_states
from torquefit.statespace.training.normalization import standardised, time_scales, transformed
from torquefit.statespace.training.task import Task

Refine = Callable[[RecursiveModel, str], RecursiveModel]
"""Minimises a model's simulation error; the text names the run."""

MAX_COLUMNS = 6000
FASTEST = 2.5
"""The largest |λ|·h of a first guess; RK4 is stable up to 2.8."""


class N4SID:
    """Subspace identification (N4SID): states are the mixes of past rows that best predict.

    Signals are averaged over `stride` steps, so that `depth` of them span slow dynamics.
    """

    def __init__(self, series: Series, stride: int, depth: int) -> None:
        self._step, self._stride = series.step, stride
        self._inputs = inputs = series.inputs.shape[1]
        records = series.records
        room = np.maximum(records.lengths - (2 * depth + 1) * stride, 0)
        places = np.linspace(0, room.sum(), min(room.sum(), MAX_COLUMNS), endpoint=False)
        owners = np.searchsorted(np.cumsum(room), places, side="right")
        firsts = records.firsts[owners] + places.astype(int) - (np.cumsum(room) - room)[owners]
        known = ~np.isnan(series.outputs).all(axis=1)
        shares = np.concatenate([[0], np.cumsum(known)])
        shares = shares[firsts + (2 * depth + 1) * stride] - shares[firsts]
        firsts = firsts[shares >= 0.8 * np.quantile(shares, 0.6)]
        times = series.clock[firsts, None] + stride * series.step * np.arange(2 * depth + 1)
        offsets = np.linspace(0, stride - 1, min(stride, 8)) * series.step
        values = np.mean([series.sample(times + offset) for offset in offsets], axis=0)

        def flat(part: np.ndarray) -> np.ndarray:
            return part.reshape(len(part), -1)

        self._past, self._next = flat(values[:, :depth]), flat(values[:, 1 : depth + 1])
        self._present = values[:, depth]
        coming = values[:, depth:-1]
        drive = np.column_stack([flat(coming[..., :inputs]), np.ones(len(values))])
        weights = regress(np.hstack([self._past, drive]), flat(coming[..., inputs:]), 1e-6)
        weights = weights[: self._past.shape[1]]
        free = self._past @ weights
        free -= drive @ regress(drive, free)
        self._to_states = weights @ np.linalg.svd(free, full_matrices=False)[2].T

    def model(self, order: int) -> StateSpace:
        """The stable continuous-time model with `order` states of unit variance."""
        states = self._past @ self._to_states[:, :order]
        spread = states.std(axis=0) + 1e-12
        following = self._next @ self._to_states[:, :order] / spread
        drive = np.column_stack([self._present[:, : self._inputs], np.ones(len(states))])
        targets = np.hstack([following, self._present[:, self._inputs :]])
        fitted = regress(np.hstack([states / spread, drive]), targets).T
        poles, modes = np.linalg.eig(fitted[:order, :order])
        # A negative real pole has no continuous-time match; its mirror image stands in.
        poles = np.where(poles.imag == 0, np.abs(poles), poles).astype(complex)
        rates = np.log(poles + 1e-9)
        rates = -np.abs(rates.real) - 1e-6 + 1j * rates.imag
        rates *= np.minimum(1, FASTEST * self._stride / np.abs(rates))
        core = (modes * rates @ np.linalg.pinv(modes)).real
        held = scipy.linalg.expm(
            np.vstack([np.hstack([core, np.eye(order)]), np.zeros((order, 2 * order))])
        )
        gains = np.linalg.lstsq(held[:order, order:], fitted[:order, order:])[0]
        return StateSpace(
            AffineNetwork(np.hstack([core, gains[:, :-1]]), gains[:, -1]),
            AffineNetwork(fitted[order:, :-1], fitted[order:, -1]),
            np.full(order, np.log(self._stride * self._step)),
            outputs=targets.shape[1] - order,
        )


def regress(features: np.ndarray, targets: np.ndarray, ridge: float = 1e-10) -> np.ndarray:
    """Least-squares weights (features, targets); `ridge` is relative to the mean column's power."""
    gram = features.T @ features
    gram += (ridge * np.trace(gram) / len(gram) + 1e-30) * np.eye(len(gram))
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), features.T @ targets)


def least_states(structure: str, outputs: int) -> int:
    return {"latent": 1, "outputs": outputs}.get(structure, 2 * outputs)


class LinearModels:
    """Fits each (structure, states, hold) once, without the outputs of the first fold."""

    def __init__(self, task: Task, refine: Refine, most_states: int) -> None:
        self._task, self._refine, self._most = task, refine, most_states
        self._series, self._outputs = task.training(0), task.series.outputs.shape[1]
        self._fitted: dict[tuple[str, int, str], tuple[RecursiveModel, float]] = {}

    def get(self, structure: str, states: int, hold: str) -> tuple[RecursiveModel, float]:
        """The model, normalised by (5.14), and its held-out score."""
        key = (structure, states, hold)
        if states < (least := least_states(structure, self._outputs)):
            raise InputError(
                f"--structure {structure} needs at least {least} states for {self._outputs} "
                f"outputs, not {states}. Raise --states."
            )
        if key not in self._fitted:
            with np.errstate(all="ignore"):
                fits = [self._refine(g, f"{key}{i}") for i, g in enumerate(self._guesses(*key))]
                member = self._normalised(min(fits, key=lambda fit: self._task.score(fit, 0)))
                self._fitted[key] = member, self._task.score(member, 0)
        return self._fitted[key]

    def sketch(self, states: int, hold: str) -> RecursiveModel:
        """A start for motion that no linear model simulates well: positions and velocities as
        the first states, with the acceleration from a regression and nothing fixed."""
        system = self._mechanical(states, drifting=False)
        matrix = np.exp(system.log_time_scale)[:, None] * np.hstack(system.core())
        dynamics = AffineNetwork(matrix, np.pad(system.dynamics.bias, (self._outputs, 0)))
        prior = StatePrior(np.zeros(states), np.eye(states), np.full(self._outputs, 0.1))
        return RecursiveModel(replace(system, dynamics=dynamics, positions=0, hold=hold), prior)

    @cached_property
    def _subspaces(self) -> list[N4SID]:
        longest = int(self._series.records.lengths.max())
        least = self._most // self._outputs + 2
        depth = max(least, min(20, 60 // self._outputs, longest // 16))
        if longest < 3 * depth + 4:
            raise InputError(
                f"The longest log has {longest} rows, too few for {self._most} states. Record at "
                f"least {3 * depth + 4} rows in one piece, or give fewer --states."
            )
        widest = max(1, min(round(3 * self._task.pace / depth), longest // (8 * depth)))
        strides = sorted({max(1, widest // 4), widest})
        return [N4SID(self._series, stride, depth) for stride in strides]

    def _guesses(self, structure: str, states: int, hold: str) -> list[RecursiveModel]:
        """The simulation error has local minima, so there is more than one start."""
        vague = StatePrior(np.zeros(states), 3 * np.eye(states), np.full(self._outputs, 0.1))

        def member(system: StateSpace) -> RecursiveModel:
            return RecursiveModel(replace(system, hold=hold), vague)

        if structure in ("second-order", "integrating"):
            return [member(self._mechanical(states, structure == "integrating"))]
        if structure == "outputs":
            chain = member(replace(self._chain(states), readout=None))
            return [chain, self._outputs_first(self.get("latent", states, hold)[0])]
        guesses = [member(subspace.model(states)) for subspace in self._subspaces]
        best = min(guesses, key=lambda guess: self._task.score(guess, 0))
        return [member(self._chain(states)), best]

    def _chain(self, states: int) -> StateSpace:
        """For each output, first-order lags in a row that together take the outputs' time scale."""
        count, inputs = self._outputs, self._series.inputs.shape[1]
        matrix = np.eye(states, states + inputs, count) - np.eye(states, states + inputs)
        matrix[:, states:] = (np.arange(states) >= states - count)[:, None] / inputs
        lag = max(2 * self._task.pace / np.ceil(states / count), 1) * self._series.step
        return StateSpace(
            AffineNetwork(matrix, np.zeros(states)),
            AffineNetwork(
                np.eye(count, states + inputs) * (np.arange(states + inputs) < states),
                np.zeros(count),
            ),
            np.full(states, np.log(lag)),
            outputs=count,
        )

    def _outputs_first(self, latent: RecursiveModel) -> RecursiveModel:
        """`_normalised` has made C = [I 0] where it could; refinement absorbs the rest."""
        system, count = latent.system, self._outputs
        assert system.readout is not None
        shift = np.pad(system.readout.bias, (0, system.states - count))
        system = transformed(system, np.eye(system.states), shift, np.exp(system.log_time_scale))
        return replace(latent, system=replace(system, readout=None))

    def _mechanical(self, states: int, drifting: bool) -> StateSpace:
        """Regress the outputs' acceleration; augmented states begin as lags of the inputs."""
        series, count = self._series, self._outputs
        width = 2 * int(self._task.pace / 30) + 5
        parts = []
        for rows in self._task.spans(0, 20_000).slices():
            times = np.arange(series.clock[rows][0], series.clock[rows][-1], series.step)
            if len(times) > width:
                values = series.sample(times)
                orders = [
                    scipy.signal.savgol_filter(values, width, 3, k, series.step, axis=0)
                    for k in range(3)
                ]
                known = np.interp(times, series.clock[rows], ~np.isnan(series.outputs[rows, 0]))
                motion = [order[:, -count:] for order in orders]
                parts.append(np.hstack([*motion, orders[0][:, :-count]])[known > 0])
        if not parts:
            raise InputError(f"A second-order model needs logs of more than {width} rows.")
        position, velocity, acceleration, inputs = np.split(
            np.vstack(parts), np.arange(1, 4) * count, 1
        )
        speeds, accelerations = velocity.std(axis=0) + 1e-12, acceleration.std(axis=0) + 1e-12
        seen = np.hstack([position, velocity / speeds])[:, count * drifting :]
        features = np.column_stack([seen, inputs, np.ones(len(seen))])
        weights = regress(features, acceleration / accelerations, 1e-6).T
        extra, columns = states - 2 * count, seen.shape[1]
        matrix = np.zeros((count + extra, columns + extra + inputs.shape[1]))
        matrix[:count, :columns], matrix[:count, columns + extra :] = np.hsplit(
            weights[:, :-1], [columns]
        )
        matrix[count:, columns : columns + extra] = -np.eye(extra)
        matrix[count:, columns + extra :] = np.random.default_rng(0).normal(
            size=(extra, inputs.shape[1])
        )
        matrix[count:, columns + extra :] /= np.sqrt(inputs.shape[1])
        lags = series.step * self._task.pace * np.geomspace(1, 4, extra)
        return StateSpace(
            AffineNetwork(matrix, np.pad(weights[:, -1], (0, extra))),
            None,
            np.log(np.concatenate([1 / speeds, speeds / accelerations, lags])),
            outputs=count,
            positions=count,
            drifting=drifting,
        )

    def _normalised(self, member: RecursiveModel) -> RecursiveModel:
        """States and their slopes of unit variance."""
        system, series = member.system, self._task.series
        windows = self._task.spans(0, 8000).split(int(40 * self._task.pace))
        starts = fit_states(system, member.prior, series, windows.heads(50))
        states, inputs = rollout(system, series, windows, starts)[0], series.inputs[windows.rows]
        if not np.abs(states).max() < DIVERGED:
            return member
        scales = np.exp(system.log_time_scale)
        basis, shift = np.eye(system.states), np.zeros(system.states)
        if system.readout is not None:
            basis, shift = standardised(system, states)
            system = transformed(system, basis, shift, scales)
        found = time_scales(system, states @ basis.T + shift, inputs)
        found = found.clip(series.step / 2, 30 * self._task.pace * series.step)
        scales[system.positions :] = found[system.positions :]
        system = transformed(system, np.eye(system.states), 0 * shift, scales)
        prior = member.prior
        prior = StatePrior(basis @ prior.mean + shift, basis @ prior.root, prior.noise)
        return RecursiveModel(system, prior)
