"""The condition number of the friction regressor over a grid of models, thesis (4.22) to (4.24)."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

from torquefit.codegen import native
from torquefit.estimation.parameters import ParameterSet
from torquefit.mechanics.friction import Friction
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointVector

COLUMNS = ("offset", "viscous", "coulomb", "degressive", "degressive_sharpness")
_AMPLITUDES = (0.5, 1.5)  # The grid of f_a, as shares of its typical value.
_SLOPES = 4  # Points in the grid of f_b, which spans a decade.
_STEEPEST = 10.0  # f_b times full speed: the curve flattens at a tenth of full speed.
_POWER = 8.0  # Of the p-norms: close to the extremes, yet smooth enough for L-BFGS.


class Condition:
    """log cond(W), W = diag(X₁, ..., Xₙ), where Xᵢ stacks ∂τ_F/∂θ over a grid of f_a and f_b.

    A condition number depends on units, so speeds are shares of `top_speed`, (n,), and f_a is a
    share of its typical value. The grid of f_b spans the user's `bounds` where there are any, and
    else the curves that flatten between a tenth of full speed and full speed. Only the drives
    that `free` joints turn count.

    The extreme eigenvalues of WᵀW cross as the motion changes, where the gradient jumps. The
    search therefore sees p-norms of all eigenvalues in their place; `number` is exact.
    """

    def __init__(
        self,
        model: PhysicalModel,
        top_speed: JointVector,
        bounds: Mapping[str, tuple[float, float]],
        free: np.ndarray | bool = True,
    ) -> None:
        parameters, joints = ParameterSet.of(model), len(model.joints)
        lowest, highest = (
            bound[parameters.having("degressive_sharpness")] * top_speed
            for bound in parameters.bounded(bounds)
        )
        highest = np.where(np.isfinite(highest) & (highest > 0), highest, _STEEPEST)
        slopes = np.geomspace(np.where(lowest > 0, lowest, highest / 10), highest, _SLOPES)
        self._grid = np.array([(a + 0 * b, b) for a in _AMPLITUDES for b in slopes])
        self._to_drives = model.coupling / top_speed[:, None]
        self._turning = (model.coupling * free).any(axis=1)
        plain = Friction.of(joints, sharpness=model.friction.sharpness * top_speed)

        def columns(speed: JointVector, point: Float[Array, "2 n"]) -> Float[Array, "n 5"]:
            friction = replace(plain, degressive=point[0], degressive_sharpness=point[1])

            def torque(change: Float[Array, "5"]) -> JointVector:
                # The slope changes by a share of itself, which keeps its column near 1 in size.
                steps = (*change[:-1], change[-1] * point[1])
                moved = {k: getattr(friction, k) + d for k, d in zip(COLUMNS, steps, strict=True)}
                return replace(friction, **moved).torque(speed, 0.0, model.initial_state())

            return jax.jacfwd(torque)(np.zeros(len(COLUMNS)))

        self._columns = native.map_rows(
            lambda _, row: jax.jvp(lambda v: columns(v, row[1]), (row[0],), (jnp.ones(joints),))
        )

    def __call__(self, jets: np.ndarray) -> tuple[float, np.ndarray]:
        """The smoothed criterion at `jets`, (4, rows, n), and its gradient."""
        regressor, slope = self._regressor(jets)
        values, vectors = self._spectrum(regressor)
        logs = _POWER * np.log(values)
        share = (softmax(logs) - softmax(-logs)) / (2 * values)
        by_gram = (vectors * share[:, None, :]) @ vectors.swapaxes(1, 2)
        by_speed = np.sum((regressor @ by_gram) * slope, axis=2) * 2 / regressor.shape[1]
        gradient = np.zeros_like(jets)
        by_speed = by_speed.T.reshape(-1, jets.shape[1], len(regressor)).sum(axis=0)
        gradient[1] = by_speed @ self._to_drives[self._turning]
        return float(logsumexp(logs) + logsumexp(-logs)) / (2 * _POWER), gradient

    def number(self, jets: np.ndarray) -> float:
        """cond(W)."""
        values = self._spectrum(self._regressor(jets)[0])[0]
        return float(np.sqrt(values.max() / values.min()))

    def _regressor(self, jets: np.ndarray) -> list[np.ndarray]:
        """Each turning drive's X and its derivative in the speed, (n, grid · rows, 5)."""
        speeds = np.tile(jets[1] @ self._to_drives.T, (len(self._grid), 1))
        points = np.repeat(self._grid, jets.shape[1], axis=0)
        return [
            array.swapaxes(0, 1)[self._turning] for array in self._columns(None, (speeds, points))
        ]

    @staticmethod
    def _spectrum(regressor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(regressor.swapaxes(1, 2) @ regressor / regressor.shape[1])
        return np.maximum(values, 1e-15), vectors
