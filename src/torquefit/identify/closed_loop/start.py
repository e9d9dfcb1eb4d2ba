"""Where a first closed-loop fit starts: with a torque, at an open-loop fit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.tuning import LinearisedArm
from torquefit.estimation.closed_loop.drive import loop_parameters
from torquefit.estimation.closed_loop.experiment import settled
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.runs import has_motion_and_torque
from torquefit.identify.physical.fit import fit_physical
from torquefit.identify.prepare import check_fittable, prepare
from torquefit.identify.problem import Problem
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import FitSetup

_FEW = ("payload", "rotor", "friction")
_WORTH_MORE = 0.85
"""All inertias are fitted only if that brings the out-of-fold error down to this share."""


def with_usual_rotors(problem: Problem, model: PhysicalModel, poses: Motion) -> PhysicalModel:
    """The start without a torque: a rotor that is unstated and free gets half its joint's inertia.

    Without any, the lightest pose would cap K_V far below a real drive's. A light link under
    stated gains gets more: the K_V / (4 K_P) with which that loop is critically damped.
    """
    parameters, settings = loop_parameters(model), problem.setup.fit
    fixed = parameters.select(settings.fixed)[parameters.having("rotor")] | bool(settings.only)
    stated = np.array([problem.setup.joint(j).rotor_inertia is not None for j in model.joints])
    usual = LinearisedArm.of(FlexibleJointModel(model), poses).inertia / 2
    control = problem.setup.control
    velocity = per_joint(control.velocity_gain, model.joints, 0.0)
    position = per_joint(control.position_gain, model.joints, np.inf)
    usual = np.maximum(usual, velocity / (4 * np.where(position > 0, position, np.inf)))
    return replace(model, rotor=np.where(fixed | stated, model.rotor, usual))


def open_loop_start(
    problem: Problem, model: PhysicalModel, skip: float, use_positions: bool
) -> tuple[PhysicalModel, list[str]]:
    """The fitted model, and a sentence on it. The reference stands in for absent positions.

    A few seconds of motion seldom determine every link. Unless the setup chooses, the links
    therefore keep their description, if that predicts the held-out folds about as well.
    """
    own, everything, settings = ParameterSet.of(model), loop_parameters(model), problem.setup.fit

    def names(patterns: Sequence[str]) -> tuple[str, ...]:
        return tuple(compress(own.names, everything.select(patterns)))

    if settings.only and set(names(settings.only)) <= set(names(settings.fixed)):
        return model, []
    measured = use_positions and all(map(has_motion_and_torque, problem.recordings))
    recordings = [
        replace(
            each,
            channels=each.channels if measured else {"q": each.channels["ref"], "tau": each.tau},
            usable=each.usable & settled(each, skip),
        )
        for each in problem.recordings
    ]
    bounds = {name: pair for pattern, pair in settings.bounds.items() for name in names([pattern])}
    setups = [
        problem.setup.model_copy(
            update={
                "fit": FitSetup(
                    cutoff=settings.cutoff, only=only, fixed=names(settings.fixed), bounds=bounds
                )
            }
        )
        for only in ([names(settings.only)] if settings.only else [names(_FEW), ()])
    ]
    check_fittable(recordings)
    prepared = prepare(problem.robot, setups[0], recordings, problem.seed, problem.progress)
    fits = [fit_physical(replace(prepared, setup=setup)) for setup in setups]
    errors = [prepared.error(fit.out_of_fold).mean() for fit in fits]
    choice = int(errors[-1] < _WORTH_MORE * errors[0])
    what = ("the payload, the rotors and friction", "all parameters")[choice]
    sentence = (
        f"Started from an open-loop fit of {'the chosen parameters' if settings.only else what}."
    )
    return fits[choice].model.physical or model, [sentence]
