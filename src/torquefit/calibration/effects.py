"""Which effects beyond geometry the poses support.

All that may be there is fitted together, so that no effect hides another or passes for noise. The
evidence for each then follows from that one fit's normal equations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit, logsumexp
from scipy.stats import rankdata

from torquefit.calibration.misfit import joint_shares, pooled, pose_misfit
from torquefit.calibration.noise import joint_effects
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import FIRST_ORDER, with_ripple, with_terms
from torquefit.calibration.solve import KinematicEstimate, solve, whitened
from torquefit.estimation.linear import bounded_step, solve_positive
from torquefit.estimation.selection import linear_evidence, select_terms


class Effect(NamedTuple):
    """Groups of parameters, and the probability beforehand that a robot shows them."""

    groups: tuple[str, ...]
    chance: float


_SURE, _EVEN, _RARE = 0.99, 0.5, 0.05
EFFECTS = {
    "compliance": Effect(("compliance",), _SURE),
    "tool mass": Effect(("tool_mass",), _EVEN),
    "bending": Effect(("bending",), _EVEN),
    "backlash": Effect(("backlash",), _EVEN),
    "temperature": Effect(("expansion", "drift"), _EVEN),
    "gear ratio": Effect(("ratio",), _RARE),
    "gear error": Effect(("harmonics",), _RARE),
    "ripple": Effect(("ripple",), _RARE),
    "learned": Effect(("learned",), _RARE),
}
"""Every robot sags. Free functions of the angles can imitate what they are not."""
MANY = ("ripple", "learned")
"""Effects whose hundreds of coefficients mean nothing one by one."""
_TIE = 0.01
"""In log odds. An effect of which the poses say nothing is left out, whatever the rounding."""
_SIZES = (0.3, 1.0, 3.0)
"""An effect is as likely to have each of these multiples of its expected size."""
_BANDS, _CLEARLY = (8, 16, 24, 32, 48, 64), 3.0
"""The last orders of the bands in which ripple is looked for, and the deviations that show it."""


class EffectTrial(NamedTuple):
    """The mean distance in m on unseen regions, without and with an effect, and its log odds."""

    without: float
    including: float
    used: bool
    evidence: float


@dataclass(frozen=True)
class Selection:
    """The fit with all effects, linearised, and those of them that are `used`.

    Attributes:
        gram, target: Σ w JᵀJ and Σ w Jᵀ(r + J x) over the free parameters of `full`.
        members: For each effect that the poses can show, its places among those parameters.
    """

    full: KinematicEstimate
    poses: Poses
    gram: np.ndarray
    target: np.ndarray
    members: dict[str, np.ndarray]
    used: tuple[str, ...]

    def evidence(self, name: str, /) -> np.ndarray:
        """The log odds of the effect, beside the others that are used."""
        sags = {"compliance", "bending"} & set(self.used)
        if name == "tool mass" and not sags:
            return np.array([-np.inf])
        space, own = self.full.space, self.members[name]
        others = self._kept([each for each in self.used if each != name])
        hessian = self.gram[np.ix_(others, others)] + np.diag(
            space.spread[space.free][others] ** -2
        )
        across = self.gram[np.ix_(others, own)]
        taken = solve_positive(hessian, across).T
        gram = self.gram[np.ix_(own, own)] - taken @ across
        target = self.target[own] - taken @ self.target[others]
        expected = self.full.unknowns.space.spread[space.free][own]
        positive, whole = space.lower[space.free][own] == 0, [np.arange(len(own))]
        factors = [
            linear_evidence(gram + np.diag(spread**-2), target, whole, spread, positive)
            for spread in np.outer(_SIZES, expected)
        ]
        return logsumexp(factors, axis=0, b=1 / len(_SIZES)) + logit(EFFECTS[name].chance) - _TIE

    def having(self, name: str, owners: np.ndarray, /) -> Self:
        """With or without the effect. The robot as a whole is its one owner."""
        used = tuple(x for x in self.members if (owners[0] if x == name else x in self.used))
        return self if used == self.used else replace(self, used=used)

    def estimate(self, names: Sequence[str]) -> KinematicEstimate:
        """The linearised fit with the effects `names`."""
        kept, free = self._kept(names), np.zeros_like(self.full.space.free)
        free[np.flatnonzero(self.full.space.free)[kept]] = True
        return self.full.at(free, self._solution(kept))

    def trials(self, fold: np.ndarray) -> dict[str, EffectTrial]:
        """What each effect buys beside those that are used, with each `fold` left out in turn."""
        full, poses = self.full, self.poses
        sums, x = full.normal(poses, fold).sums[0], full.space.values[full.space.free]
        errors, jacobian = full.errors(poses)[:, :3], full.jacobian(poses)[:, :3]
        spread, lower = full.space.spread[full.space.free], full.space.lower[full.space.free]
        toggled = {name: self._kept({*self.used} ^ {name}) for name in self.members}
        # What rests on its bound with all folds stays there without one.
        sets = {"": self._kept(self.used), **toggled}
        sets = {name: kept[self._solution(kept) > lower[kept]] for name, kept in sets.items()}
        distances = dict.fromkeys(sets, 0.0)
        for each in np.unique(fold).tolist():
            total, rows = sums.total(each), fold == each
            gram, left, slopes = total[:-1, :-1], errors[rows], jacobian[rows]
            hessian, target = gram + np.diag(spread**-2), gram @ x + total[:-1, -1]
            for name, kept in sets.items():
                step = -x
                step[kept] += solve_positive(hessian[np.ix_(kept, kept)], target[kept])
                distances[name] += np.linalg.norm(left + slopes @ step, axis=1).sum() / len(poses)
        return {
            name: EffectTrial(
                distances[name if name in self.used else ""],
                distances["" if name in self.used else name],
                name in self.used,
                odds,
            )
            for name in self.members
            if (odds := float(self.evidence(name)[0])) > -np.inf
        }

    def _kept(self, names: Sequence[str] | set[str]) -> np.ndarray:
        """The places of the geometry's parameters and of those of the effects `names`."""
        kept = np.ones(len(self.target), bool)
        for name in self.members.keys() - names:
            kept[self.members[name]] = False
        return np.flatnonzero(kept)

    def _solution(self, kept: np.ndarray) -> np.ndarray:
        """The most probable values of the `kept` parameters, with all others at zero."""
        space = self.full.space
        x, spread, lower = (a[space.free][kept] for a in (space.values, space.spread, space.lower))
        hessian = self.gram[np.ix_(kept, kept)] + np.diag(spread**-2)
        return x + bounded_step(hessian, hessian @ x - self.target[kept], lower - x, np.inf + x)


