"""Run a JAX function of one sample over many rows.

Arguments and results are pytrees of arrays; results are NumPy arrays. Values that the function
closes over are constants. `shared` holds the values that may change between calls.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from torquefit.numerics.precision import float64


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body(*arguments)`, compiled at the first call for each set of shapes."""
    jitted = jax.jit(body)
    return float64(lambda *arguments: jax.tree.map(np.asarray, jitted(*arguments)))


def map_rows(body: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """From `body(shared, row) -> out`, make `run(shared, rows) -> outs`."""
    return function(jax.vmap(body, in_axes=(None, 0)))


def scan_rows(body: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """From `body(shared, carry, row) -> (carry, out)`, make `run(shared, carry, rows)`."""
    return function(
        lambda shared, carry, rows: jax.lax.scan(lambda c, r: body(shared, c, r), carry, rows)
    )
