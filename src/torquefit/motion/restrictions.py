"""Every restriction on a motion, and the last check of each motion that is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from torquefit.errors import JobError
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.robot.limits import Limits
from torquefit.robot.setup.root import Setup

Torque = Callable[[Motion, np.ndarray], np.ndarray]
"""From a motion, (rows, n), and the time since the previous row, (rows,), to torque, (rows, n)."""

RATES = ("velocity", "acceleration", "jerk")


@dataclass(frozen=True)
class Violation:
    """The worst breach of one limit by one joint or drive: `value` at `time`, in SI units."""

    quantity: str
    joint: str
    time: float
    value: float
    limit: float

    def __str__(self) -> str:
        return (
            f"{self.joint}: {self.quantity} {self.value:.4g} at {self.time:.3f} s is beyond "
            f"its limit of {self.limit:.4g}"
        )


@dataclass(frozen=True)
class Restrictions:
    """The `limits` of k `axes`: the n `joints`, and then each drive that turns with several.

    An axis is at `matrix` q + `offset`, and takes the torque `load` τ. Both matrices are (k, n).
    A locked joint's range is its lock.
    """

    joints: tuple[str, ...]
    axes: tuple[str, ...]
    matrix: np.ndarray
    offset: np.ndarray
    load: np.ndarray
    limits: Limits
    torque: Torque | None = None

    @classmethod
    def of(
        cls, setup: Setup, joints: Sequence[str], limits: Limits, torque: Torque | None = None
    ) -> Self:
        """From the joints' `limits`, and the locks and the coupling of `setup`.

        A drive whose limit is not stated keeps to what its own joint alone asks of it at that
        joint's limit, which is all that it is known to do.
        """
        locks = np.array([setup.joint(name).lock for name in joints], float)
        lower, upper = np.where(np.isnan(locks), [limits.lower, limits.upper], locks)
        limits = replace(limits, lower=lower, upper=upper)
        columns = {each.name: [*getattr(limits, each.name)] for each in fields(Limits)}
        axes, identity = list(joints), np.eye(len(joints))
        matrix, load, offset = [*identity], [*identity], [0.0] * len(joints)
        coupling = setup.coupling
        for index, name in enumerate(coupling.joints if coupling else ()):
            assert coupling
            whole, stated = np.array(coupling.matrix), dict(coupling.drives.get(name, {}))
            chosen = np.array(
                [[own == joint for joint in joints] for own in coupling.joints], float
            )
            held, taken = ~chosen.any(axis=1), np.linalg.inv(whole)[:, index]
            row, share = whole[index] @ chosen, taken @ chosen
            if not row.any() or (
                np.count_nonzero(row) + np.count_nonzero(share) < 3 and not stated
            ):
                continue
            own = joints.index(name) if row @ chosen[index] else int(np.argmax(np.abs(row)))
            usual = {key: abs(row[own]) * getattr(limits, key)[own] for key in RATES}
            if share[own]:
                usual["torque"] = abs(share[own]) * limits.torque[own]
            usual |= {key: value for key, value in stated.items() if value is not None}
            if taken[held].any():  # The torque of a joint that is held is not known here.
                usual.pop("torque", None)
            for key, column in columns.items():
                column.append(usual.get(key, -np.inf if key == "lower" else np.inf))
            parked = [setup.joint(each).lock or 0.0 for each in coupling.joints]
            axes.append(f"the drive of {name}")
            matrix.append(row)
            load.append(share)
            offset.append((whole[index] * held) @ parked)
        limits = Limits(**{key: np.array(column) for key, column in columns.items()})
        arrays = map(np.array, (matrix, offset, load))
        torque = torque if np.isfinite(limits.torque).any() else None
        return cls(tuple(joints), tuple(axes), *arrays, limits, torque)  # type: ignore[call-arg, arg-type]

    def of_joints(self) -> Limits:
        """The limits of the joints alone."""
        return Limits(**{key: x[: len(self.joints)] for key, x in vars(self.limits).items()})

    def positions(self, q: np.ndarray) -> np.ndarray:
        """Of the axes, (rows, k)."""
        return q @ self.matrix.T + self.offset

    def values(self, time: np.ndarray, motion: Motion) -> dict[str, np.ndarray]:
        """What the symmetric limits apply to, (rows, k) each, by the field names of `Limits`."""
        rates = zip(RATES, motion[1:], strict=False)
        values = {name: rate @ self.matrix.T for name, rate in rates if rate is not None}
        if self.torque is not None:
            values["torque"] = self.torque(motion, steps(time)) @ self.load.T
        return values

    def shares(self, time: np.ndarray, motion: Motion) -> dict[str, np.ndarray]:
        """The `values` over their limits; NaN where there is none."""
        limits = {key: np.where(np.isinf(x), np.nan, x) for key, x in vars(self.limits).items()}
        return {name: x / limits[name] for name, x in self.values(time, motion).items()}

    def violations(self, trajectory: Trajectory, tolerance: float = 1e-6) -> list[Violation]:
        """Each limit that an axis exceeds by more than the fraction `tolerance`."""
        limits, found = self.limits, []
        bands = {"position": (self.positions(trajectory.motion.q), limits.lower, limits.upper)}
        for name, values in self.values(trajectory.time, trajectory.motion).items():
            bands[name] = (values, -getattr(limits, name), getattr(limits, name))
        for quantity, (values, lower, upper) in bands.items():
            for axis, series, low, high in zip(self.axes, values.T, lower, upper, strict=True):
                excess = np.maximum(series - high, low - series)
                row = int(np.argmax(excess))
                limit = float(high if series[row] > high else low)
                if np.isnan(series[row]) or excess[row] > (tolerance + 1e-12) * (
                    abs(limit) or 1e-6
                ):
                    time, value = float(trajectory.time[row]), float(series[row])
                    found.append(Violation(quantity, axis, time, value, limit))
        return found

    def allows(self, q: np.ndarray) -> np.ndarray:
        """(rows,) whether the robot may stand in each posture."""
        positions, limits = self.positions(q), self.limits
        allowed = (limits.lower - 1e-9 <= positions) & (positions <= limits.upper + 1e-9)
        if self.torque is not None:
            still = Motion(q, *[np.zeros_like(q)] * 4)
            allowed &= np.abs(self.torque(still, np.zeros(len(q))) @ self.load.T) <= limits.torque
        return allowed.all(axis=1)

    def check(self, trajectory: Trajectory, tolerance: float = 1e-6) -> None:
        """The last check, before a motion is handed over."""
        for violation in self.violations(trajectory, tolerance):
            raise JobError(f"The last check failed ({violation}), so nothing was written.")
