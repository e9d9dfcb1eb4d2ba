"""The simulation error over windows that each have an initial state, and its normal equations.

Sensitivities run forward beside the state, S ← (∂F/∂x) S + ∂F/∂θ, and only their products are
kept, so memory does not depend on the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from torquefit.codegen import native
from torquefit.numerics.arrays import (
    Array,
    Bool,
    Float,
    State,
)
from torquefit.statespace.models.core import StateSpace
from torquefit.statespace.models.rollout import Chunk, chunks, follow
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.training.parameters import Parameters


def _sensitivity(
    shared: tuple, carry: tuple[Float[Array, " states"], Float[Array, "states width"]], row: tuple
) -> tuple:
    """One row. The carry is x and ∂x/∂(x₀, θ); the result is y and ∂y/∂(x₀, θ)."""
    (free, frozen), (state, sensitivity) = shared, carry
    fresh, start, inputs, following, step = row
    size = len(state)
    state = jnp.where(fresh > 0, start, state)
    sensitivity = jnp.where(fresh > 0, jnp.eye(size, sensitivity.shape[1]), sensitivity)

    def chain(
        function: Callable[[StateSpace, State], State],
    ) -> tuple[Float[Array, " size"], Float[Array, "size width"]]:
        value, pullback = jax.vjp(lambda p, x: function(eqx.combine(p, frozen), x), free, state)
        by_parameter, by_state = jax.vmap(pullback)(jnp.eye(len(value)))
        direct = [leaf.reshape(len(value), -1) for leaf in jax.tree.leaves(by_parameter)]
        padded = jnp.concatenate([jnp.zeros((len(value), size)), *direct], axis=1)
        return value, by_state @ sensitivity + padded

    return (
        chain(lambda model, x: model.advance(x, inputs, following, step)),
        chain(lambda model, x: model.output(x, inputs)),
    )


_run = native.scan_rows(_sensitivity)


@dataclass(frozen=True)
class NormalEquations:
    """JᵀJ and Jᵀr, split into the part of θ and, along the first axis, of each window's x₀."""

    gram: np.ndarray
    gradient: np.ndarray
    start_grams: np.ndarray
    crosses: np.ndarray
    start_gradients: np.ndarray

    def step(
        self, diagonal: np.ndarray, pull: np.ndarray, damping: np.ndarray
    ) -> tuple[Float[Array, " parameters"], Float[Array, "windows states"]]:
        """Solve for (δθ, δx₀), with `diagonal` and `pull` added for θ, and `damping` for δx₀.

        A Schur complement removes the initial states, so their number costs almost nothing.
        """
        size, count = self.crosses.shape[1:]
        inverses = np.linalg.inv(self.start_grams + damping[..., None] * np.eye(size))
        gains = inverses @ self.crosses
        flat = gains.reshape(-1, count)
        reduced = self.gram + np.diag(diagonal) - self.crosses.reshape(-1, count).T @ flat
        target = self.start_gradients.ravel() @ flat - self.gradient - pull
        step = scipy.linalg.cho_solve(scipy.linalg.cho_factor(reduced), target)
        return step, -(inverses @ self.start_gradients[..., None])[..., 0] - gains @ step


@dataclass(frozen=True)
class Shooting:
    """Σ (ŷ − y)² over `windows`. The outputs saturate at `limits` (2, outputs)."""

    series: Series
    windows: Windows
    parameters: Parameters
    limits: Float[Array, "2 outputs"]

    @cached_property
    def _track(self) -> list[Chunk]:
        return list(chunks(self.series, self.windows))

    @cached_property
    def _short_track(self) -> list[Chunk]:
        """Chunks whose Jacobian fits a processor's cache."""
        width = len(self.parameters.initial) * self.series.outputs.shape[1]
        return list(chunks(self.series, self.windows, 2**18 // width))

    @cached_property
    def _measured(self) -> np.ndarray:
        return self.series.outputs[self.windows.rows]

    def simulate(self, vector: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states, and ŷ − y with NaN where it does not count."""
        states, outputs = follow(self.parameters.tree(vector), self._track, starts)
        errors = np.where(np.isnan(outputs), np.inf, outputs - self._measured)
        return states, np.where(counts(outputs, self._measured, self.limits), errors, np.nan)

    def normal(self, vector: np.ndarray, starts: np.ndarray) -> NormalEquations:
        size, width = starts.shape[1], starts.shape[1] + len(vector)
        shared = self.parameters.free(vector), self.parameters.frozen
        carry = np.zeros(size), np.zeros((size, width))
        gram, gradient = np.zeros((width, width)), np.zeros(width)
        cross, pull = np.zeros((len(starts), size, width)), np.zeros_like(starts)
        for chunk in self._short_track:
            carry, (outputs, jacobian) = _run(shared, carry, chunk.kernel_rows(starts))
            measured = self.series.outputs[chunk.rows]
            used = counts(outputs, measured, self.limits)
            used[chunk.used :] = False
            cells, owners = np.flatnonzero(used), chunk.owners
            jacobian, error = jacobian.reshape(-1, width).take(cells, 0), (outputs - measured)[used]
            gram += jacobian.T @ jacobian
            gradient += error @ jacobian
            edges = np.searchsorted(owners[used.nonzero()[0]], np.arange(len(starts) + 1))
            for owner in np.flatnonzero(np.diff(edges)):
                part = slice(edges[owner], edges[owner + 1])
                cross[owner] += jacobian[part, :size].T @ jacobian[part]
                pull[owner] += error[part] @ jacobian[part, :size]
        own, shared_part = cross[..., :size], cross[..., size:]
        return NormalEquations(gram[size:, size:], gradient[size:], own, shared_part, pull)


def counts(
    predicted: Float[Array, "*batch outputs"],
    measured: Float[Array, "*batch outputs"],
    limits: Float[Array, "2 outputs"],
) -> Bool[Array, "*batch outputs"]:
    """Where an error counts: not if y is missing, nor if ŷ is past a limit at which y stands."""
    low, high = limits
    censored = ((measured >= high) & (predicted > high)) | ((measured <= low) & (predicted < low))
    return (measured == measured) & ~censored
