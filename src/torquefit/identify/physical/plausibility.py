"""Whether a fit is believable as physics, however well it predicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.linear import solve_positive
from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate, least_squares, linear_only
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem

_SUSPECT, _ARM_OFF, _LINK_OFF = 1.5, 2.0, 3.0
"""Factors on a described mass: worth a look for a bad joint; too much for the arm; for a link."""
_SLIGHT = 0.02
"""A link with less than this share of the arm's mass is often described carelessly."""
_RELIEF = 1.5
"""A bad joint multiplies another joint's error by at least this."""
_UNEXPLAINED = 2.0
"""Once the others have set the masses, its own error grows by at least this factor."""
_NOTICEABLE_LAG = 1e-3
"""In s. A shorter lag is allowed for in silence."""
_PRESSED = 4.0
"""A value is held by its bound if the data pulls it so many standard errors beyond."""


def _mass_ratios(linearisation: Linearisation, values: np.ndarray) -> dict[str, float]:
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
    ratios = list(_mass_ratios(linearisation, estimate.values).values())
    return float(np.abs(np.log(np.maximum(ratios, np.finfo(float).tiny))).max(initial=0))


def without_bad_joints(
    linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]
) -> tuple[Estimate, tuple[Run, ...], np.ndarray]:
    """The estimate and runs without the joints that ruin the others, and (n,) which those are.

    A torque in the wrong unit can be fitted closely by absurd masses, and its small residual then
    gives it most of the weight. Such a joint is left out if the masses and the other joints both
    recover without it, and it cannot be explained with the masses that they find.
    """
    joints, start = len(estimate.scale), estimate.normal.values
    ignored = np.zeros(joints, bool)
    last = np.flatnonzero(linearisation.parameters.having("mass"))[linearisation.model.payload_body]
    while ignored.sum() < joints // 2:
        distortion = _distortion(linearisation, estimate)
        if distortion < np.log(_SUSPECT):
            break
        heaviest = max(start[last], estimate.values[last], np.finfo(float).tiny)
        suspects = ~ignored & _could_relieve(linearisation, estimate)
        trials = {
            # Without its own joint, the last link could hide any fault in a tool.
            joint: max(
                _distortion(linearisation, trial), np.log(max(trial.values[last] / heaviest, 1))
            )
            for joint in np.flatnonzero(suspects).tolist()
            if (trial := _if_bad(linearisation, estimate, joint, start))
        }
        if min(trials.values(), default=np.inf) > distortion / 2:
            break
        ignored[min(trials, key=lambda joint: trials[joint])] = True
        runs = [replace(run, weight=~ignored * np.ones_like(run.tau)) for run in runs]
        estimate = least_squares(linearisation, runs, estimate.prior, start, estimate.scale)
    return estimate, tuple(runs), ignored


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


def _if_bad(
    linearisation: Linearisation, estimate: Estimate, joint: int, start: np.ndarray
) -> Estimate | None:
    """The estimate without `joint`, if the other joints gain by that and this one loses."""
    linear, others = linear_only(linearisation, estimate), np.arange(len(estimate.scale)) != joint
    before = estimate.normal.variance(estimate.values) + estimate.floor
    trial = replace(estimate, values=start)
    for _ in range(2):
        trial = replace(trial, weights=trial.weights * others).solved(free=linear).reweighted()
    after = trial.normal.variance(trial.values) + estimate.floor
    if (before / after)[others].max() < _RELIEF**2:
        return None
    own = linear & ~linearisation.parameters.having("inertia", "payload")
    alone = replace(trial, weights=trial.weights * ~others).solved(free=own)
    lost = alone.normal.variance(alone.values)[joint] > _UNEXPLAINED**2 * before[joint]
    return trial if lost else None


def with_own_drives(solution: Solution, full: Estimate, runs: Sequence[Run]) -> Solution:
    """`solution` with the ignored joints' drives fitted to what its bodies leave of the torque."""
    linearisation, parameters = solution.linearisation, solution.linearisation.parameters
    own = parameters.having("rotor", "viscous", "coulomb", "offset") & full.prior.free
    own &= np.isin(parameters.index, np.flatnonzero(solution.ignored))
    prior = replace(full.prior, free=own)
    values = least_squares(linearisation, runs, prior, solution.values, full.scale).values
    return replace(solution, later=np.where(own, values, solution.later))


