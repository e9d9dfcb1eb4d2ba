"""The model's sensitivity to its parameters, summed over the logs into normal equations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.codegen import native
from torquefit.estimation.linear import FoldSums
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.runs import Run
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import FIELDS, STATES
from torquefit.mechanics.terms import Declaration
from torquefit.models.physical import PhysicalModel

_CHUNK = 2048
_GAIN = Declaration("", 0.5)
_STATE_SHAPES = [key for key, each in FIELDS.items() if each.is_shape and "state" in each.uses]
# Tracing takes longer than a pass over most logs, and one fit meets the same structure many times.
_KERNELS: dict[Any, tuple[Any, Any]] = {}
_KEPT_KERNELS = 4


@dataclass(frozen=True)
class Normal:
    """Sums over the settled rows of each fold and joint, about the parameters `values`.

    `sums[j]` is for the Jacobian of joint j's torque over its own `columns[j]`, and its residual.
    So any weighting, folds and parameters can be solved and scored without another pass.
    """

    values: np.ndarray
    columns: Sequence[np.ndarray]
    sums: Sequence[FoldSums]
    counts: np.ndarray

    def system(self, weights: np.ndarray, without: int | None = None) -> tuple[Any, Any]:
        """Σ w JᵀJ, (P, P), and Σ w Jᵀr, (P,), over all folds but `without`."""
        size = len(self.values)
        gram, slope = np.zeros((size, size)), np.zeros(size)
        for weight, columns, sums in zip(weights, self.columns, self.sums, strict=True):
            total = weight * sums.total(without)
            gram[np.ix_(columns, columns)] += total[:-1, :-1]
            slope[columns] += total[:-1, -1]
        return gram, slope

    def squares(self, values: np.ndarray | None = None) -> np.ndarray:
        """(folds, n) the sum of squared residuals at `values`, by the linearised model."""
        step = np.zeros_like(self.values) if values is None else values - self.values
        pairs = zip(self.sums, self.columns, strict=True)
        return np.stack([sums.squares(step[columns]) for sums, columns in pairs], axis=1)

    @property
    def rows(self) -> np.ndarray:
        """(n,) how many rows count for each joint, or 1 for none."""
        return np.maximum(self.counts.sum(axis=0), 1)

    def variance(self, values: np.ndarray | None = None) -> np.ndarray:
        """(n,) the mean squared residual at `values`."""
        return self.squares(values).sum(axis=0) / self.rows


class Linearisation:
    """Compiled passes of one model structure over logs, for any values of its parameters.

    The parameters are the model's, then one gain per joint: logged torque = torque / gain.
    Derivatives come from differentiating `PhysicalModel.step`, through its state as well.
    """

    def __init__(self, model: PhysicalModel) -> None:
        own = ParameterSet.of(model)
        gains = [
            Parameter(name, "gain", "gains", i, "", _GAIN) for i, name in enumerate(model.joints)
        ]
        self.model = model
        self.parameters = ParameterSet(
            (*own.entries, *gains), np.append(own.values, np.ones(len(gains)))
        )
        self.columns = _columns(model, self.parameters)
        self._not_payload = ~self.parameters.having("payload")
        self._state_shapes = np.array([self.parameters.having(key) for key in _STATE_SHAPES])
        structure = self.model_at(np.zeros(len(self.parameters.values)))
        leaves, shape = jax.tree.flatten(structure)
        self._jacobian, self._torque = _KERNELS.setdefault(
            (shape, *(np.asarray(leaf).tobytes() for leaf in leaves)),
            (
                native.scan_rows(self._sensitivities),
                native.scan_rows(lambda values, state, row: self._step(values, state, *row)),
            ),
        )
        if len(_KERNELS) > _KEPT_KERNELS:
            del _KERNELS[next(iter(_KERNELS))]

    def model_at(self, values: np.ndarray) -> PhysicalModel:
        """The model with these values."""
        return self.parameters.apply(self.model, values)

    def predict(self, values: np.ndarray, run: Run) -> np.ndarray:
        """The logged torque, (rows, n)."""
        rows = (run.motion.only(self.model.inputs), run.dt)
        return self._torque(values * self._present(run), self.model.initial_state(), rows)[1]

    def normal(self, values: np.ndarray, runs: Sequence[Run]) -> Normal:
        """The normal equations about `values`, in one pass and constant memory."""
        folds = 1 + max(int(run.fold.max()) for run in runs)
        sums = [FoldSums.empty(folds, len(columns)) for columns in self.columns]
        counts = np.zeros((folds, len(self.columns)))
        for run in runs:
            state = self.model.initial_state()
            carry = (state, np.zeros((len(_STATE_SHAPES), len(state))))
            motion = run.motion.only(self.model.inputs)
            present = self._present(run)
            changes = np.flatnonzero(np.diff(run.fold)) + 1
            starts = np.union1d(np.arange(0, len(run.dt), _CHUNK), changes)
            for start, stop in zip(starts, [*starts[1:], len(run.dt)], strict=True):
                rows = slice(start, stop)
                chunk = (motion.rows(rows), run.dt[rows], run.tau[rows], run.weights[rows])
                carry, tables = self._jacobian(values * present, carry, chunk)
                for own, table, columns in zip(sums, tables, self.columns, strict=True):
                    kept = np.append(present[columns], True)
                    own.add(run.fold[start], table if run.loaded else table * kept)
                counts[run.fold[start]] += np.square(run.weights[rows]).sum(axis=0)
        return Normal(values, self.columns, sums, counts)

    def _present(self, run: Run) -> np.ndarray:
        """(P,) False for the payload's parameters in a log without it."""
        return self._not_payload | run.loaded

    def _step(self, values: Any, state: Any, motion: Motion, dt: Any) -> tuple[Array, Array]:
        state, tau = self.model_at(values).step(state, motion, dt)
        return state, tau / values[-len(tau) :]

    def _sensitivities(self, values: Any, carry: Any, row: Any) -> tuple[Any, list[Array]]:
        """Each joint's [J r] of one row.

        The carry is the state and its derivative by each kind of shape that it depends on. A
        joint's state depends on its own shapes alone, so one derivative serves all joints.
        """
        (state, drift), (motion, dt, measured, use) = carry, row

        def step(trial: Any) -> tuple[Array, Array]:
            changes = jnp.stack([(trial - values)[kind] for kind in self._state_shapes])
            moved = state + (drift * jnp.tile(changes, STATES)).sum(axis=0)
            return self._step(trial, moved, motion, dt)

        state_after, along = jax.linearize(lambda trial: step(trial)[0], values)
        drift_after = jax.vmap(along)(self._state_shapes.astype(float))
        jacobian, tau = jax.jacrev(lambda trial: (step(trial)[1],) * 2, has_aux=True)(values)
        table = jnp.column_stack([jacobian, measured - tau]) * use[:, None]
        return (state_after, drift_after), [
            table[joint, np.append(columns, -1)] for joint, columns in enumerate(self.columns)
        ]


def _columns(model: PhysicalModel, parameters: ParameterSet) -> list[np.ndarray]:
    """For each joint, the parameters that can change its torque."""
    tree, joints = model.tree, len(model.joints)
    carries = np.zeros((joints, len(tree.bodies)), bool)
    for body in range(len(tree.bodies)):
        carries[[tree.coordinates[above] for above in tree.support(body)], body] = True
    coupled = np.linalg.matrix_power((model.coupling != 0) | (model.coupling != 0).T, joints)
    weighs_on = coupled @ carries
    reach = [
        (weighs_on if entry.group in ("inertia", "payload") else coupled)[:, entry.index]
        for entry in parameters.entries
    ]
    return [np.flatnonzero(row) for row in np.transpose(reach)]
