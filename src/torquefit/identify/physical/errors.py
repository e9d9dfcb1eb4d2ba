"""The standard errors of a physical fit. `estimation.uncertainty` has the method."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.prior import known_covariance
from torquefit.estimation.uncertainty import error_covariance, jackknife, judged, omitted_terms
from torquefit.identify.physical.lag import LagColumn
from torquefit.identify.physical.solution import Solution

SOURCES = (
    "From: data, where the logs remove over 90% of the prior's variance; prior, where they remove "
    "under 70%; both, in between; apart, where a value was fitted afterwards to rows that the "
    "others leave out. Only a value with evidence has a standard error."
)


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
        lag = LagColumn.of(solution.linearisation, estimate, solution.runs)
        omitted = omitted_terms(
            self.information[block] + tuned,
            np.column_stack([self.information[np.ix_(free, left_out)], lag.cross[free]]),
            np.append(self.information.diagonal()[left_out], lag.own),
            np.append(pull[left_out], lag.pull),
            np.append(prior.spread[left_out], lag.spread),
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
