"""How the torque networks are trained, and the checks on the options that set it."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.errors import InputError
from torquefit.identify.training import CHECKS

BATCH = 256
OPTIMISER: dict[str, Any] = {"rate": 1e-2, "decay": 0.1, "patience": CHECKS}
"""No patience runs out: the best parameters often come only as the learning rate falls."""
MOST_WIDTH = 512
MOST_STEPS = 1_000_000


def step_count(steps: int | None, rows: int) -> int:
    """`steps` if given; otherwise about 35 passes over the rows, within limits."""
    if steps is not None:
        return counted("steps", steps, MOST_STEPS)
    return int(np.clip(35 * rows / BATCH, 1000, 6000))


def robust(error: Any) -> Array:
    """Quadratic up to 0.3 and linear beyond, so that unpredictable stiction does not dominate."""
    return jnp.sqrt(error**2 + 0.3**2)


def counted(name: str, value: int, most: int) -> int:
    """`value`, if it lies from 1 to `most`."""
    if not 1 <= value <= most:
        raise InputError(f"The option {name} is {value}. Give a whole number from 1 to {most}.")
    return value


def per_joint(name: str, value: Any, joints: int) -> np.ndarray | None:
    """(n,) from one positive number or one for each joint; None stays None."""
    if value is None:
        return None
    values = np.asarray(value, float).ravel()
    if len(values) not in (1, joints) or not all(0 <= each < math.inf for each in values):
        raise InputError(
            f"The option {name} is {value}. Give one number that is not negative, "
            f"or {joints}: one for each joint."
        )
    return np.resize(values, joints)
