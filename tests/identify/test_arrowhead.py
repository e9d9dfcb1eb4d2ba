import numpy as np
import pytest
from scipy.optimize import lsq_linear

from torquefit.estimation.arrowhead import Arrowhead, Elimination
from torquefit.estimation.linear import bounded_step


@pytest.mark.parametrize("shared", [0, 7])
def test_elimination_solves_bounded_least_squares_as_scipy_does(shared):
    rng = np.random.default_rng(shared)
    common, *groups = np.split(rng.permutation(shared + 14), shared + np.array([0, 3, 9]))
    table = np.zeros((3, 20, shared + 14))
    for rows, group in zip(table, groups, strict=True):
        rows[:, [*common, *group]] = rng.normal(size=(20, shared + len(group)))
    table, target = table.reshape(60, -1), rng.normal(size=60)
    lowest, highest = np.array([[-0.4], [0.4]]) * rng.uniform(size=(2, shared + 14))
    lowest[::3] = 0
    matrix = Arrowhead.of(table.T @ table, groups)
    step = bounded_step(matrix, -target @ table, lowest, highest, Elimination(matrix).solve)
    expected = lsq_linear(table, target, (lowest, highest), "bvls").x
    np.testing.assert_allclose(step, expected, atol=1e-9)
    assert 3 < np.sum((step > lowest) & (step < highest)) < len(step) - 3
