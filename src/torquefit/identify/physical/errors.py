"""The standard errors of a physical fit. `estimation.uncertainty` has the method."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.prior import known_covariance
from torquefit.estimation.uncertainty import error_covariance, jackknife, judged, omitted_terms
from torquefit.identify.physical.solution import Solution

SOURCES = (
    "From: data, where the logs remove over 90% of the prior's variance; prior, where they remove "
    "under 70%; both, in between; apart, where a value was fitted afterwards to rows that the "
    "others leave out. Only a value with evidence has a standard error."
)
_LAG_SPAN = 0.04
"""In s, to either side: over so long, a torque's slope is not mostly the positions' noise."""
_LEAST_LAG = 0.005
"""In s. Drives, filters and buses skew a torque against a position by so much, or by half a row."""


class Uncertainty:
    """The covariance of the parameters' errors `before` and `after` the fit, (P, P).

    Attributes:
        free: (P,) the parameters that have them.
    """

    def __init__(self, solution: Solution) -> None:
        parameters, estimate = solution.linearisation.parameters, solution.estimate
        prior, values, normal = estimate.prior, estimate.values, estimate.normal
        self.information, slope = normal.system(estimate.weights)
        # A friction shape is known beforehand to about its own size.
        prior = replace(prior, spread=np.where(parameters.shapes, values, prior.spread))
        free = prior.free & (prior.lower < prior.upper) & np.isnan(solution.later[solution.order])
        block = np.ix_(free, free)
        tuned, known = prior.derivatives(values)[1][block], known_covariance(prior, values)[block]
        noise, bias = error_covariance(self.information[block], tuned, known)

        pull = slope - self.information @ (values - normal.values)
        left_out = (
            parameters.linear & ~prior.free & (values == 0) & ((pull > 0) | (parameters.lower < 0))
        )
        left_out &= parameters.optional
        left_out &= ~(parameters.using("state") & solution.sliding)
        lag = _lag_column(solution)
        omitted = omitted_terms(
            self.information[block] + tuned,
            np.column_stack([self.information[np.ix_(free, left_out)], lag[0][free]]),
            np.append(self.information.diagonal()[left_out], lag[1]),
            np.append(pull[left_out], lag[2]),
            np.append(prior.spread[left_out], lag[3]),
        )
        # The folds' scatter sees faults of the model that the residuals' size does not, but has
        # few degrees of freedom. Each of the two estimates counts half.
        scatter = jackknife(solution.by_fold[:, free])
        self.before, self.after = np.zeros((2, len(values), len(values)))
        self.before[block], self.after[block] = known, (noise + scatter) / 2 + bias + omitted
        moved = np.ix_(solution.order, solution.order)
        self.before, self.after = self.before[moved], self.after[moved]
        self.free, self._apart = free[solution.order], ~np.isnan(solution.later)

    @property
    def errors(self) -> np.ndarray:
        """(P,) the standard deviations after the fit, with or without evidence."""
        return np.sqrt(np.maximum(self.after.diagonal(), 0))

    def of(self, combination: np.ndarray) -> tuple[float | None, str]:
        """The standard error and the source of a linear combination of the parameters, (P,)."""
        used = np.flatnonzero(combination)
        weights, block = combination[used], np.ix_(used, used)
        before, after = (weights @ each[block] @ weights for each in (self.before, self.after))
        if before > 0:
            return judged(before, after)
        return None, "apart" if combination[self._apart].any() else "fixed"


def _lag_column(solution: Solution) -> tuple[np.ndarray, float, float, float]:
    """A lag δ of all torques adds the column x = dτ/dt: Σ w Jᵀx, xᵀx, xᵀr, and δ's spread."""
    linearisation, estimate = solution.linearisation, solution.estimate
    values, runs, own, pull = estimate.values, [], 0.0, 0.0
    for run in solution.runs:
        torque = linearisation.predict(values, run)
        span = max(1, round(_LAG_SPAN / np.median(run.dt[1:])))
        later, earlier = (
            np.clip(np.arange(len(torque)) + s, 0, len(torque) - 1) for s in (span, -span)
        )
        rate = (torque[later] - torque[earlier]) / (run.time[later] - run.time[earlier])[:, None]
        weights = run.weights**2 * estimate.weights
        own += float((weights * rate**2).sum())
        pull += float((weights * rate * (run.tau - torque)).sum())
        runs.append(replace(run, tau=torque + rate))
    step = max(float(np.median(run.dt[1:])) for run in runs)
    cross = linearisation.normal(values, runs).system(estimate.weights)[1]
    return cross, own, pull, max(_LEAST_LAG, step / 2)
