"""How the neural and hybrid models' networks are trained."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.estimation.training import CHECKS
from torquefit.identify.problem import Problem
from torquefit.progress import Progress

BATCH = 256
OPTIMISER: dict[str, Any] = {"rate": 1e-2, "decay": 0.1, "patience": CHECKS}
"""No patience runs out: the best parameters often come only as the learning rate falls."""


def step_count(rows: int) -> int:
    """About 35 passes over the rows, within limits."""
    return int(np.clip(35 * rows / BATCH, 1000, 6000))


def robust(error: Any) -> Array:
    """Quadratic up to 0.3 and linear beyond, so that unpredictable stiction does not dominate."""
    return jnp.sqrt(error**2 + 0.3**2)


def progress_of(problem: Problem, number: int, count: int) -> Progress:
    """The listener for one of `count` trainings in a row."""
    return lambda stage, done: problem.progress(stage, (number + done) / count)
