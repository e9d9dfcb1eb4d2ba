"""The family `closed-loop`: section 4.2.1 of the thesis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.errors import InputError, JobError
from torquefit.estimation.closed_loop.drive import (
    cycle,
    drive_of,
    loop_parameters,
    steadied,
    with_drive,
)
from torquefit.estimation.closed_loop.experiment import (
    Experiment,
    feedforward_of,
    pieces,
    reference,
)
from torquefit.estimation.closed_loop.objective import OutputError
from torquefit.estimation.closed_loop.replay import LoopReplay
from torquefit.estimation.closed_loop.space import friction_in_use, joints_of, loop_space
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.posterior import value_table
from torquefit.estimation.prior import Sizes, starting_shapes
from torquefit.estimation.space import Space
from torquefit.estimation.verdict import value_findings
from torquefit.identify.closed_loop.posterior import as_described, loop_posterior
from torquefit.identify.closed_loop.scores import free_runs, indicators
from torquefit.identify.closed_loop.start import open_loop_start, with_usual_rotors
from torquefit.identify.physical.start import starting_model
from torquefit.identify.problem import Fitted, OwnTest, Problem
from torquefit.logs.conditioning import steps
from torquefit.logs.recording import Recording
from torquefit.models.base import Predictor
from torquefit.models.physical import PhysicalModel
from torquefit.robot.inertia import is_consistent
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup, load_setup

COLD_TIE, WARM_TIE = 0.1, 5.0  # λ₄: a description is a guess, and an earlier fit is evidence.
_STEPS = 8  # Of the last refinement, which needs one simulation for each parameter in each.
_STILL = 1e-3  # In rad: a reference that varies less excites nothing.
_UNDESCRIBED = ("rotor", "payload.m*")
"""What a description lacks. With a measured torque, the open-loop start supplies it."""
_LAG, _STATED_LAG = 0.003, 0.0005
"""In s: how late a drive's filters make its view of the motion, and if its delay is stated."""
_NO_SCALE = (
    "Without a torque, the size of every fitted torque rests on the description's masses alone. "
    "State the drive's gains under [control]."
)
_REMEDY = (
    "State the drive's cycles and delay under [control]. For position servos, use --model servo."
)
_MAIN = ("rotor", "viscous", "coulomb", "position_gain", "velocity_gain")
_COMPENSATION = (
    *("friction_feedforward", "feedforward_sharpness"),
    *("load_feedforward", "feedforward_offset"),
)
_NEAR_REST = (
    *("load", "memory", "memory_load", "presliding"),
    *("adhesion", "adhesion_load", "film_speed", "film_time"),
)
"""Friction terms that decide where a simulated joint sticks, fitted if the torque is known."""


