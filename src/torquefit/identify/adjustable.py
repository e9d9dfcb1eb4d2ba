"""A physical model's parameters in a form that gradient descent cannot make unphysical."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.parameters import ParameterSet
from torquefit.identify.problem import Problem
from torquefit.mechanics.geometry import GEOMETRY, displaced
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.energy import triangular
from torquefit.numerics.arrays import Array, Float
from torquefit.robot.inertia import from_pseudo_inertia, pseudo_inertia


class Adjustable(eqx.Module):
    """Maps unconstrained changes, zero at the start, to a physical model, survey 3.2.2.

    A body's pseudo-inertia is J = R L Lᵀ Rᵀ, with R Rᵀ the starting one and L triangular, so its
    mass is positive and its moments meet the triangle inequalities. Rotor inertias and friction
    coefficients change by a factor and keep their sign. Friction's shapes stay as they start.

    Attributes:
        values: (P,) the starting parameters, in the order of `ParameterSet`.
        roots: (B, 4, 4) R.
        scaled: (P,) 1 where a parameter changes by a factor; `shifted` is the unit of a sum.
        lower: (P,) with `upper`, the setup file's bounds, which also hold the fixed parameters.
        pace: The change in a logarithm per unit change.
    """

    start: PhysicalModel
    values: Float[Array, " p"]
    roots: Float[Array, "bodies 4 4"]
    scaled: Float[Array, " p"]
    shifted: Float[Array, " p"]
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    pace: float = eqx.field(static=True)

    @classmethod
    def of(cls, start: PhysicalModel, problem: Problem, pace: float) -> "Adjustable":
        """Around `start`, within what the setup file's `[fit]` section allows."""
        parameters, fit = ParameterSet.of(start), problem.setup.fit
        free = ~parameters.select(fit.fixed, terms=True) & (
            parameters.select(fit.only) | (not fit.only)
        )
        lower, upper = parameters.bounded(fit.bounds)
        # A body's ten parameters are consistent only together, so a limit on one holds them all.
        limited = ~free | parameters.select(fit.bounds)
        bodies = np.flatnonzero(parameters.having("inertia")).reshape(-1, 10)
        free[bodies] = ~limited[bodies].any(axis=1, keepdims=True)
        lower, upper = (np.where(free, bound, parameters.values) for bound in (lower, upper))
        extents, axes = np.linalg.eigh(pseudo_inertia(start.inertia))
        roots = axes * np.sqrt(np.maximum(extents, 0.0))[:, None, :]
        scaled = parameters.having("rotor", "friction", "spring", "pressure")
        scaled &= parameters.linear & ~parameters.having("offset")
        shifted = np.zeros(len(scaled))
        shifted[parameters.having("offset")] = 0.3 * problem.scale
        arrays = (parameters.values, roots, scaled.astype(float), shifted, lower, upper)
        return cls(start, *arrays, pace)

    def no_change(self, kinematics: bool = False) -> dict[str, np.ndarray]:
        """The changes that give the starting model."""
        if kinematics and self.start.tree.closure:
            raise InputError(
                "kinematics moves each joint by itself, which would open the loops of this closed "
                "chain. Leave it off."
            )
        changes = {"values": np.zeros(len(self.values))}
        return changes | ({"joints": np.zeros((len(self.roots), 6))} if kinematics else {})

    def model(self, changes: dict[str, Any]) -> PhysicalModel:
        """The physical model after `changes`."""
        change, count = self.pace * changes["values"], len(self.roots)
        factors = self.roots @ jax.vmap(triangular, (0, None))(
            change[: 10 * count].reshape(-1, 10), 4
        )
        inertia = from_pseudo_inertia(factors @ factors.mT).ravel()
        values = self.values * jnp.exp(self.scaled * change) + self.shifted * change
        values = jnp.concatenate([inertia.astype(values.dtype), values[len(inertia) :]])
        values = jnp.clip(values, self.lower, self.upper)
        model = ParameterSet((), self.values).apply(self.start, values)
        if "joints" not in changes:
            return model
        length = jnp.linalg.norm(model.tree.placement[:, :3, 3], axis=1).mean()
        units = jnp.array([k.spread * (1 if k.absolute else length) for k in GEOMETRY.values()])
        return replace(model, tree=displaced(model.tree, changes["joints"] * units))