def select_effects(geometry: KinematicEstimate, poses: Poses, allowed: Sequence[str]) -> Selection:
    """Decide on each of the `allowed` effects, from a fit of the `geometry` to these poses."""
    full = _with_all(geometry, poses, allowed)
    free, among = full.space.free, full.residual.among
    members = {name: np.flatnonzero(among(EFFECTS[name].groups)[free]) for name in allowed}
    members = {name: own for name, own in members.items() if len(own)}
    total = full.normal(poses).sums[0].total()
    total = (total - _hidden_play(full, poses)) * pooled(pose_misfit(full, poses)).weights
    gram = total[:-1, :-1]
    target = gram @ full.space.values[free] + total[:-1, -1]
    # The least plausible go first, so that an effect with a physical cause keeps what both explain.
    return select_terms(
        Selection(full, poses, gram, target, members, (*members,)), [*members][::-1]
    )


def _with_all(
    geometry: KinematicEstimate, poses: Poses, allowed: Sequence[str]
) -> KinematicEstimate:
    """The fit with every effect. Ripple is looked for before and after the smooth ones."""
    estimate = geometry.within(with_terms(geometry.unknowns, poses))
    highest = np.zeros(len(estimate.model.tree.bodies))
    for names in (["compliance"], EFFECTS.keys() - MANY, MANY):
        if names is MANY and highest.any():
            estimate = estimate.within(with_ripple(estimate.unknowns, highest))
        groups = (group for name in names if name in allowed for group in EFFECTS[name].groups)
        if (trial := estimate.freeing(*groups)).space.free.sum() > estimate.space.free.sum():
            estimate = solve(trial, poses, settled=0.2)
        if names is not MANY and "ripple" in allowed:
            highest = np.maximum(highest, _highest_orders(estimate, poses))
    return estimate


