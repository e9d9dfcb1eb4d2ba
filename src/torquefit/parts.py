"""Dynamics models from parts: analytical and learned terms, constraints, and Gaussian processes.

Public are the names in `__all__` and, of what they return, the members that
docs/structured-models.md lists.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Annotated

import jax
import numpy as np
from numpy.typing import ArrayLike

from torquefit.errors import InputError
from torquefit.estimation.gaussian_process.force_gp import fit_force_gp
from torquefit.estimation.gaussian_process.regression import fit_gp
from torquefit.estimation.options import Hidden, Horizon, Iterations, between, checked
from torquefit.identify.structured import composition, terms
from torquefit.identify.structured.baselines import fit_baseline
from torquefit.identify.structured.sampling import draw_models
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.nominal import nominal_model
from torquefit.models.structured.lwpr import LocalResidual, updated
from torquefit.models.structured.mechanism import Mechanism
from torquefit.numerics.precision import float64
from torquefit.robot.left_out import admitted, require_fixed_base
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import SetupSource
from torquefit.storage import model_file
from torquefit.storage.model_file import ModelFile, ModelSource

__all__ = [
    "compose",
    "fit_baseline",
    "fit_force_gp",
    "fit_gp",
    "mechanism",
    "online",
    "sample_models",
]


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
    hidden: Sequence[int] = composition.HIDDEN,
    iterations: int = composition.ITERATIONS,
    periodic: bool = True,
) -> composition.Composition:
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
        hidden: The units in each hidden layer of every network.
        iterations: The most training steps. A fold of the training logs may end them sooner.
        periodic: Give networks revolute joints' positions as sines and cosines (83).
    """
    return composition.Composition(
        terms.Terms(inertia, potential, friction, actuation, residual),
        hidden=checked("hidden", hidden, Hidden),
        iterations=checked("iterations", iterations, Iterations),
        objective=objective,
        horizon=checked("horizon", horizon, Horizon),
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
        robot, settings = load_robot(source, setup)
        require_fixed_base(robot, settings)
        return Mechanism(nominal_model(robot, admitted(robot, settings, "torque")))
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
    count = checked("count", count, Annotated[int, between(1, 100_000)])
    spread = checked("spread", spread, Annotated[float, between(1e-6, 1000)])
    stored = model_file.load(model)
    if stored.family != "physical" or (posterior := stored.posterior) is None:
        raise InputError(
            f"This {stored.family} model holds no uncertainty of physical parameters. "
            "Give one from `fit --model physical`."
        )
    draws = draw_models(stored.model, posterior, np.random.default_rng(seed), spread)
    return [replace(stored, model=draw, about={}) for draw in islice(draws, count)]


class _Learner:
    """An `lwpr` model with the state of its friction."""

    def __init__(self, stored: ModelFile) -> None:
        self._stored, self._state = stored, stored.model.initial_state()

    @property
    def model(self) -> ModelFile:
        """The model as it now stands, for `predict`, `export` and `save`."""
        return self._stored

    @float64
    def update(
        self,
        q: ArrayLike,
        qd: ArrayLike,
        qdd: ArrayLike,
        tau: ArrayLike,
        *,
        dt: float,
        temperature: ArrayLike | None = None,
    ) -> np.ndarray:
        """Learn from one sample, `dt` s after the last. Returns the torque predicted before that.

        Vectors are (n,). A joint learns nothing from a sample that is not finite.
        """
        model = self._stored.model
        q, qd, qdd, tau = vectors = [np.asarray(x, float) for x in (q, qd, qdd, tau)]
        celsius = None if temperature is None else np.asarray(temperature, float)
        if any(x is not None and x.shape != (len(model.joints),) for x in (*vectors, celsius)):
            raise InputError(f"Give every vector {len(model.joints)} values, one for each joint.")
        if not 0 <= dt < np.inf:
            raise InputError(f"dt is {dt}. Give the seconds since the last sample.")
        after = updated(model, self._state, Motion(q, qd, qdd, temperature=celsius), float(dt), tau)
        self._state, fields, trust, predicted = jax.device_get(after)
        # The fit's scores no longer describe the model.
        model = replace(model, fields=fields, trust=trust)
        self._stored = replace(self._stored, model=model, about={})
        return predicted


def online(model: ModelSource) -> _Learner:
    """An `lwpr` model that goes on learning: call `update` with each sample, and read `model`."""
    stored = model_file.load(model)
    if not isinstance(stored.model, LocalResidual):
        raise InputError(
            f"A {stored.family} model cannot learn sample by sample. "
            "Give one from `fit --model lwpr`."
        )
    return _Learner(stored)
