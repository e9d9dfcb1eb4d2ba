"""Explicit Runge-Kutta methods: fixed steps from Butcher tableaux, adaptive ones by diffrax."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.errors import unknown
from torquefit.numerics.arrays import Array, Scalar


@dataclass(frozen=True)
class Tableau:
    """Row s of `a` weights the slopes before stage s; `b` weights all slopes in the step."""

    a: tuple[tuple[float, ...], ...]
    b: tuple[float, ...]
    order: int

    @property
    def c(self) -> tuple[float, ...]:
        """The stages' times, as fractions of the step."""
        return tuple(float(sum(row)) for row in self.a)

    @property
    def matrix(self) -> np.ndarray:
        """`a` as a strictly lower triangular (stages, stages) array."""
        return np.array([[*row, *[0.0] * (len(self.b) - len(row))] for row in self.a])


TABLEAUX = {
    "euler": Tableau(a=((),), b=(1.0,), order=1),
    "midpoint": Tableau(a=((), (0.5,)), b=(0.0, 1.0), order=2),
    "heun": Tableau(a=((), (1.0,)), b=(0.5, 0.5), order=2),
    "rk4": Tableau(
        a=((), (0.5,), (0.0, 0.5), (0.0, 0.0, 1.0)), b=(1 / 6, 1 / 3, 1 / 3, 1 / 6), order=4
    ),
}
SOLVERS = {"bosh3": "Bosh3", "dopri5": "Dopri5", "tsit5": "Tsit5", "dopri8": "Dopri8"}
"""The adaptive methods, and their names in diffrax."""


def tableau(name: str) -> Tableau:
    """The method called `name`."""
    if name not in TABLEAUX:
        raise unknown("integrator", name, TABLEAUX)
    return TABLEAUX[name]


def rk_step(
    slope: Callable[[float, Array], Array], state: Array, step: Array | float, method: str = "rk4"
) -> Array:
    """One step of dx/dt = slope(c, x):  x + h Σ b_s z_s,  z_s = slope(c_s, x + h Σ a_sj z_j).

    `c` is the stage's fraction of the step, a Python float from 0 to 1, for inputs that vary
    within the step. Zero coefficients leave no operation behind.
    """
    scheme = tableau(method)
    slopes: list[Array] = []

    def advance(weights: tuple[float, ...]) -> Array:
        terms = [z if w == 1 else w * z for w, z in zip(weights, slopes, strict=True) if w]
        return state + step * sum(terms[1:], terms[0]) if terms else state

    for row, fraction in zip(scheme.a, scheme.c, strict=True):
        slopes.append(slope(fraction, advance(row)))
    return advance(scheme.b)


def exponential_step(relaxation: Callable[[Array], tuple[Array, Array]], state: Array) -> Array:
    """One step h of dx/dt = λ(x) ⊙ (g(x) − x), by the exponential Runge-Kutta midpoint rule.

    `relaxation(x)` gives g and λ h ≥ 0. Each stage solves the equation exactly with both held. The
    rule is of second order, and for a step of any length x stays between its start and g.
    """
    stage = state
    for fraction in (0.5, 1.0):
        target, elapsed = relaxation(stage)
        stage = target + (state - target) * jnp.exp(-fraction * elapsed)
    return stage


def adaptive_step(
    slope: Callable[[Scalar, Array, Any], Array],
    state: Array,
    arguments: Any,
    method: str = "dopri5",
    adjoint: bool = False,
) -> Array:
    """Integrate dx/dc = slope(c, x, arguments) from c = 0 to 1 under error control.

    Gradients come from the adjoint equations if `adjoint`, else from the solver's own steps. All
    that is differentiated must be in `arguments`. The result is NaN if the solver gives up.
    """
    import diffrax  # Slow to import, and most runs have no use for it.

    tolerance = 1e-8 if state.dtype == np.float64 else 1e-4  # The root of the rounding error.
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(slope),
        getattr(diffrax, SOLVERS[method])(),
        *np.array([0.0, 1.0, 1.0], state.dtype),
        state,
        arguments,
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
        adjoint=diffrax.BacksolveAdjoint() if adjoint else diffrax.RecursiveCheckpointAdjoint(4),
        max_steps=256,  # Within one sample; a model that needs more has diverged.
        throw=False,
    )
    return jnp.where(solution.result == diffrax.RESULTS.successful, solution.ys[-1], jnp.nan)