def warnings(problem: Problem, solution: Solution, errors: np.ndarray) -> Iterator[str]:
    """A sentence for each thing that speaks against the values. `errors`, (P,), are their own."""
    linearisation, values = solution.linearisation, solution.values
    parameters = linearisation.parameters
    if solution.ignored.any():
        yield (
            f"The torque of {', '.join(np.array(problem.joints)[solution.ignored])} cannot be "
            "explained by masses that suit the other joints, so it was left out of their fit and "
            "its own values mean little. Check its unit, gear and sign with `torquefit inspect`."
        )
    masses = parameters.having("mass") & parameters.having("inertia")
    ratios = _mass_ratios(linearisation, values)
    source = "the description" if problem.start is None else "the starting model"
    stated = {name: parameters.values[parameters.names.index(f"{name}.mass")] for name in ratios}
    total = sum(ratios[name] * mass for name, mass in stated.items()) / (sum(stated.values()) or 1)
    remedy = "Check the torques' units and gains, and the masses; `--fixed inertia` keeps them."
    if stated and not 1 / _ARM_OFF < total < _ARM_OFF:
        yield (
            f"The masses {'collapsed' if total < 1 else 'ballooned'}: the moving links weigh "
            f"{values[masses].sum():.3g} kg, and {parameters.values[masses].sum():.3g} kg in "
            f"{source}. {remedy}"
        )
    elif off := [name for name, ratio in ratios.items() if not 1 / _LINK_OFF < ratio < _LINK_OFF]:
        links = (f"{n} {ratios[n] * stated[n]:.3g} kg against {stated[n]:.3g}" for n in off)
        yield f"Some masses are far from those of {source}: {', '.join(links)}. {remedy}"
    if held := _held_by_bounds(problem, solution, errors):
        yield (
            f"The logs push {', '.join(held)} against a bound, so other values make up for it. "
            "Check [fit.bounds], the torques' signs and their timing."
        )


def _held_by_bounds(problem: Problem, solution: Solution, errors: np.ndarray) -> list[str]:
    """The names and values of those that a bound holds back.

    A friction term at zero is merely absent, and a shape at its limit as sharp as can be told.
    """
    parameters, estimate = solution.linearisation.parameters, solution.estimate
    prior, values = estimate.prior, estimate.values
    gram, slope = estimate.normal.system(estimate.weights)
    pull = (slope - gram @ (values - estimate.normal.values)) * errors
    at_upper = np.isclose(values, prior.upper, atol=0) & (pull > _PRESSED)
    at_lower = np.isclose(values, prior.lower, atol=0) & (pull < -_PRESSED)
    stated = parameters.select(problem.setup.fit.bounds) & (prior.lower < prior.upper)
    main = parameters.having("rotor", "viscous", "coulomb") & solution.sliding
    held = (at_upper | at_lower) & (stated | (~parameters.shapes & (main | (values != 0))))
    return [f"{parameters.names[i]} = {values[i]:.3g}" for i in np.flatnonzero(held & prior.free)]


def assumptions(problem: Problem, solution: Solution) -> Iterator[str]:
    """What the result rests on, and the logs cannot confirm."""
    model = solution.linearisation.model
    yield "The logged torques are to scale. Every mass and friction is only as good as their gains."
    if abs(solution.lead) < _NOTICEABLE_LAG:
        yield "Torques and positions are logged at the same time. A lag changes rotors and damping."
    else:
        yield (
            f"The torques are logged {1e3 * abs(solution.lead):.1f} ms "
            f"{'earlier' if solution.lead > 0 else 'later'} than the positions, as the fit found. "
            "The values allow for that; the score does not."
        )
    gravity = ", ".join(f"{each + 0.0:g}" for each in model.gravity)
    yield f"The geometry is right, nothing touches the robot, and gravity is ({gravity}) m/s²."
    if model.payload[0] > 0 and not problem.setup.fit.only:
        yield f"The robot carries the stated payload of {model.payload[0]:.3g} kg."
    if solution.tool:
        yield f"{model.tree.bodies[model.payload_body]} carries a tool that the description lacks."
    if problem.coupling is not None:
        yield "Some drives turn with two joints, in the ratios that were found in the logs."
    if held := [name for name in problem.description.movable if name not in problem.joints]:
        yield f"These joints stay where they are locked, or else at zero: {', '.join(held)}."
