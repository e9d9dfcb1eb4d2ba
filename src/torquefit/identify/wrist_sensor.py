"""Weigh a tool with a force/torque sensor that sits in the frame of its link.

With that frame's pose T, the tool's pseudo-inertia J and A = T⁻¹ (T̈ − gravity), the matrix A J
holds the force on the tool in its last column, and the moment in its skew part. So the reading is
linear in the tool's ten parameters and the sensor's six offsets.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.estimation.misfit import misfit_of
from torquefit.estimation.posterior import Posterior, Value
from torquefit.identify.physical.payload import CENTRAL, central_values
from torquefit.logs.conditioning import MIN_ROWS, derivatives
from torquefit.mechanics.kinematics import frame_pose
from torquefit.mechanics.tree import Tree
from torquefit.numerics.arrays import Array, Float
from torquefit.robot import inertia

WRENCH = ("fx", "fy", "fz", "tx", "ty", "tz")
_UNITS = (*inertia.UNITS, *["N"] * 3, *["Nm"] * 3)
_NAMES = (*(f"payload.{name}" for name in inertia.NAMES), *(f"sensor.{name}" for name in WRENCH))
_CUTOFFS = (2.0, 4.0, 8.0, 16.0)
_FOLDS = 5
_SLOWEST_STEP, _FASTEST = 0.2, 20.0
"""Rows that are more seconds apart, or more rad/s, are separate poses and no motion."""
_REACH = 0.3
"""In m. Before the logs, a tool's mass may lie about this far from the sensor."""
_LOOSE = 1e3
"""In kg, N and Nm: what is known beforehand of the mass and the offsets."""


class Readings(NamedTuple):
    """The sensor's `wrench`, and from a cutoff in Hz to the upper three rows of each row's A."""

    source: str
    wrench: Float[Array, "rows 6"]
    motion: Callable[[float], np.ndarray]
    moves: bool


def at_rest(source: str, wrench: np.ndarray, gravity: np.ndarray) -> Readings:
    """From the `gravity` in the sensor's frame at each pose, (rows, 3) in m/s²."""
    motion = np.concatenate([np.zeros((len(wrench), 3, 3)), -gravity[..., None]], axis=2)
    return Readings(source, wrench, lambda _: motion, False)


def on_robot(
    source: str,
    wrench: np.ndarray,
    time: np.ndarray | None,
    q: np.ndarray,
    tree: Tree,
    link: str,
    gravity: np.ndarray,
) -> Readings:
    """From the robot's positions. Without a `time`, the rows are poses at rest."""

    def felt(_: None, jet: Array) -> Array:
        def pose(t: Array) -> Array:
            return jnp.column_stack(
                frame_pose(tree, jet[0] + t * jet[1] + t * t / 2 * jet[2], link)
            )

        rate = lambda t: jax.jvp(pose, (t,), (1.0,))[1]  # noqa: E731
        return pose(0.0)[:, :3].T @ jax.jvp(rate, (0.0,), (1.0,))[1].at[:, 3].add(-gravity)

    runs, kernel = [], native.map_rows(felt)
    if time is not None:
        steps, dt = np.abs(np.diff(q, axis=0)).max(axis=1), np.diff(time)
        beside = np.maximum(np.roll(steps, 1), np.roll(steps, -1))
        leaps = (dt > _SLOWEST_STEP) | (steps > _FASTEST * dt) | (steps > 0.01 + 10 * beside)
        runs = [
            x for x in np.split(np.arange(len(q)), 1 + np.flatnonzero(leaps)) if len(x) > MIN_ROWS
        ]

    def motion(cutoff: float) -> np.ndarray:
        jets = np.stack([q, 0 * q, 0 * q], axis=1)
        for rows in runs:
            jets[rows, 1:] = np.stack(derivatives(time[rows], q[rows], cutoff, (1, 2)), axis=1)  # type: ignore[index]
        return kernel(None, jets)

    return Readings(source, wrench, motion, bool(runs))


def _regressor(motion: np.ndarray) -> np.ndarray:
    """(rows, 6, 16), for the force and the moment on the tool."""
    products = np.einsum("rij,pjk->rikp", motion, inertia.pseudo_inertia(np.eye(10)))
    moment = products[:, [2, 0, 1], [1, 2, 0]] - products[:, [1, 2, 0], [2, 0, 1]]
    offsets = np.broadcast_to(np.eye(6), (len(motion), 6, 6))
    return np.concatenate([np.concatenate([products[:, :, 3], moment], axis=1), offsets], axis=2)


