"""Adam on minibatches, in single precision, on JAX's default device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from torquefit.estimation.training import adam_direction, cast, warm_cosine
from torquefit.statespace.models.system import Member
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.run import State

STEPS_PER_CALL = 10
CHECKS = 20


class Objective(Protocol):
    """A pytree, so that its static fields key the compilation."""

    def __call__(self, tree: Any, batch: Any, /) -> Array: ...

    def admits(self, tree: Any, /) -> Array | bool:
        """Whether a step may end at `tree`."""


@dataclass(frozen=True)
class Adam:
    """`steps` steps under a cosine schedule. Those that are not finite are skipped.

    Attributes:
        draw: (random numbers, how many batches, share of the run done) to stacked batches.
        build: From the trained tree to the model; None if it breaks a constraint.
        shrink: Decoupled decay of each parameter, per unit of learning rate.
        decay: The weight of each parameter's square in the loss.
    """

    parameters: Parameters
    objective: Objective
    draw: Callable[[np.random.Generator, int, float], Any]
    build: Callable[[Any], Member | None]
    steps: int
    rate: float
    shrink: np.ndarray
    decay: np.ndarray
    seed: int

    @property
    def _calls(self) -> int:
        return -(-self.steps // STEPS_PER_CALL)

    @property
    def checks(self) -> int:
        return min(self._calls, max(CHECKS, self._calls // 25))

    def begin(self) -> State:
        vector = self.parameters.initial.astype(np.float32)
        return {"vector": vector, "moments": np.zeros((2, len(vector)), np.float32)}

    def member(self, state: State) -> Member | None:
        return self.build(self.parameters.tree(state["vector"].astype(float)))

    def advance(self, state: State, check: int) -> State | None:
        vector, moments = state["vector"], state["moments"]
        fixed = (self.objective, self.parameters.free(vector), self.parameters.frozen)
        for call in range(*(self._calls * c // self.checks for c in (check, check + 1))):
            counts = call * STEPS_PER_CALL + np.arange(STEPS_PER_CALL, dtype=np.int32)
            done = (counts + 1) / self.steps
            rates = self.rate * warm_cosine(done)
            rng = np.random.default_rng([self.seed, call])
            rows = (self.draw(rng, STEPS_PER_CALL, call / self._calls), counts, rates * (done <= 1))
            arguments = cast((*fixed, self.shrink, self.decay, rows), np.float32)
            with jax.enable_x64(False):
                vector, moments = map(np.asarray, _steps(vector, moments, *arguments))
        return {"vector": vector, "moments": moments}


@jax.jit
def _steps(
    vector: Array, moments: Array, objective: Objective, free: Any, frozen: Any, *rest: Any
) -> tuple[Array, Array]:
    (shrink, decay, rows), unravel = rest, ravel_pytree(free)[1]

    def step(carry: tuple[Array, Array], row: Any) -> tuple[tuple[Array, Array], None]:
        (flat, moments), (batch, count, rate) = carry, row
        slope = jax.grad(lambda part: objective(eqx.combine(part, frozen), batch))(unravel(flat))
        slope = ravel_pytree(slope)[0] + 2 * decay * flat
        direction, moments, finite = adam_direction(slope, count, moments)
        moved = flat - rate * (direction + shrink * flat)
        taken = finite & objective.admits(eqx.combine(unravel(moved), frozen))
        return (jnp.where(taken, moved, flat), moments), None

    return jax.lax.scan(step, (vector, moments), rows)[0]