def fit_closed_loop(
    problem: Problem,
    *,
    position_weight: float | None = None,
    speed_weight: float | None = None,
    torque_weight: float | None = None,
    tie: float | None = None,
    feedforward: str | None = None,
    skip: float = 2.0,
    seconds: float = 20.0,
) -> Fitted:
    """Fit by simulating the robot and its drives from the logged reference alone.

    Args:
        position_weight: λ₁ of (4.21); with `speed_weight` and `torque_weight`. 0 ignores a signal.
        tie: λ₄, which holds the parameters near their starting values.
        feedforward: What the real controller adds: "none", or the "gravity", "rigid" or "flat"
            torque of the description. By default as in the starting model's fit, or none.
        skip: The seconds at the start of each log in which the simulation settles.
        seconds: Longer logs are cut to their liveliest parts of this total length.
    """
    warm, setup = problem.start is not None, problem.setup
    tie = (WARM_TIE if warm else COLD_TIE) if tie is None else tie
    if not (0 <= tie < np.inf and skip >= 0 and seconds >= 1):
        raise InputError("--set: tie and skip must be at least 0, and seconds at least 1.")
    model, parts = starting_model(problem), pieces(problem.recordings, seconds)
    if max(np.nanmax(np.nanstd(part.channels["ref"], axis=0)) for part in parts) < _STILL:
        raise InputError(f"{parts[0].source}: the reference stands still. Record the robot moving.")
    earlier = problem.earlier.get("closed_loop", {})
    feedforward = feedforward or earlier.get("feedforward", "none")
    added = feedforward_of(feedforward, problem.robot, setup, model.joints)
    experiment = Experiment.of(parts, setup.control, added, skip)
    weights = experiment.weights((position_weight, speed_weight, torque_weight))
    known, described = earlier.get("controller", {}), loop_parameters(model).values

    notes = []
    if weights[2] and not warm:
        model, note = open_loop_start(problem, model, skip, use_positions=bool(weights[0]))
        notes += note
    elif not warm:
        model = with_usual_rotors(problem, model, experiment.poses())
    parameters, ranges = with_drive(model, setup.control, experiment.poses(), known)
    torque = experiment.measured[2] if weights[2] else None
    space = _space(problem, model, parameters, ranges, _sizes(model, parts, torque), weights)

    problem.progress("Compiling the closed loop", 0.0)
    replay = LoopReplay(model, space.parameters, space.free, setup.control)
    simulate = lambda values: experiment.simulate(replay, values)  # noqa: E731
    # Before a first fit the gains are guesses, and worth no loyalty.
    guessed = parameters.having("position_gain", "velocity_gain", "integral_gain")[space.free]
    ties = tie * np.where(guessed & (not known), 0.02, 1.0)
    owner, resolution = joints_of(model, parameters), experiment.resolution()
    objective = OutputError(simulate, space, owner, experiment.measured, weights, resolution, ties)
    x = objective.start
    if not warm:
        rng = np.random.default_rng(problem.seed)
        inertia = ranges["velocity_gain"][1]
        x = objective.search(
            rng,
            lambda v: steadied(v, inertia),
            lambda part: problem.progress("Searching globally", part),
        )
    x = objective.refine(x, _STEPS, report=lambda part: problem.progress("Refining", part))
    values = space.decode(x)
    simulated = simulate(values)
    if not np.abs(simulated[0]).max() < 1e3:
        raise JobError(
            "The simulated loop is unstable with every gain tried. State the drive's cycles under "
            "[control], and check the gains there and in [fit] bounds."
        )
    commanded = np.concatenate([reference(part, part.time).q for part in parts])
    lag = _STATED_LAG if "delay" in setup.control.model_fields_set else _LAG
    posterior = loop_posterior(objective, x, commanded, model.joints, 1 / parts[0].rate, lag)
    if not (weights[2] or warm):
        values, posterior = as_described(objective, x, posterior, described, _STEPS)
        simulated = simulate(values)
    fitted = parameters.apply(model, values)
    bounded = _gains_at_bounds(space, x)
    notes += _remarks(problem, parts, space, bounded, fitted)
    assumptions = _assumptions(space, values, setup, feedforward)
    if not weights[2] and (space.free & parameters.having("velocity_gain")).any():
        assumptions.append(_NO_SCALE)
    facts, main = posterior.facts(), compress(parameters.names, parameters.having(*_MAIN))

    def score(recordings: Sequence[Recording]) -> OwnTest:
        others = pieces(recordings)
        trial = Experiment.of(others, setup.control, added, skip)
        signals, title = trial.simulate(replay, values), "Closed loop on the validation logs"
        before = trial.simulate(replay, space.parameters.values)[0]
        replays = free_runs(others, trial.measured[0], before, signals[0])
        return OwnTest(*indicators(title, others, setup, trial.measured, signals), replays)

    title = "Closed loop on the training logs"
    table, figures = indicators(title, parts, setup, experiment.measured, simulated)
    controller = compress(
        zip(parameters.names, values, strict=True), parameters.having("controller")
    )
    details = {"controller": dict(controller), "feedforward": feedforward, "training": figures}
    return Fitted(
        model=fitted,
        out_of_fold=(),
        notes=tuple(notes),
        tables=(table, value_table("Fitted values", ((n, posterior[n]) for n in posterior.names))),
        details={"closed_loop": details | {"parameters": facts["parameters"]}, **facts},
        setup=_with_gains(setup, model.joints, values, {each.owner for each in bounded}),
        score=score,
        assumptions=tuple(assumptions),
        findings=tuple(value_findings(posterior, parts[0].source, _REMEDY, list(main))),
    )


def _space(
    problem: Problem,
    model: PhysicalModel,
    parameters: ParameterSet,
    ranges: Mapping[str, tuple],
    sizes: Sizes,
    weights: np.ndarray,
) -> Space:
    """What `[fit]` chooses; by default the friction and the controller."""
    settings, cold = problem.setup.fit, problem.start is None
    free = friction_in_use(parameters) | _drive_terms(problem, parameters, weights)
    if cold:
        free |= parameters.having(*_NEAR_REST) if weights[2] else parameters.select(_UNDESCRIBED)
    if settings.only:
        free = parameters.select(settings.only)
        free &= ~parameters.having("viscous_temperature", "coulomb_temperature")
    free &= ~parameters.select(settings.fixed, terms=True)
    if cold:
        unused = np.zeros_like(free)
        unused[parameters.having("degressive_sharpness")] = model.friction.degressive == 0
        values = np.where(free & unused, starting_shapes(parameters, sizes), parameters.values)
        parameters = replace(parameters, values=values)
    space = loop_space(model, parameters, free, sizes, settings.bounds, ranges)
    if not space.free.any():
        raise InputError("setup, at fit: leaves nothing to fit. Change only, fixed or bounds.")
    return space


