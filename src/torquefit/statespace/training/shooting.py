"""The simulation error over windows that each have an initial state, and its normal equations.

Sensitivities run forward beside the state, S ← (∂F/∂x) S + ∂F/∂θ, and only their products are
kept, so memory does not depend on the number of rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from torquefit.codegen import native
from torquefit.numerics.arrays import (
    Array,
    Bool,
    Float,
    State,
)
from torquefit.numerics.threads import in_parallel
from torquefit.statespace.models.core import StateSpace
from torquefit.statespace.models.rollout import Chunk, Packing, chunks, follow, packed, simulation
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.training.parameters import Parameters

SHARES, SHARE_ROWS = 4, 2000
"""Long logs' windows are dealt into up to so many shares, of at least so many rows, for threads.
The number does not follow the processor, so that sums are the same on every machine."""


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


@cache
def _sensitivities(layout: Packing, trained: tuple[bool, ...]) -> native.Step:
    """`_sensitivity` along rows, for packed models whose `trained` arrays make up θ."""
    chosen = layout.structure.unflatten(trained)
    return native.scan_rows(
        lambda numbers, *at: _sensitivity(eqx.partition(layout.model(numbers), chosen), *at)
    )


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
        _, step, failed = lapack.dposv(reduced, target)
        if failed or not np.isfinite(step).all():
            raise np.linalg.LinAlgError("the normal equations are not positive definite")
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
    def _shares(self) -> list[tuple[slice, list[Chunk]]]:
        """Some of the windows each, in chunks whose Jacobian fits a processor's cache."""
        width = len(self.parameters.initial) * self.series.outputs.shape[1]
        count = min(SHARES, len(self.windows), max(self.windows.lengths.sum() // SHARE_ROWS, 1))
        edges = np.linspace(0, len(self.windows), count + 1).astype(int)
        parts = [slice(*pair) for pair in pairwise(edges)]
        return [(p, list(chunks(self.series, self.windows[p], 2**18 // width))) for p in parts]

    @cached_property
    def _packing(self) -> tuple[native.Step, native.Step, np.ndarray, np.ndarray]:
        """The two kernels, the model's numbers, and which of them are θ."""
        layout, numbers = packed(self.parameters.tree(self.parameters.initial))
        flags = self.parameters.flags
        trained = np.repeat(flags, [math.prod(shape) for shape in layout.shapes])
        return simulation(layout), _sensitivities(layout, flags), numbers, trained

    def _kernel(self, vector: np.ndarray, sensitivities: bool) -> Callable[..., tuple]:
        *kernels, numbers, trained = self._packing
        numbers = numbers.copy()
        numbers[trained] = vector
        return partial(kernels[sensitivities], numbers)

    @cached_property
    def _measured(self) -> np.ndarray:
        return self.series.outputs[self.windows.rows]

    def simulate(self, vector: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states, and ŷ − y with NaN where it does not count."""
        states, outputs = follow(self._kernel(vector, sensitivities=False), self._track, starts)
        errors = np.where(np.isnan(outputs), np.inf, outputs - self._measured)
        return states, np.where(counts(outputs, self._measured, self.limits), errors, np.nan)

    def normal(self, vector: np.ndarray, starts: np.ndarray) -> NormalEquations:
        """The normal equations at θ = `vector`."""
        run = map if len(self._shares) == 1 else in_parallel
        sums = run(lambda share: self._sums(vector, starts[share[0]], share[1]), self._shares)
        grams, gradients, crosses, pulls = zip(*sums, strict=True)
        size, cross = starts.shape[1], np.concatenate(crosses)
        shared = np.sum(grams, axis=0)[size:, size:], np.sum(gradients, axis=0)[size:]
        return NormalEquations(*shared, cross[..., :size], cross[..., size:], np.concatenate(pulls))

    @np.errstate(all="ignore")
    def _sums(self, vector: np.ndarray, starts: np.ndarray, track: list[Chunk]) -> tuple:
        """JᵀJ and Jᵀr over `track`, and their rows for each window's x₀."""
        size, width = starts.shape[1], starts.shape[1] + len(vector)
        run = self._kernel(vector, sensitivities=True)
        carry = np.zeros(size), np.zeros((size, width))
        gram, gradient = np.zeros((width, width)), np.zeros(width)
        cross, pull = np.zeros((len(starts), size, width)), np.zeros_like(starts)
        for chunk in track:
            carry, (outputs, jacobian) = run(carry, chunk.kernel_rows(starts))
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
        return gram, gradient, cross, pull


def counts(
    predicted: Float[Array, "*batch outputs"],
    measured: Float[Array, "*batch outputs"],
    limits: Float[Array, "2 outputs"],
) -> Bool[Array, "*batch outputs"]:
    """Where an error counts: not if y is missing, nor if ŷ is past a limit at which y stands."""
    low, high = limits
    censored = ((measured >= high) & (predicted > high)) | ((measured <= low) & (predicted < low))
    return (measured == measured) & ~censored
