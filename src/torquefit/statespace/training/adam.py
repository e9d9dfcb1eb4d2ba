"""Adam on minibatches, in single precision, on JAX's default device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import equinox as eqx
import jax
import numpy as np
from jax import Array

from torquefit.estimation.adam import Steps, adam_steps, warm_cosine
from torquefit.estimation.training import cast
from torquefit.statespace.models.system import Member
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.run import State

STEPS_PER_CALL = 10
CHECKS = 20


class BatchLoss(Protocol):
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
    objective: BatchLoss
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
        free, moments = self.parameters.free(state["vector"]), state["moments"]
        # Python's numbers become arrays, so that another value needs no other compilation.
        fixed = (self.objective, self.parameters.frozen), self.shrink, self.decay
        shared, shrink, decay = cast(jax.tree.map(np.asarray, fixed), np.float32)
        for call in range(*(self._calls * c // self.checks for c in (check, check + 1))):
            counts = call * STEPS_PER_CALL + np.arange(STEPS_PER_CALL, dtype=np.int32)
            done = (counts + 1) / self.steps
            rates = self.rate * warm_cosine(done)
            rng = np.random.default_rng([self.seed, call])
            batches = self.draw(rng, STEPS_PER_CALL, call / self._calls)
            steps = cast(Steps(batches, counts, rates * (done <= 1)), np.float32)
            with jax.enable_x64(False):
                free, moments = adam_steps(
                    _loss, free, moments, shared, steps, shrink, decay=decay, admits=_admits
                )
        vector = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(free)])
        return {"vector": vector, "moments": np.asarray(moments)}


def _loss(free: Any, shared: tuple[BatchLoss, Any], batch: Any) -> Array:
    return shared[0](eqx.combine(free, shared[1]), batch)


def _admits(free: Any, shared: tuple[BatchLoss, Any]) -> Array | bool:
    return shared[0].admits(eqx.combine(free, shared[1]))
