"""What the fit of a robot on its feet may change, and what it believes beforehand."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from torquefit.estimation.bodies import BodySpace
from torquefit.estimation.convex import solve
from torquefit.estimation.linear import inverse
from torquefit.estimation.normal import Normal
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.prior import DESCRIBED_TO, START_STRENGTH, Sizes, make_prior
from torquefit.estimation.selection import linear_evidence
from torquefit.estimation.space import Space
from torquefit.identify.legged.balance import FITTED, Balance
from torquefit.identify.legged.walks import Walk
from torquefit.numerics.arrays import Array, Float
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
AS_WEIGHED = 3 * _WEIGHED_TO
"""A mass within this share of the weighed one is that one."""
_ALIKE = 0.1
"""The least share by which the values of like drives are taken to differ."""
_TRUNK = 0.03
"""The strength of the trunk's prior over a limb's: batteries, computers and loads ride on it."""
_LOOSENINGS = (1.0, 0.3, 0.1, 0.03)


@dataclass(frozen=True)
class LeggedSpace(BodySpace):
    """With further knowledge `sums` · θ = `totals` ± 1, such as a weighed mass.

    `start` is a feasible point, and `alike_drives` are groups of parameters that one kind of part
    has in several limbs.
    """

    start: np.ndarray
    sums: Float[Array, "k p"]
    totals: Float[Array, " k"]
    alike_drives: Sequence[np.ndarray]

    def precision(self, values: np.ndarray) -> np.ndarray:
        return super().precision(values) + self.sums.T[self.searched] @ self.sums[:, self.searched]

    def known(self, values: np.ndarray) -> np.ndarray:
        known, sums = super().known(values), self.sums[:, self.searched]
        along = sums @ known
        return known - along.T @ np.linalg.solve(np.eye(len(sums)) + along @ sums.T, along)

    def minimum(
        self, normal: Normal, weights: np.ndarray, start: np.ndarray, without: int | None = None
    ) -> np.ndarray:
        """The values that explain all folds of `normal` but `without`."""
        gram, slope = normal.system(weights, without)
        slope = slope + (self.totals - self.sums @ normal.values) @ self.sums
        return solve(gram + self.sums.T @ self.sums, slope, normal.values, self.prior, start)

    def pooled(self, normal: Normal, weights: np.ndarray, values: np.ndarray) -> Self:
        """With like drives held together, as closely as their `values` agree."""
        own, variance, rows = self.searched, np.zeros(len(values)), []
        hessian = normal.system(weights)[0][np.ix_(own, own)] + self.precision(values)
        variance[own] = inverse(hessian).diagonal()
        for group in (g for g in self.alike_drives if self.free[g].all() and values[g].any()):
            scatter = values[group].var(ddof=1) - variance[group].mean()
            spread = np.sqrt(max(scatter, np.square(_ALIKE * values[group].mean())))
            members = np.eye(len(values))[group]
            rows += list((members - members.mean(axis=0)) / spread)
        totals = np.append(self.totals, np.zeros(len(rows)))
        return replace(self, sums=np.vstack([self.sums, *rows]), totals=totals)

    def without(self, dropped: np.ndarray) -> Self:
        """With the parameters in `dropped`, (P,), held where they start."""
        free = self.free & ~dropped
        return replace(self, free=free, prior=replace(self.prior, free=free))

    def evidence(self, term: np.ndarray, normal: Normal, weights: np.ndarray) -> float:
        """The log Bayes factor for the positive coefficients in `term`, (P,), all together."""
        own, (gram, slope) = self.searched, normal.system(weights)
        precision, block = self.precision(normal.values), np.ix_(own, own)
        slope = slope + (self.totals - self.sums @ normal.values) @ self.sums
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
    known = _weighing(parameters, base.mass, setup.payload.mass)
    return LeggedSpace.of(
        plain.parameters, prior=prior, start=start, alike_drives=_alike(balance), **known, **arrays
    )


def _weighing(
    parameters: ParameterSet, mass: float | None, stated_payload: float
) -> dict[str, np.ndarray]:
    """The `sums` and `totals` of a robot that weighs `mass`, if that is known.

    A setup keeps its mass for later fits. So a mass that the start's bodies already have, alone or
    with the stated payload, was weighed before any other load came on, and says nothing of that.
    """
    if not mass:
        return {"sums": np.zeros((0, len(parameters.values))), "totals": np.zeros(0)}
    counted, total = parameters.having("mass"), mass
    bodies = counted & parameters.having("inertia")
    for carried in (0.0, stated_payload):
        if abs(parameters.values[bodies].sum() + carried - mass) < AS_WEIGHED * mass:
            counted, total = bodies, mass - carried
    error = _WEIGHED_TO * mass
    return {"sums": counted[None] / error, "totals": np.array([total / error])}


def _alike(balance: Balance) -> list[np.ndarray]:
    """Joints are alike if they have one place in limbs of one build, and so carry the same mass."""
    physical, parameters = balance.model.physical, balance.parameters
    tree, kinds = physical.tree, defaultdict(list)
    for joint in range(len(tree.joints)):
        body = tree.coordinates.index(joint)
        carried = [body in tree.support(other) for other in range(len(tree.bodies))]
        mass = f"{physical.inertia[carried, 0].sum():.2g}"
        kinds[len(tree.support(body)), sum(carried), mass].append(joint)
    return [
        np.flatnonzero(parameters.having(key) & np.isin(parameters.index, joints))
        for joints in kinds.values()
        for key in ("rotor", "viscous", "coulomb", "memory")
        if len(joints) > 1
    ]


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
