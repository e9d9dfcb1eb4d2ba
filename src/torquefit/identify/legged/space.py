"""What the fit of a robot on its feet may change, and what it believes beforehand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from torquefit.estimation.bodies import BodySpace
from torquefit.estimation.convex import solve
from torquefit.estimation.normal import Normal
from torquefit.estimation.prior import DESCRIBED_TO, START_STRENGTH, Sizes, make_prior
from torquefit.estimation.selection import linear_evidence
from torquefit.estimation.space import Space
from torquefit.identify.legged.balance import FITTED, Balance
from torquefit.identify.legged.walks import Walk
from torquefit.robot.description import Robot
from torquefit.robot.setup.mechanism import BaseSetup
from torquefit.robot.setup.root import Setup

_SPREADS = {"torque.lead": 0.02, "torque.scale": 0.2, "speed.blur": 0.1, "imu.delay": 0.01}
_SPREADS |= {"imu.gyro_bias_*": 0.02, "imu.accel_bias_*": 0.2}
"""In SI units: what is usual for a legged robot's drives and IMU."""
_IMU_PLACE, _FOOT_RADIUS, _SQUASH = 0.25, 0.03, 0.01
"""In multiples of a leg's length: the spreads of an IMU's place and a foot's radius where nothing
states them, and of how far a stated foot gives way."""
_WEIGHED_TO, _LEAST_BLUR = 1e-3, 0.0101
_TRUNK = 0.03
"""The strength of the trunk's prior over a limb's: batteries, computers and loads ride on it."""
_LOOSENINGS = (1.0, 0.3, 0.1, 0.03)


@dataclass(frozen=True)
class LeggedSpace(BodySpace):
    """With masses that sum to `weighed`, if that is known. `start` is a feasible point."""

    start: np.ndarray
    weighed: float | None

    @property
    def _weighing(self) -> np.ndarray:
        """(P,) the slope of the total mass, in standard deviations of the weighing."""
        return self.parameters.having("mass") / (_WEIGHED_TO * (self.weighed or np.inf))

    def precision(self, values: np.ndarray) -> np.ndarray:
        return super().precision(values) + np.outer(*[self._weighing[self.searched]] * 2)

    def known(self, values: np.ndarray) -> np.ndarray:
        known, slope = super().known(values), self._weighing[self.searched]
        return known - np.outer(known @ slope, known @ slope) / (1 + slope @ known @ slope)

    def minimum(
        self, normal: Normal, weights: np.ndarray, start: np.ndarray, without: int | None = None
    ) -> np.ndarray:
        """The values that explain all folds of `normal` but `without`."""
        (gram, slope), weighing = normal.system(weights, without), self._weighing
        slope = slope + weighing * (1 / _WEIGHED_TO - weighing @ normal.values)
        return solve(gram + np.outer(weighing, weighing), slope, normal.values, self.prior, start)

    def without(self, dropped: np.ndarray) -> Self:
        """With the parameters in `dropped`, (P,), held where they start."""
        free = self.free & ~dropped
        return replace(self, free=free, prior=replace(self.prior, free=free))

    def evidence(self, term: np.ndarray, normal: Normal, weights: np.ndarray) -> float:
        """The log Bayes factor for the positive coefficients in `term`, (P,), all together."""
        own, (gram, slope) = self.searched, normal.system(weights)
        precision, block = self.precision(normal.values), np.ix_(own, own)
        pull = (slope - self.prior.derivatives(normal.values)[0])[own]
        hessian, group = gram[block] + precision, np.flatnonzero(term[own])
        target = hessian @ normal.values[own] + pull
        return float(linear_evidence(hessian, target, [group], self.spread[own], term[own])[0])

    def cross_validated(self, normal: Normal, weights: np.ndarray, start: np.ndarray) -> Self:
        """With the bodies held as loosely to their description as predicts the folds best."""

        def error(space: Self) -> float:
            fits = (space.minimum(normal, weights, start, f) for f in range(len(normal.counts)))
            return sum(normal.squares(x)[fold] @ weights for fold, x in enumerate(fits))

        priors = (replace(self.prior, strength=x * self.prior.strength) for x in _LOOSENINGS)
        return min((replace(self, prior=prior) for prior in priors), key=error)


def space_of(balance: Balance, walks: Sequence[Walk], robot: Robot, setup: Setup) -> LeggedSpace:
    """The payload is fixed unless `only` names it. The sensors stay free whatever that names."""
    parameters, physical, only = balance.parameters, balance.model.physical, setup.fit.only
    links = (link.name for link in robot.links.values() if not link.frame_only)
    solid = np.isin(parameters.index, [physical.tree.frame(link)[0] for link in links])
    free = parameters.having(*FITTED) & (~parameters.having("payload") | bool(only))
    free &= ~parameters.having("inertia") | solid
    spread, base = np.full(len(free), np.inf), setup.base or BaseSetup()
    for pattern, value in _sensor_spreads(balance, walks, base, bool(only)).items():
        spread[parameters.select([pattern])] = value
    settings = setup.fit.model_copy(update={"only": (*only, "sensors") if only else ()})
    lower = np.where(parameters.select(["speed.blur"]), _LEAST_BLUR, parameters.lower)
    plain = Space.of(parameters, free=free | np.isfinite(spread), lower=lower).restricted(settings)

    signals = [[x[w.use] for x in (w.tau(w.time), w.q, w.qd, w.qdd)] for w in walks]
    sizes = Sizes.among(*map(np.concatenate, zip(*signals, strict=True)))
    limits = plain.lower, plain.upper
    prior, start = make_prior(physical, plain.parameters, sizes, plain.free, limits)
    strength = prior.strength / START_STRENGTH / DESCRIBED_TO**2
    strength = strength * np.where(prior.bodies[:, 0] == 0, _TRUNK, 1.0)
    prior = replace(prior, spread=np.minimum(spread, prior.spread), strength=strength)
    arrays = {key: getattr(prior, key) for key in ("free", "lower", "upper", "centre", "spread")}
    return LeggedSpace.of(plain.parameters, prior=prior, start=start, weighed=base.mass, **arrays)


def _sensor_spreads(
    balance: Balance, walks: Sequence[Walk], base: BaseSetup, narrowed: bool
) -> dict[str, float]:
    """By pattern, for those that the logs can show."""
    spreads, stands = dict(_SPREADS), not all(walk.held for walk in walks)
    if not (base.mass and stands) or narrowed:
        del spreads["torque.scale"]
    if base.imu is None:
        spreads["imu.[xyz]"] = _IMU_PLACE * balance.leg
    if stands and not narrowed and not all(foot.sole for foot in balance.model.feet):
        described = any(foot.radius for foot in balance.model.feet)
        spreads["feet.radius"] = (_SQUASH if described else _FOOT_RADIUS) * balance.leg
    has_imu = any(walk.moves_by == "IMU" for walk in walks)
    return {key: value for key, value in spreads.items() if has_imu or not key.startswith("imu")}
