"""Random programs that nest loops, branches and dense arrays, against NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from torquefit.codegen import native

SIZE = 18


def scan(step, carry, rows):
    outputs = []
    for row in rows:
        carry, output = step(carry, row)
        outputs.append(output)
    return carry, np.array(outputs)


NUMPY = (np, scan, lambda test, yes, no: yes() if test else no())
JAX = (jnp, lax.scan, lax.cond)


def program(seed, backend, values, depth=0):
    """A square matrix computed from the square matrices `values`."""
    (xp, loop, branch), rng, values = backend, np.random.default_rng(seed), list(values)

    def grow():
        a, b = (values[i] for i in rng.integers(len(values), size=2))
        table, order = rng.normal(size=(SIZE, SIZE)) / 4, rng.permutation(SIZE)
        first, second = rng.integers(2**30, size=2)

        def step(carry, row):
            result = program(first, backend, [*values[:2], carry, carry + row], depth + 1)
            return result, result[1]

        def looped():
            last, rows = loop(step, a, b[:3])
            return xp.concatenate([rows, last[3:]])

        choices = [
            lambda: xp.tanh(a * b + table),
            lambda: xp.sin(a @ table),
            lambda: a.T @ b / SIZE,
            lambda: a[::-1] - b[:, order],
            lambda: xp.concatenate([a[:, 5:], xp.zeros((SIZE, 2)), b[:, :3]], axis=1),
            lambda: xp.outer(a.mean(axis=0), b.max(axis=1)),
            lambda: xp.where(a > 0.1, a[0], b),
            looped,
            lambda: branch(
                a[0, 1] > 0.01,
                lambda: program(first, backend, values, depth + 1),
                lambda: program(second, backend, values, depth + 1),
            ),
        ]
        return choices[rng.integers(len(choices) - 2 * (depth == 2))]()

    for _ in range(5 - depth):
        values.append(grow())
    return (values[-1] + values[-2].T + values[-3]) / 3


@pytest.mark.parametrize("seed", [1, 2])
def test_random_programs(seed):
    shared, *rows = np.random.default_rng(seed).normal(size=(4, SIZE, SIZE))
    run = native.map_rows(lambda s, row: program(seed, JAX, [s, s.T, row]))
    expected = [program(seed, NUMPY, [shared, shared.T, row]) for row in rows]
    np.testing.assert_allclose(run(shared, np.array(rows)), expected, atol=1e-9)
