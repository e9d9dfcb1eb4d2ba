"""The published network families, each a choice of terms. `parts.compose` explains the options."""

from collections.abc import Callable

from torquefit.estimation.options import Hidden, Horizon, Iterations
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.structured.composition import HIDDEN, ITERATIONS, Composition, Start, Target
from torquefit.identify.structured.terms import Actuation, Inertia, Losses, Terms


def parametric(
    problem: Problem,
    *,
    kinematics: bool = False,
    friction: Losses = "analytical",
    actuation: Actuation = "analytical",
    start: Start | None = None,
    objective: Target = "torque",
    horizon: Horizon = 0.2,
    iterations: Iterations = 1000,
) -> Fitted:
    """Newton-Euler with consistent inertias, trained by gradient descent, survey 3.2.2."""
    return Composition(
        Terms(friction=friction, actuation=actuation),
        kinematics=kinematics,
        start=start,
        objective=objective,
        horizon=horizon,
        iterations=iterations,
    )(problem)


def _energy_network(inertia: Inertia) -> Callable[..., Fitted]:
    def preset(
        problem: Problem,
        *,
        friction: Losses = "stribeck",
        actuation: Actuation = "analytical",
        hidden: Hidden = HIDDEN,
        objective: Target = "torque",
        horizon: Horizon = 0.2,
        iterations: Iterations = ITERATIONS,
        periodic: bool = True,
    ) -> Fitted:
        """Networks for the kinetic and the potential energy, with friction outside them."""
        return Composition(
            Terms(inertia, "learned", friction, actuation),
            hidden=hidden,
            objective=objective,
            horizon=horizon,
            iterations=iterations,
            periodic=periodic,
        )(problem)

    return preset


delan = _energy_network("learned")
lnn = _energy_network("lagrangian")
hnn = _energy_network("hamiltonian")


def blackbox_network(
    problem: Problem,
    *,
    hidden: Hidden = HIDDEN,
    iterations: Iterations = ITERATIONS,
    periodic: bool = True,
) -> Fitted:
    """A network from motion to torque, with no physics, survey 3.2.1."""
    terms = Terms("none", "none", "none", residual="learned")
    return Composition(terms, hidden, iterations, periodic=periodic)(problem)
