"""The log-determinant criterion: how much a motion tells about all base parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.estimation.parameters import ParameterSet
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar

_USUAL = ("inertia", "rotor", "offset", "viscous", "coulomb")
_RANK_TOLERANCE = 1e-4  # Of the largest singular value: weaker directions are rounded geometry.
_RIDGE = 1e-9  # Keeps the determinant finite for a motion that misses a parameter.
_TURNOVER = 0.05  # Of full speed: friction changes sign no faster than this while designing.


def softened(model: PhysicalModel, top_speed: JointVector) -> PhysicalModel:
    """`model` without friction's memory, and no steeper than the search's points resolve."""
    steepest = 1 / (_TURNOVER * top_speed)
    return replace(model, friction=model.friction.sliding().softened(steepest))


def steady_torque(model: PhysicalModel, jet: Float[Array, "3 n"]) -> JointVector:
    """The torque of a `softened` model at `jet` = [q, q̇, q̈]."""
    return model.step(model.initial_state(), Motion(*jet), 0.0)[1]


class LogDetCriterion:
    """−log det(F₀ + F) / r, with F the mean of Yᵀ Y over a motion and Y = ∂τ/∂θ over the noise.

    θ are the r base parameters, in coordinates that make F the identity on `states`, (3, rows, n),
    random states from within the limits. So tr(F⁻¹) is the variance of the predicted torque on
    those states. F₀ comes from `earlier`, the "information" of a model file; it is in units of
    `seconds` of the new motion.
    """

    def __init__(
        self,
        model: PhysicalModel,
        states: np.ndarray,
        seconds: float,
        earlier: Mapping[str, Any] | None = None,
    ) -> None:
        parameters = ParameterSet.of(model)
        chosen = parameters.having(*_USUAL)
        if earlier:
            fitted = np.isin(parameters.names, earlier["names"]) & (parameters.values != 0)
            fitted &= ~parameters.using("temperature") & ~parameters.having("payload")
            chosen |= fitted & ~parameters.shapes
        columns = np.flatnonzero(chosen)
        self.names = [parameters.names[column] for column in columns]
        self._joints = len(model.joints)

        def change(jet: Array, direction: Float[Array, " p"], weight: JointVector) -> Scalar:
            """weight · Y direction. Its gradient in `direction` is a row of Y."""

            def torque(values: Float[Array, " p"]) -> JointVector:
                full = jnp.asarray(parameters.values).at[columns].set(values)
                return steady_torque(parameters.apply(model, full), jet)

            return weight @ jax.jvp(torque, (parameters.values[columns],), (direction,))[1]

        zeros = np.zeros(len(columns))
        self._row = native.map_rows(lambda _, row: jax.grad(change, 1)(row[0], zeros, row[1]))
        self._slope = native.map_rows(lambda _, row: jax.grad(change)(*row))

        self._weights = np.ones(self._joints)
        regressor = self._regressor(states).reshape(-1, self._joints, len(columns))
        self._weights = 1 / _assumed_noise(regressor @ parameters.values[columns])
        prior = np.zeros((len(columns), len(columns)))
        if earlier:
            prior, self._weights = _earlier_information(
                earlier, self.names, model.joints, self._weights, regressor
            )
            prior *= earlier.get("seconds", seconds) / seconds
        weighted = (regressor * self._weights[:, None]).reshape(-1, len(columns))
        size = np.maximum(np.abs(parameters.values[columns]), 1.0)
        size[parameters.having("inertia")[columns]] = 1.0
        self._base = _whitened_base(weighted / np.sqrt(len(regressor)), size)
        self._prior = self._base.T @ prior @ self._base + _RIDGE * np.eye(self.rank)

    @property
    def rank(self) -> int:
        """The number of base parameters."""
        return self._base.shape[1]

    def __call__(self, jets: np.ndarray) -> tuple[float, np.ndarray]:
        """The criterion at `jets`, (4, rows, n), and its gradient."""
        rows, regressor = jets.shape[1], self._regressor(jets)
        matrix = self._matrix(regressor, rows)
        inverse = self._base @ np.linalg.solve(matrix, self._base.T)
        directions = regressor @ (inverse * (-2 / (rows * self.rank)))
        states, weights = self._per_joint(jets)
        slopes = self._slope(None, (states, directions, weights))
        gradient = np.zeros_like(jets)
        gradient[:3] = slopes.reshape(rows, self._joints, 3, -1).sum(axis=1).swapaxes(0, 1)
        return -float(np.linalg.slogdet(matrix)[1]) / self.rank, gradient

    def variance(self, jets: np.ndarray) -> float:
        """tr((F₀ + F)⁻¹) / r: 1 for as many random states as the motion has samples."""
        matrix = self._matrix(self._regressor(jets), jets.shape[1])
        return float(np.trace(np.linalg.inv(matrix))) / self.rank

    def _matrix(self, regressor: np.ndarray, rows: int) -> np.ndarray:
        base = regressor @ self._base
        return self._prior + base.T @ base / rows

    def _per_joint(self, jets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One row for each joint's torque at each sample; this keeps the compiled code small."""
        states = np.repeat(jets[:3].swapaxes(0, 1), self._joints, axis=0)
        return states, np.tile(np.diag(self._weights), (jets.shape[1], 1))

    def _regressor(self, jets: np.ndarray) -> np.ndarray:
        return self._row(None, self._per_joint(jets))


def _assumed_noise(torque: np.ndarray) -> np.ndarray:
    """(n,) in proportion to each joint's torque, (rows, n), as larger drives are noisier."""
    size = np.sqrt(np.mean(torque**2, axis=0))
    return np.maximum(size / size.max(), 0.1) if size.any() else np.ones(len(size))


def _earlier_information(
    earlier: Mapping[str, Any],
    names: list[str],
    joints: tuple[str, ...],
    assumed: np.ndarray,
    regressor: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The earlier data's information on `names`, and the (n,) weights that it was gathered with.

    The regressor of a torque offset is 1, so its information is the joint's rows over its variance.
    Without offsets, the `assumed` weights are scaled so that random states inform about as much.
    """
    stored = {name: index for index, name in enumerate(earlier["names"])}
    # A parameter that the data says nothing about is not stored; it gets the row of zeros.
    matrix = np.pad(np.nan_to_num(np.array(earlier["matrix"], float)), (0, 1))
    kept = [stored.get(name, -1) for name in names]
    prior = matrix[np.ix_(kept, kept)]
    weights = np.sqrt(np.diag(matrix)[[stored.get(f"{joint}.offset", -1) for joint in joints]])
    if weights.all():
        return prior, weights
    random = np.mean(np.sum((regressor * assumed[:, None]) ** 2, axis=1), axis=0)
    both = (random > 0) & (np.diag(prior) > 0)
    factor = np.median(np.diag(prior)[both] / random[both]) if both.any() else 1.0
    return prior, assumed * np.sqrt(factor)


def _whitened_base(regressor: np.ndarray, size: np.ndarray) -> np.ndarray:
    """B, (P, r), for which `regressor` @ B has orthonormal columns and the same range."""
    norms = np.linalg.norm(regressor, axis=0) * size
    # A right angle that a description rounds leaves columns that are tiny but not zero.
    scale = size / np.maximum(norms, 0.1 * np.median(norms[norms > 1e-12 * norms.max()]))
    _, singular, directions = np.linalg.svd(regressor * scale, full_matrices=False)
    kept = singular > _RANK_TOLERANCE * singular[0]
    return scale[:, None] * directions[kept].T / singular[kept]
