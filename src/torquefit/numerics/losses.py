"""Losses and metrics by their standard definitions (the thesis lists them in Tables 3.2, 3.3).

Each takes NumPy or JAX arrays (rows, n) and gives one value per column. Cells that are NaN in
`measured` do not count.
"""

from torquefit.numerics.arrays import Array, Float, JointRows

NAMES = ("mse", "rmse", "nrmse", "mae", "pinball", "mape", "smape", "r2", "aic", "bic")
_TINY = (
    1e-30  # Keeps roots, logarithms and their gradients finite at a perfect fit, in float32 too.
)


def metric(
    name: str, predicted: JointRows, measured: JointRows, parameters: int = 0, quantile: float = 0.5
) -> Float[Array, " n"]:
    """The metric `name`. MAPE and SMAPE are fractions and skip cells with nothing to divide by."""
    xp = predicted.__array_namespace__()
    known = ~xp.isnan(measured)
    # Both sides are masked before any arithmetic, so that no NaN reaches a gradient.
    predicted, measured = xp.where(known, predicted, 0), xp.where(known, measured, 0)
    error = predicted - measured
    count = xp.maximum(xp.sum(known, axis=0), 1).astype(predicted.dtype)

    def mean(values: Array) -> Array:
        return xp.sum(xp.where(known, values, 0), axis=0) / count

    def relative(size: Array) -> Array:
        shares = xp.abs(error) / xp.where(size > 0, size, xp.inf)
        return xp.sum(shares, axis=0) / xp.maximum(xp.sum(size > 0, axis=0), 1).astype(size.dtype)

    def variance() -> Array:
        return mean((measured - mean(measured)) ** 2) + _TINY

    mse = mean(error**2) + _TINY
    return {
        "mse": lambda: mse,
        "rmse": lambda: xp.sqrt(mse),
        "nrmse": lambda: xp.sqrt(mse / variance() * xp.maximum(count - 1, 1) / count),
        "mae": lambda: mean(xp.abs(error)),
        "pinball": lambda: mean(xp.maximum(-quantile * error, (1 - quantile) * error)),
        "mape": lambda: relative(xp.abs(measured)),
        "smape": lambda: relative((xp.abs(measured) + xp.abs(predicted)) / 2),
        "r2": lambda: 1 - mse / variance(),
        "aic": lambda: 2 * parameters + count * xp.log(mse),
        "bic": lambda: parameters * xp.log(count) + count * xp.log(mse),
    }[name]()
