"""Factorisations and solves of small matrices, unrolled so that known zeros cost nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torquefit.codegen.algebra import Algebra
from torquefit.codegen.graph import Nodes, shaped

Matrix = list[list[int]]


def _matrices(x: Nodes) -> list[Matrix]:
    return [x[index].tolist() for index in np.ndindex(x.shape[:-2])]


def _less_products(g: Algebra, start: int, a: list[int], b: list[int]) -> int:
    """start − Σ aᵢ bᵢ, the latest terms last, since they are the last to be ready."""
    for x, y in zip(a, b, strict=True):
        start = g.sub(start, g.mul(x, y))
    return start


def _over(g: Algebra, a: int, b: int) -> int:
    """a / b through the reciprocal, which a whole column shares."""
    return g.mul(a, g.div(g.constant(1), b))


def _cholesky(g: Algebra, x: Nodes, **_: Any) -> Nodes:
    """L with L Lᵀ = x, by way of x = U D Uᵀ, which keeps square roots off the critical path.

    Where x is not positive definite, the columns from the failing pivot on are NaN.
    """
    n, zero, nodes = x.shape[-1], g.constant(0), []
    for a in _matrices(x):
        unit: Matrix = []
        pivots: list[int] = []
        for i in range(n):
            scaled: list[int] = []  # Row i of U D.
            for j in range(i):
                scaled.append(_less_products(g, a[i][j], scaled, unit[j]))
            unit.append([_over(g, value, d) for value, d in zip(scaled, pivots, strict=True)])
            pivots.append(_less_products(g, a[i][i], scaled, unit[i]))
        roots = [g.apply("sqrt", pivot) for pivot in pivots]
        for i, row in enumerate(unit):
            nodes += [*map(g.mul, row, roots), roots[i], *[zero] * (n - 1 - i)]
    return shaped(nodes, x.shape)


def _triangular_solve(
    g: Algebra,
    a: Nodes,
    b: Nodes,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Nodes:
    # Every case becomes forward substitution for the rows of b.
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    b = b.mT if left_side else b
    if not lower:
        a, b = a[..., ::-1, ::-1], b[..., ::-1]
    nodes = []
    for matrix, sides in zip(_matrices(a), _matrices(b), strict=True):
        for side in sides:
            solved: list[int] = []
            for i, row in enumerate(matrix):
                rest = _less_products(g, side[i], row[:i], solved)
                solved.append(rest if unit_diagonal else _over(g, rest, row[i]))
            nodes += solved
    x = shaped(nodes, b.shape)
    x = x if lower else x[..., ::-1]
    return x.mT if left_side else x


def _lu(g: Algebra, x: Nodes, **_: Any) -> list[Nodes]:
    """LU with partial pivoting: the packed factors, the row swaps, and the permutation."""
    *batch, m, n = x.shape
    factors, swaps, orders = [], [], []
    for matrix in _matrices(x):
        rows = [[*row, g.whole(i)] for i, row in enumerate(matrix)]
        for k in range(min(m, n)):
            largest, pivot = g.absolute(rows[k][k]), g.whole(k)
            for i in range(k + 1, m):
                size = g.absolute(rows[i][k])
                better = g.whole(0) if g.value.get(size) == 0 else g.compare("lt", largest, size)
                largest, pivot = (
                    g.select(better, size, largest),
                    g.select(better, g.whole(i), pivot),
                )
            swaps.append(pivot)
            displaced = rows[k]
            for i in range(k + 1, m):
                chosen = g.compare("eq", pivot, g.whole(i))
                rows[k] = [g.select(chosen, a, b) for a, b in zip(rows[i], rows[k], strict=True)]
                rows[i] = [g.select(chosen, a, b) for a, b in zip(displaced, rows[i], strict=True)]
            singular = g.compare("eq", rows[k][k], g.constant(0))
            divisor = g.select(singular, g.constant(1), rows[k][k])
            for row in rows[k + 1 :]:
                row[k] = _over(g, row[k], divisor)
                for j in range(k + 1, n):
                    row[j] = g.sub(row[j], g.mul(row[k], rows[k][j]))
        factors += [node for row in rows for node in row[:n]]
        orders += [row[n] for row in rows]
    return [
        shaped(factors, x.shape),
        shaped(swaps, (*batch, min(m, n))),
        shaped(orders, (*batch, m)),
    ]


LINEAR_ALGEBRA: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "lu": _lu,
}
