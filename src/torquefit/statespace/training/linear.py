"""Best linear approximations, in each structure: the baseline, and the start of every network."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.signal

from torquefit.errors import InputError
from torquefit.statespace.models.core import DIVERGED, AffineNetwork, StateSpace
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.start import StatePrior, fit_states
from torquefit.statespace.training.normalization import standardised, time_scales, transformed
from torquefit.statespace.training.subspace import Subspace, regress
from torquefit.statespace.training.task import Task

Refine = Callable[[RecursiveModel, str], RecursiveModel]
"""Minimises a model's simulation error; the text names the run."""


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
    def _subspaces(self) -> list[Subspace]:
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
        return [Subspace(self._series, stride, depth) for stride in strides]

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
