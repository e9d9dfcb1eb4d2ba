"""Joints whose torque is off scale, and which would ruin the masses that all joints share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.diagnosis.scale import USUAL_GAINS
from torquefit.estimation.linear import solve_positive
from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate, least_squares, linear_only
from torquefit.identify.physical.linearise import Linearisation

_SUSPECT = 1.5
"""A described mass that is off by this factor is worth a look for a bad joint."""
_SLIGHT = 0.02
"""A link with less than this share of the arm's mass is often described carelessly."""
_RELIEF = 1.25
"""A bad joint multiplies another joint's error by at least this."""
_UNEXPLAINED = 2.0
"""Once the others have set the masses, its own error grows by at least this factor."""


def without_bad_joints(
    linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]
) -> tuple[Estimate, tuple[Run, ...], np.ndarray]:
    """The estimate and runs without the joints that ruin the others, and (n,) which those are.

    A torque in the wrong unit can be fitted closely by absurd masses, and its small residual then
    gives it most of the weight. Such joints are left out if the masses and the other joints both
    recover without them, and they cannot be explained with the masses that those find.

    Several mask each other, as each alone keeps the masses absurd. So where no single joint is to
    blame, those are tried together whose gain against the starting masses is too low, or too high.
    """
    ignored, start = np.zeros(len(estimate.scale), bool), estimate.normal.values
    while (distortion := _distortion(linearisation, estimate)) >= np.log(_SUSPECT):
        suspects = ~ignored & _could_relieve(linearisation, estimate)
        suspects &= ignored.sum() < len(ignored) // 2
        singles = np.eye(len(ignored), dtype=bool)[suspects]
        left, bad = _best_to_drop(linearisation, estimate, singles, ignored)
        if left >= np.log(_SUSPECT):
            gains = _gains(linearisation, start, runs)
            low, high = ~ignored & (gains < USUAL_GAINS[0]), ~ignored & (gains > USUAL_GAINS[1])
            groups = np.unique([low, high, low | high], axis=0)
            together = _best_to_drop(linearisation, estimate, groups[groups.sum(1) > 1], ignored)
            left, bad = min((left, bad), together, key=lambda pair: pair[0])
        if left > distortion / 2:
            break
        ignored |= bad
        runs = [replace(run, weight=~ignored * np.ones_like(run.tau)) for run in runs]
        estimate = least_squares(linearisation, runs, estimate.prior, start, estimate.scale)
    return estimate, tuple(runs), ignored


def mass_ratios(linearisation: Linearisation, values: np.ndarray) -> dict[str, float]:
    """Fitted over stated mass, by link. The last may carry a tool, and so may only lose mass."""
    parameters = linearisation.parameters
    masses = np.flatnonzero(parameters.having("mass") & parameters.having("inertia"))
    stated, last = parameters.values[masses], linearisation.model.payload_body
    return {
        parameters.entries[index].owner: min(values[index] / mass, 1 if body == last else np.inf)
        for body, (index, mass) in enumerate(zip(masses, stated, strict=True))
        if mass > _SLIGHT * stated.sum()
    }


def _distortion(linearisation: Linearisation, estimate: Estimate) -> float:
    """The largest |log| of a mass ratio."""
    ratios = list(mass_ratios(linearisation, estimate.values).values())
    return float(np.abs(np.log(np.maximum(ratios, np.finfo(float).tiny))).max(initial=0))


def _could_relieve(linearisation: Linearisation, estimate: Estimate) -> np.ndarray:
    """(n,) the joints that share a parameter with one whose error could fall by `_RELIEF`.

    No joint can do better than with all of its parameters to itself. That bound spares most fits.
    """
    normal, linear = estimate.normal, linear_only(linearisation, estimate)
    reads, least = np.zeros((len(normal.columns), len(linear))), []
    for own, columns, sums in zip(reads, normal.columns, normal.sums, strict=True):
        total = sums.total()
        kept = np.flatnonzero(linear[columns] & (total.diagonal()[:-1] > 0))
        own[columns[kept]], slope = 1, total[kept, -1]
        least.append(total[-1, -1] - slope @ solve_positive(total[np.ix_(kept, kept)], slope))
    best = np.maximum(least, 0) / normal.rows + estimate.floor
    harmed = normal.variance(estimate.values) + estimate.floor >= _RELIEF**2 * best
    shares = (reads @ reads.T > 0) & ~np.eye(len(reads), dtype=bool)
    return shares @ harmed


def _gains(linearisation: Linearisation, values: np.ndarray, runs: Sequence[Run]) -> np.ndarray:
    """(n,) the factor on the bodies' torque at `values` that suits each joint, taken by itself.

    Each has its own friction and rotor, but no offset: that could stand for a lift's whole load.
    """
    drives = linearisation.parameters.having("friction", "rotor") & linearisation.parameters.linear
    tables = []
    for run in runs:
        rigid = linearisation.predict(np.where(drives, 0.0, values), run)
        qd, qdd = run.motion.qd, run.motion.qdd
        tables.append(np.stack([rigid, np.sign(qd), qd, qdd, run.tau], -1)[run.use])
    by_joint = np.concatenate(tables).swapaxes(0, 1)
    return np.array([np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0][0] for rows in by_joint])


def _best_to_drop(
    linearisation: Linearisation, estimate: Estimate, groups: np.ndarray, ignored: np.ndarray
) -> tuple[float, np.ndarray]:
    """The least distortion left without one of the (k, n) `groups`, and that group's bad joints.

    The other joints must gain by it. A bad joint is one that then loses, whatever its drive.
    """
    parameters, start = linearisation.parameters, estimate.normal.values
    linear, best = linear_only(linearisation, estimate), (np.inf, ignored)
    own = linear & ~parameters.having("inertia", "payload")
    last = np.flatnonzero(parameters.having("mass"))[linearisation.model.payload_body]
    heaviest = max(start[last], estimate.values[last], np.finfo(float).tiny)
    before = estimate.normal.variance(estimate.values) + estimate.floor
    for group in groups:
        trial = replace(estimate, values=start)
        for _ in range(2):
            trial = replace(trial, weights=trial.weights * ~group).solved(free=linear).reweighted()
        after = trial.normal.variance(trial.values) + estimate.floor
        if (before / after)[~group & ~ignored].max(initial=0) < _RELIEF**2:
            continue
        alone = replace(trial, weights=trial.weights * group).solved(free=own)
        bad = group & (alone.normal.variance(alone.values) > _UNEXPLAINED**2 * before)
        # Without its own joint, the last link could hide any fault in a tool.
        left = max(_distortion(linearisation, trial), np.log(max(trial.values[last] / heaviest, 1)))
        if bad.any() and left < best[0]:
            best = left, bad
    return best