@dataclass(frozen=True)
class Weighing:
    """The tool and the offsets. `sign` is −1 for a sensor that reads the tool's pull on it.

    `measured` and `predicted`, (rows, 6), are of rows that had no say in that prediction.
    """

    posterior: Posterior
    sign: float
    measured: np.ndarray
    predicted: np.ndarray

    def central(self) -> dict[str, Value]:
        """The mass, the centre, and the inertia about it, in the order of a setup's `[payload]`."""
        found, (values, slopes) = {}, central_values(self.posterior.values[:10])
        for (name, unit), value, slope in zip(CENTRAL, values, slopes, strict=True):
            judged = self.posterior.of(dict(zip(_NAMES[:10], slope, strict=True)), unit)
            found[name] = judged._replace(value=value)
        return found

    @property
    def offsets(self) -> dict[str, Value]:
        """What the sensor reads without a load."""
        return {name: self.posterior[f"sensor.{name}"] for name in WRENCH}


def weigh(training: Sequence[Readings], validation: Sequence[Readings]) -> Weighing:
    """Weighted least squares. Without `validation`, each fifth is predicted from the others."""

    def table(logs: Sequence[Readings], cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        design = _regressor(np.concatenate([log.motion(cutoff) for log in logs]))
        wrench = np.concatenate([log.wrench for log in logs])
        kept = np.isfinite(design).all(axis=(1, 2)) & np.isfinite(wrench).all(axis=1)
        if kept.sum() < _FOLDS:
            raise InputError(f"{logs[0].source}: has under {_FOLDS} whole rows. Record more poses.")
        return design[kept], wrench[kept]

    def solved(
        design: Any, wrench: Any, weights: Any, spread: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        weighted = (design * np.sqrt(weights)[:, None] * spread).reshape(-1, len(spread))
        gain = np.linalg.inv(weighted.T @ weighted + np.eye(len(spread)))
        values = spread * (gain @ (weighted.T @ (wrench * np.sqrt(weights)).ravel()))
        return values, gain * np.outer(spread, spread)

    def rough(cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        design, wrench = table(training, cutoff)
        values = solved(design, wrench, np.ones(6), np.full(16, _LOOSE))[0]
        return values, design, wrench

    moves = any(log.moves for log in training)
    tried = {cutoff: rough(cutoff) for cutoff in _CUTOFFS[: None if moves else 1]}
    cutoff = min(
        tried,
        key=lambda c: np.log(np.var(tried[c][2] - tried[c][1] @ tried[c][0], 0) + 1e-24).sum(),
    )
    values, design, wrench = tried[cutoff]
    sign = float(np.sign(values[0]) or 1)
    design[..., :10] *= sign
    values[:10] *= sign
    spread = (
        np.array([_LOOSE, *values[0] * _REACH ** np.repeat([1, 2], [3, 6]), *[_LOOSE] * 6]) + 1e-9
    )
    signals = {f"the acceleration along {axis}": design[:, i, 0] for i, axis in enumerate("xyz")}
    signals["the time"] = np.arange(len(wrench))
    for _ in range(2):
        # Few rows leave a residual that is smaller than the noise.
        residual = (wrench - design @ values) / np.sqrt(max(1 - 2 / len(wrench), 0.5))
        floor = 1e-9 * (-1) ** np.arange(len(wrench))[:, None]
        misfit = misfit_of(WRENCH, residual + floor, signals, wrench.std(axis=0), in_time=moves)
        values, covariance = solved(design, wrench, misfit.weights, spread)
    if not values[0] > 3 * covariance[0, 0] ** 0.5:
        raise InputError(
            f"{training[0].source}: the tool's weight cannot be told from the sensor's offsets. "
            "Turn the wrist so that gravity acts along all three of its axes."
        )
    if validation:
        tested, measured = table(validation, cutoff)
        predicted = tested @ (values * np.repeat([sign, 1], [10, 6]))
    else:
        fold, measured = np.arange(len(wrench)) * _FOLDS // len(wrench), wrench
        fits = (
            solved(design[fold != k], wrench[fold != k], misfit.weights, spread)
            for k in range(_FOLDS)
        )
        predicted = np.concatenate([design[fold == k] @ fit[0] for k, fit in enumerate(fits)])
    values[:10], spread[0] = _possible(values[:10]), values[0]
    bounds = np.multiply.outer([-1, 1], np.full(16, np.inf))
    posterior = Posterior(
        _NAMES,
        _UNITS,
        values,
        0 * values,
        *bounds,
        covariance,
        np.diag(spread**2),
        misfit,  # type: ignore[arg-type, call-arg]
    )
    return Weighing(posterior, sign, measured, predicted)


def _possible(parameters: np.ndarray) -> np.ndarray:
    """The body of this mass and centre whose second moments are nearest, and none negative."""
    mass, centre, tensor = inertia.to_central(parameters)
    moments, axes = np.linalg.eigh(np.trace(tensor) / 2 * np.eye(3) - tensor)
    second = axes * np.maximum(moments, 1e-6 * mass) @ axes.T
    return inertia.from_central(mass, centre, np.trace(second) * np.eye(3) - second)
