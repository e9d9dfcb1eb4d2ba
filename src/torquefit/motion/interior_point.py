"""Minimise a separable convex function under linear bounds that tie neighbouring variables."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_solve_banded, cholesky_banded

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From x, (N,), to the gradient and the Hessian's diagonal."""

_ITERATIONS = 80
_BOUNDARY = 0.99  # The share of the way to a bound that one step may go.


def minimised(
    objective: Objective, rows: np.ndarray, bounds: np.ndarray, start: np.ndarray, gap: float
) -> np.ndarray:
    """The x for which rows[g] · x[g : g + w] ≤ bounds[g], by Mehrotra's primal-dual method.

    Each step solves one banded system, so the work is linear in N. A bound that `start` keeps
    strictly is kept by every step, so it may guard the objective's domain.

    Args:
        rows: (N − w + 1, m, w).
        bounds: (N − w + 1, m), finite.
        gap: By how much the objective may exceed its least value.
    """
    groups, _, width = rows.shape
    size = np.abs(rows).max(axis=2, keepdims=True)
    size = np.maximum(size, np.abs(bounds)[..., None]) + np.finfo(float).tiny
    rows, bounds = rows / size, bounds / size[..., 0]
    columns = np.ascontiguousarray(rows.swapaxes(1, 2))

    def forward(x: np.ndarray) -> np.ndarray:
        return (sliding_window_view(x, width)[:, None] @ columns)[:, 0]

    def backward(weights: np.ndarray) -> np.ndarray:
        parts, total = (weights[:, None] @ rows)[:, 0], np.zeros(len(start))
        for place in range(width):
            total[place : place + groups] += parts[:, place]
        return total

    def length(values: np.ndarray, change: np.ndarray) -> float:
        return _BOUNDARY / max(_BOUNDARY, -(change / values).min())

    x, room = start.copy(), bounds - forward(start)
    slack = np.where(room > 0, room, 0.1 - room)
    dual = np.abs(objective(x)[0]).mean() * np.median(slack) / slack + gap / slack.size
    for _ in range(_ITERATIONS):
        slope, curvature = objective(x)
        missed, product = forward(x) + slack - bounds, slack * dual
        stationary = np.abs(slope + backward(dual)).sum() <= 1e-2 * np.abs(slope).sum() + gap
        if product.sum() < gap and np.abs(missed).max() < 1e-9 and stationary:
            break
        ratio = dual / slack
        blocks, banded = (columns * ratio[:, None]) @ rows, np.zeros((width, len(x)))
        for first in range(width):
            for second in range(first, width):
                banded[second - first, first : first + groups] += blocks[:, first, second]
        banded[0] = banded[0] * (1 + 1e-14) + curvature
        factor, wanted = (cholesky_banded(banded, lower=True), True), np.zeros_like(slack)
        for predicting in (True, False):
            step = cho_solve_banded(factor, -slope - backward(wanted + ratio * missed))
            slack_step = -missed - forward(step)
            dual_step = wanted - dual - ratio * slack_step
            primal, other = length(slack, slack_step), length(dual, dual_step)
            if predicting:
                reached = np.vdot(slack + primal * slack_step, dual + other * dual_step)
                centre = max((reached / product.sum()) ** 3 * product.sum(), gap / 10) / slack.size
                wanted = (centre - primal * other * slack_step * dual_step) / slack
        x, slack, dual = x + primal * step, slack + primal * slack_step, dual + other * dual_step
    return x
