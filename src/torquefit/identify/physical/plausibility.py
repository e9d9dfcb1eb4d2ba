"""Whether a fit is believable as physics, however well it predicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.estimation.misfit import NEGLIGIBLE
from torquefit.estimation.runs import Run
from torquefit.estimation.verdict import value_findings
from torquefit.identify.physical.errors import PROBES
from torquefit.identify.physical.estimator import Estimate, least_squares
from torquefit.identify.physical.outlying_joints import mass_ratios
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem
from torquefit.logs.recording import Finding

_ARM_OFF, _LINK_OFF = 2.0, 3.0
"""Factors on a described mass: too much for the arm, and for a link."""
_NOTICEABLE_LAG = 1e-3
"""In s. A shorter lag is allowed for in silence."""
_PRESSED = 4.0
"""A value is held by its bound if the data pulls it so many standard errors beyond."""


def with_own_drives(solution: Solution, full: Estimate, runs: Sequence[Run]) -> Solution:
    """`solution` with the ignored joints' drives fitted to what its bodies leave of the torque."""
    linearisation, parameters = solution.linearisation, solution.linearisation.parameters
    own = parameters.having("rotor", "viscous", "coulomb", "offset") & full.prior.free
    own &= np.isin(parameters.index, np.flatnonzero(solution.ignored))
    prior = replace(full.prior, free=own)
    values = least_squares(linearisation, runs, prior, solution.values, full.scale).values
    return replace(solution, later=np.where(own, values, solution.later))


def findings(problem: Problem, solution: Solution) -> Iterator[Finding]:
    """What speaks against the values, and what the misfit test says of them."""
    linearisation, values = solution.linearisation, solution.values
    parameters, posterior = linearisation.parameters, solution.posterior

    def warning(kind: str, evidence: str, fix: str, joints: Sequence[str] = ()) -> Finding:
        return Finding(kind, "warning", "the fit", evidence, fix, tuple(joints))

    if ignored := np.array(problem.joints)[solution.ignored].tolist():
        yield warning(
            "joint-left-out",
            f"The torque of {', '.join(ignored)} cannot be explained by masses that suit the other "
            "joints, so it was left out of their fit and its own values mean little.",
            "Check its unit, gear and sign with `torquefit inspect`.",
            ignored,
        )
    masses = parameters.having("mass") & parameters.having("inertia")
    ratios = mass_ratios(linearisation, values)
    source = "the description" if problem.start is None else "the starting model"
    stated = {name: parameters.values[parameters.names.index(f"{name}.mass")] for name in ratios}
    total = sum(ratios[name] * mass for name, mass in stated.items()) / (sum(stated.values()) or 1)
    remedy = "Check the torques' units and gains, and the masses; `--fixed inertia` keeps them."
    if stated and not 1 / _ARM_OFF < total < _ARM_OFF:
        evidence = (
            f"The masses {'collapsed' if total < 1 else 'ballooned'}: the moving links weigh "
            f"{values[masses].sum():.3g} kg, and {parameters.values[masses].sum():.3g} kg in "
            f"{source}."
        )
        yield warning("masses", evidence, remedy)
    elif off := [name for name, ratio in ratios.items() if not 1 / _LINK_OFF < ratio < _LINK_OFF]:
        links = (f"{n} {ratios[n] * stated[n]:.3g} kg against {stated[n]:.3g}" for n in off)
        evidence = f"Some masses are far from those of {source}: {', '.join(links)}."
        yield warning("masses", evidence, remedy)
    if held := _held_by_bounds(problem, solution):
        yield warning(
            "at-bound",
            f"The logs push {', '.join(held)} against a bound, so other values make up for it.",
            "Check [fit.bounds], the torques' signs and their timing.",
        )
    main = parameters.having("viscous") | (parameters.having("mass") & ~masses)
    found = list(
        value_findings(posterior, "the fit", "", np.array(parameters.names)[main].tolist())
    )
    sizes = {
        (joint, signal): posterior.errors[posterior.place[f"{joint}.{key}"]]
        for joint in problem.joints
        for key, signal in PROBES.items()
        if f"{joint}.{key}" in posterior.place
    }
    shown = sorted(
        (pair for pair in sizes if sizes[pair] > NEGLIGIBLE), key=lambda pair: -sizes[pair]
    )
    if shown and not any(each.kind == "misfit" for each in found):
        causes = "; ".join(f"that of {joint} follows {signal}" for joint, signal in shown[:3])
        evidence = f"The error is partly systematic: {causes}. The error bars are wider for it."
        named = Finding("misfit", "note", "the fit", evidence, "", tuple(dict(shown)))
        found = [named, *(each for each in found if each.kind != "no-misfit")]
    yield from found


def _held_by_bounds(problem: Problem, solution: Solution) -> list[str]:
    """The names and values of those that a bound holds back.

    A term at zero is merely absent, as a rotor is for a torque sensor in the link. A shape at its
    limit is as sharp as can be told.
    """
    parameters, estimate = solution.linearisation.parameters, solution.estimate
    prior, values = estimate.prior, estimate.values
    gram, slope = estimate.normal.system(estimate.weights)
    variances = solution.posterior.covariance_of(parameters.names).diagonal()[solution.order]
    pull = (slope - gram @ (values - estimate.normal.values)) * np.sqrt(variances.clip(min=0))
    at_upper = np.isclose(values, prior.upper, atol=0) & (pull > _PRESSED)
    at_lower = np.isclose(values, prior.lower, atol=0) & (pull < -_PRESSED)
    stated = parameters.select(problem.setup.fit.bounds) & (prior.lower < prior.upper)
    held = (at_upper | at_lower) & (stated | (~parameters.shapes & (values != 0)))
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
    last = np.flatnonzero(solution.linearisation.parameters.having("mass"))[model.payload_body]
    if solution.tool and solution.values[last] > _ARM_OFF * model.inertia[model.payload_body, 0]:
        yield f"{model.tree.bodies[model.payload_body]} carries a tool that the description lacks."
    if problem.coupling is not None:
        yield "Some drives turn with two joints, in the ratios that were found in the logs."
    if held := [name for name in problem.description.movable if name not in problem.joints]:
        yield f"These joints stay where they are locked, or else at zero: {', '.join(held)}."
