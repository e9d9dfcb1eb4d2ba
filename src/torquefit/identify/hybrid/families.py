"""The hybrid families and their options."""

from collections.abc import Callable

import numpy as np

from torquefit.errors import InputError
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.correction import train_correction
from torquefit.identify.hybrid.guard import Candidate, Limits, guarded
from torquefit.identify.hybrid.neural import fit_neural
from torquefit.identify.hybrid.rows import Rows
from torquefit.identify.problem import Fitted, Problem
from torquefit.models.hybrid.neural import NeuralModel
from torquefit.models.hybrid.structures import SurrogateCorrection
from torquefit.numerics import native

PerJoint = float | tuple[float, ...] | None


def _family(structure: str) -> Callable[..., Fitted]:
    def fit(
        problem: Problem,
        *,
        width: int = 24,
        shared_width: int = 32,
        steps: int | None = None,
        jointly: bool = False,
        torque_bound: PerJoint = None,
        rate_bound: PerJoint = None,
        fallback: bool = True,
    ) -> Fitted:
        """Fit the physical model, then a network that corrects it.

        Args:
            width: Units in each of the two hidden layers of a joint's network.
            shared_width: Units in the hidden layer of the network across joints.
            steps: The most training steps per fold (default: by the number of rows).
            jointly: Train the physical parameters along with the network.
            torque_bound: The largest learned torque, in Nm (default: what the folds needed).
            rate_bound: Its largest rate, in Nm/s (default: likewise).
            fallback: Drop the network, or a joint's share of it, where it does not help.
        """
        limits = _limits(problem, None, torque_bound, rate_bound, fallback)
        widths = (
            schedule.counted("width", width, schedule.MOST_WIDTH),
            schedule.counted("shared_width", shared_width, schedule.MOST_WIDTH),
        )
        rows = Rows.of(problem)
        steps = schedule.step_count(steps, rows.use.sum())
        candidate = train_correction(problem, rows, structure, widths, steps, jointly)
        return guarded(problem, rows, candidate, limits)

    return fit


fit_hybrid = _family("hybrid")
fit_residual = _family("residual")
fit_informed = _family("informed")
fit_friction_net = _family("friction-net")
fit_physics_first = _family("physics-first")
fit_network_first = _family("network-first")


def fit_blend(
    problem: Problem,
    *,
    gamma: PerJoint = None,
    members: int = 5,
    width: int = 24,
    shared_width: int = 64,
    steps: int | None = None,
    torque_bound: PerJoint = None,
    rate_bound: PerJoint = None,
    fallback: bool = True,
) -> Fitted:
    """τ = γ · physical + (1 − γ) · neural, from two independent fits: the thesis's surrogate mode.

    `gamma` is chosen for each joint on the folds unless it is given. The other options are those
    of `fit_neural` and `fit_hybrid`.
    """
    weight = schedule.per_joint("gamma", gamma, len(problem.joints))
    if weight is not None and weight.max() > 1:
        raise InputError(f"The option gamma is {gamma}. Give 0 (neural) to 1 (physical).")
    gain = None if weight is None else 1 - weight
    limits = _limits(problem, gain, torque_bound, rate_bound, fallback)
    physical = problem.physical.model.physical
    neural = fit_neural(
        problem, members=members, width=width, shared_width=shared_width, steps=steps
    )
    assert physical is not None and isinstance(neural.model, NeuralModel)
    rows = Rows.of(problem)
    proposal = np.concatenate(neural.out_of_fold) - np.concatenate(problem.physical.out_of_fold)
    load = native.map_rows(lambda _, row: physical.link_torque(*row))(None, rows.motion[:3])
    correction = SurrogateCorrection(neural.model)
    candidate = Candidate(physical, correction, proposal, np.zeros(load.shape), load)
    return guarded(problem, rows, candidate, limits)


def _limits(
    problem: Problem, gain: np.ndarray | None, bound: PerJoint, rate: PerJoint, fallback: bool
) -> Limits:
    joints = len(problem.joints)
    bounds = schedule.per_joint("torque_bound", bound, joints)
    return Limits(gain, bounds, schedule.per_joint("rate_bound", rate, joints), fallback)