def play_covariance(estimate: KinematicEstimate, poses: Poses) -> np.ndarray:
    """(P, P) of what play of unknown direction may have added to the fitted values."""
    free, spread = estimate.space.free, estimate.space.spread
    hessian = estimate.normal(poses).sums[0].total()[:-1, :-1] + np.diag(spread[free] ** -2)
    shifts = np.zeros((len(free), len(estimate.model.tree.bodies)))
    shifts[free] = solve_positive(hessian, _play_equations(estimate, poses)[1][:, :-1].T)
    return shifts @ shifts.T


def _hidden_play(estimate: KinematicEstimate, poses: Poses) -> np.ndarray:
    """The part of the normal equations that play of unknown direction could account for."""
    own, across = _play_equations(estimate, poses)
    return across.T @ solve_positive(own + np.eye(len(own)), across)


def _play_equations(estimate: KinematicEstimate, poses: Poses) -> tuple[np.ndarray, np.ndarray]:
    """Σ w BᵀB and Σ w Bᵀ[J, −r], where B is the mean effect of each joint's play at its full size.

    A joint comes to a high position mostly from below: with F the share of the poses that lie
    lower, its direction is 2 F − 1 on average. So play looks like a wrong gear ratio. The rest of
    it is scatter, with two thirds of its square, which tells how large it can be.
    """
    model, size = estimate.model, estimate.noise.size
    angles, whitening = model.strain(poses.q).position, estimate.whitening(poses)
    mean = (2 * rankdata(angles, axis=0) - 1) / len(poses) - 1
    sizes = np.sqrt(1.5 * estimate.noise.variances[size:])
    deviations, weights = whitened(whitening, estimate.errors(poses))
    play = whitening @ (joint_effects(model, poses)[:, :size] * (mean * sizes)[:, None])
    weighted = (play * weights[:, None, None]).reshape(-1, len(sizes)).T
    table = np.dstack([whitening @ estimate.jacobian(poses), -deviations])
    return weighted @ play.reshape(-1, len(sizes)), weighted @ table.reshape(-1, table.shape[2])


def _highest_orders(estimate: KinematicEstimate, poses: Poses) -> np.ndarray:
    """(bodies,) the end of the highest band in which each joint's errors have more than noise.

    With a the joint's share of each whitened error and h its variance, |Σ a exp(i k q)|² / Σ h has
    a mean and a deviation of 1 under noise. A band's mean has one such value for each order that
    the joint's range can tell apart.
    """
    shares, variances = joint_shares(estimate, poses)
    angles = estimate.model.strain(poses.q).position
    highest, turns = np.zeros(angles.shape[1]), np.minimum(np.ptp(angles, axis=0) / (2 * np.pi), 1)
    for below, last in pairwise((FIRST_ORDER - 1, *_BANDS)):
        waves = np.exp(1j * np.arange(below + 1, last + 1)[:, None, None] * angles)
        power = np.mean(np.abs((waves * shares).sum(axis=1)) ** 2, axis=0)
        chance = 1 + _CLEARLY / np.sqrt(np.maximum((last - below) * turns, 1))
        highest[power > chance * variances.sum(axis=0)] = last
    return highest * ~np.array(estimate.model.tree.sliding)
