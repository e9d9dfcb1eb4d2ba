"""The hybrid families and their options."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from torquefit.codegen import native
from torquefit.estimation.options import Amounts, Ensemble, Hidden, Iterations, Shares, joint_option
from torquefit.identify.hybrid import schedule
from torquefit.identify.hybrid.continuous import fit_continuous
from torquefit.identify.hybrid.correction import train_correction
from torquefit.identify.hybrid.guard import GuardSettings, TrainedCorrection, guarded
from torquefit.identify.hybrid.neural import fit_neural
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.models.hybrid.ensemble import EnsembleModel
from torquefit.models.hybrid.structures import SurrogateCorrection


def _family(structure: str) -> Callable[..., Fitted]:
    def fit(
        problem: Problem,
        *,
        hidden: Hidden = (24, 24),
        shared_hidden: Hidden = (32,),
        iterations: Iterations | None = None,
        jointly: bool = False,
        torque_bound: Amounts | None = None,
        rate_bound: Amounts | None = None,
        fallback: bool = True,
    ) -> Fitted:
        """Fit the physical model, then a network that corrects it.

        Args:
            hidden: The hidden layers of a joint's network.
            shared_hidden: Those of the network across joints.
            iterations: The most training steps per fold (default: by the number of rows).
            jointly: Train the physical parameters along with the network.
            torque_bound: The largest learned torque, in Nm (default: what the folds needed).
            rate_bound: Its largest rate, in Nm/s (default: likewise).
            fallback: Drop the network, or a joint's share of it, where it does not help.
        """
        limits, rows = _limits(problem, None, torque_bound, rate_bound, fallback), Rows.of(problem)
        iterations = iterations or schedule.step_count(len(rows.dt))
        candidate = train_correction(rows, structure, (hidden, shared_hidden), iterations, jointly)
        return guarded(rows, candidate, limits)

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
    network: Literal["neural", "continuous"] = "neural",
    gamma: Shares | None = None,
    ensemble: Ensemble = 5,
    hidden: Hidden = (24, 24),
    shared_hidden: Hidden = (64, 64),
    iterations: Iterations | None = None,
    mechanics: bool | None = None,
    torque_bound: Amounts | None = None,
    rate_bound: Amounts | None = None,
    fallback: bool = True,
) -> Fitted:
    """τ = γ · physical + (1 − γ) · network, from two independent fits: the thesis's surrogate mode.

    `network` names the family. `gamma` is chosen for each joint on the folds unless it is given.
    The other options are those of `fit_neural` and `fit_hybrid`.
    """
    limits, rows = _limits(problem, gamma, torque_bound, rate_bound, fallback), Rows.of(problem)
    physical, unseen = rows.physical()
    neural = (fit_neural if network == "neural" else fit_continuous)(
        problem,
        ensemble=ensemble,
        hidden=hidden,
        shared_hidden=shared_hidden,
        iterations=iterations,
        mechanics=mechanics,
    )
    assert isinstance(neural.model, EnsembleModel)
    proposal = problem.stack(neural.out_of_fold) - unseen
    load = native.map_rows(lambda _, row: physical.link_torque(*row))(None, rows.motion[:3])
    correction = SurrogateCorrection(neural.model)
    candidate = TrainedCorrection(physical, correction, proposal, np.zeros(load.shape), load)
    return guarded(rows, candidate, limits)


def _limits(
    problem: Problem,
    gamma: Shares | None,
    bound: Amounts | None,
    rate: Amounts | None,
    fallback: bool,
) -> GuardSettings:
    joints = len(problem.joints)
    weight = joint_option("gamma", gamma, joints)
    return GuardSettings(
        None if weight is None else 1 - weight,
        joint_option("torque_bound", bound, joints),
        joint_option("rate_bound", rate, joints),
        fallback,
    )