def _drive_terms(problem: Problem, parameters: ParameterSet, weights: np.ndarray) -> np.ndarray:
    """(P,) the controller's parameters that the measured signals can tell from the robot's."""
    free = parameters.having("controller")
    if weights[2]:
        return free if weights[:2].any() else free & ~parameters.having(*_COMPENSATION)
    # The motion shows a torque only through the gains, so stated ones are what gives it a size.
    free &= parameters.select(problem.setup.fit.bounds)
    if problem.start is None:  # Either, if wrong, would pass for damping and inertia.
        free |= parameters.having("speed_feedforward", "reference_lead")
    control = problem.setup.control
    for key, stated in (
        ("position_gain", control.position_gain),
        ("velocity_gain", control.velocity_gain),
        ("integral_gain", control.velocity_gain),
    ):
        free[parameters.having(key)] |= np.isnan(per_joint(stated, problem.joints))
    return free


def _sizes(model: PhysicalModel, parts: Sequence[Recording], torque: np.ndarray | None) -> Sizes:
    """Typical magnitudes of the reference, and of the measured `torque` or else the model's."""
    motions = [reference(part, part.time) for part in parts]
    if torque is None:
        predict = Predictor(model)
        torque = np.concatenate(
            [predict(m, steps(p.time)) for m, p in zip(motions, parts, strict=True)]
        )
    return Sizes.among(torque, *np.concatenate([motion[:3] for motion in motions], axis=1))


def _gains_at_bounds(space: Space, x: np.ndarray) -> list[Parameter]:
    """No integral action is a finding, so that bound does not count."""
    lowest, highest = (np.abs(x - bound) < 1e-6 for bound in space.box)
    proportional = space.parameters.having("position_gain", "velocity_gain")[space.free]
    integral = space.parameters.having("integral_gain")[space.free]
    bounded = (proportional & lowest) | ((proportional | integral) & highest)
    return list(compress(compress(space.parameters.entries, space.free), bounded))


def _remarks(
    problem: Problem,
    parts: Sequence[Recording],
    space: Space,
    bounded: Sequence[Parameter],
    model: PhysicalModel,
) -> list[str]:
    notes = []
    used, logged = (sum(np.ptp(r.time) for r in logs) for logs in (parts, problem.recordings))
    if used < 0.95 * logged:
        notes.append(f"Simulated the liveliest {used:.0f} s of {logged:.0f} s; see --set seconds.")
    if bounded:
        notes.append(
            f"{', '.join(each.name for each in bounded)} reached a bound, so the gains of these "
            "joints are not determined, and `simulate` will choose its own."
        )
    if (space.free & space.parameters.having("inertia", "payload")).any():
        bodies = [not is_consistent(body) for body in model.loaded_inertia]
        if unreal := list(compress(model.tree.bodies, bodies)):
            notes.append(
                f"No real body has the inertia of {', '.join(unreal)}; narrow [fit] bounds."
            )
    return notes


def _assumptions(space: Space, values: np.ndarray, setup: Setup, feedforward: str) -> list[str]:
    """What is taken as given about the real controller."""
    parameters, control = space.parameters, cycle(setup.control)
    added = "no torque" if feedforward == "none" else f"the description's {feedforward} torque"
    found = [
        f"The drives are a position loop over a velocity loop, every {1e3 * control.step:g} ms and "
        f"{1e3 * control.delay:g} ms late, and add {added} after it. For position servos, use "
        "--model servo."
    ]
    if (held := parameters.having("speed_feedforward") & ~space.free).any():
        shares = " or ".join(f"{share:.0%}" for share in np.unique(values[held]))
        found.append(
            f"The velocity loops are given {shares} of the reference's speed. If that is wrong, so "
            "are the damping and the rotors: fit speed_feedforward, or bound it under [fit]."
        )
    return found


def _with_gains(
    setup: Setup, joints: Sequence[str], values: np.ndarray, doubtful: set[str]
) -> Setup:
    """`setup` with the fitted gains, so that `simulate` drives the model as the robot is driven."""

    def by_joint(gains: np.ndarray) -> Mapping[str, float]:
        return {j: float(gain) for j, gain in zip(joints, gains, strict=True) if j not in doubtful}

    drive = drive_of(values, len(joints))
    control = {
        "position_gain": by_joint(drive.position_gain),
        "velocity_gain": by_joint(drive.velocity_gain),
        "integral_time": by_joint(1 / np.maximum(drive.integral_gain, 1e-9)),
    }
    return load_setup({"control": control}, setup)
