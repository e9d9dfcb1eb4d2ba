"""Dynamics models from parts: analytical and learned terms, constraints, and Gaussian processes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.exports import model_file
from torquefit.exports.model_file import ModelFile, ModelSource
from torquefit.identify.structured import composition, terms
from torquefit.identify.structured.baselines import fit_baseline
from torquefit.identify.structured.force_gp import fit_force_gp
from torquefit.identify.structured.regression import fit_gp
from torquefit.identify.structured.rows import require
from torquefit.identify.structured.sampling import draw_models
from torquefit.models.base import TorqueModel
from torquefit.models.nominal import nominal_model
from torquefit.models.structured.mechanism import Mechanism
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import SetupSource

__all__ = ["compose", "fit_baseline", "fit_force_gp", "fit_gp", "mechanism", "sample_models"]


def compose(
    *,
    inertia: terms.Inertia = "analytical",
    potential: terms.Potential = "analytical",
    friction: terms.Losses = "analytical",
    actuation: terms.Actuation = "analytical",
    residual: terms.Residual = "none",
    kinematics: bool = False,
    start: composition.Start | None = None,
    objective: composition.Target = "torque",
    horizon: float = 0.2,
    hidden: Sequence[int] = (48, 48),
    steps: int = composition.STEPS,
    periodic: bool = True,
) -> Callable[..., Any]:
    """A model for `fit(..., model=...)`, whose terms are trained together:

        actuation(τ) = M(q) q̈ + C(q, q̇) q̇ + ∇V(q) + friction + residual

    A term is "analytical" (from the description, with its parameters trained), "learned" (a
    network), "corrected" (analytical plus a learned error), or "none". Numbers in brackets are
    equations of Geist and Trimpe's survey.

    Args:
        inertia: Always positive definite. "learned" is a Cholesky factor (68). Also "lagrangian",
            a network convex in q̇ (30), and "hamiltonian", one for the inverse inertia (67).
        potential: A learned one is a network for V.
        friction: "learned" (71), "viscous" (69) and "stribeck" (70) can only dissipate. "network"
            (72), and the error in "corrected", can also supply energy.
        actuation: "analytical" is τ itself, "corrected" B(q) τ (68), "learned" a network (73).
        residual: "learned" adds a network of q, q̇ and q̈ to the output (56).
        kinematics: Also train the joints' origins and axes.
        start: Where the analytical terms start: at the "physical" fit or the "description". By
            default the first, but the second for the objective "trajectory".
        objective: The error in "torque", or in a simulated "trajectory", which needs no q̈.
        horizon: The length of a simulated trajectory, in s.
        hidden: The widths of every network's hidden layers.
        steps: The most training steps. A fold of the training logs may end them sooner.
        periodic: Give networks revolute joints' positions as sines and cosines (83).
    """
    return composition.Composition(
        terms.Terms(inertia, potential, friction, actuation, residual),
        hidden=tuple(hidden),
        steps=steps,
        objective=objective,
        horizon=horizon,
        start=start,
        kinematics=kinematics,
        periodic=periodic,
    )


@float64
def mechanism(source: ModelSource, *, setup: SetupSource = None) -> Mechanism:
    """The forward dynamics of a `.tqf` model, or of a robot description as it stands.

    Add constraints with `constrained`, and outside forces with `with_force`. `setup` goes with a
    description; a model file has its own.
    """
    if not (isinstance(source, ModelFile) or str(source).lower().endswith(".tqf")):
        return Mechanism(nominal_model(*load_robot(source, setup)))
    stored = model_file.load(source)
    if setup is not None:
        raise InputError("A model file holds its own setup. Leave setup out.")
    if not (isinstance(stored.model, TorqueModel) and stored.model.has_forward_dynamics):
        raise InputError(
            f"This {stored.family} model has no forward dynamics. Fit one with an inertia, such "
            "as physical or delan."
        )
    return Mechanism(stored.model)


@float64
def sample_models(
    model: ModelSource, count: int, *, spread: float = 1.0, seed: int = 0
) -> list[ModelFile]:
    """`count` physical models, drawn from the uncertainty of a `physical` fit's parameters.

    Each has consistent inertias and no negative friction, and goes wherever a model file does.
    `spread` multiplies the standard errors.
    """
    require("count", count, 1, 100_000)
    require("spread", spread, 1e-6, 1000)
    stored = model_file.load(model)
    covariance = stored.about.get("covariance")
    if stored.family != "physical" or not covariance or not covariance["names"]:
        raise InputError(
            f"This {stored.family} model holds no uncertainty of physical parameters. "
            "Give one from `fit --model physical`."
        )
    matrix = spread**2 * np.array(covariance["matrix"], float)
    draws = draw_models(stored.model, covariance["names"], matrix, np.random.default_rng(seed))
    return [replace(stored, model=draw, about={}) for draw in islice(draws, count)]
