"""A small lag δ of all torques against the positions, which adds δ · dτ/dt to each.

A drive that holds its torque for a whole row leads by half of it. At 50 Hz, that can pass for a
third more damping, or for friction that grows with the load.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from torquefit.estimation.linear import solve_positive
from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate, linear_only
from torquefit.identify.physical.linearise import Linearisation

_SPAN = 0.04
"""In s, to either side: over so long, a torque's slope is not mostly the positions' noise."""
_USUAL = 0.005
"""In s. Drives, filters and buses skew a torque against a position by so much, or by half a row."""
_CERTAIN = 4.0
"""A lag is allowed for once it is so many standard errors from zero."""


@dataclass(frozen=True)
class LagColumn:
    """The column x = dτ/dt as each run's `rates`, and its weighted sums with J, x and r.

    Attributes:
        information: Σ w JᵀJ at the same values, as x may be nearly a sum of its columns.
        step: The longest time between rows, in s.
    """

    rates: Sequence[np.ndarray]
    information: np.ndarray
    cross: np.ndarray
    own: float
    pull: float
    step: float

    @classmethod
    def of(
        cls, linearisation: Linearisation, estimate: Estimate, runs: Sequence[Run]
    ) -> "LagColumn":
        """At the estimate's values. Dry friction is left out, as its timing is in doubt anyway."""
        parameters, values = linearisation.parameters, estimate.values
        dry = parameters.having("friction") & parameters.linear & ~parameters.having("viscous")
        rates, nudged, own, pull, steps = [], [], 0.0, 0.0, []
        for run in runs:
            torque, smooth = (linearisation.predict(v, run) for v in (values, values * ~dry))
            steps.append(float(np.median(run.dt[1:])))
            span, rows = max(1, round(_SPAN / steps[-1])), np.arange(len(torque))
            later, earlier = np.minimum(rows + span, rows[-1]), np.maximum(rows - span, 0)
            rate = (smooth[later] - smooth[earlier]) / (run.time[later] - run.time[earlier])[
                :, None
            ]
            weights = run.weights**2 * estimate.weights
            own += float((weights * rate**2).sum())
            pull += float((weights * rate * (run.tau - torque)).sum())
            rates.append(rate)
            nudged.append(replace(run, tau=torque + rate))
        information, cross = linearisation.normal(values, nudged).system(estimate.weights)
        return cls(rates, information, cross, own, pull, max(steps))

    @property
    def spread(self) -> float:
        """How large a lag is believed to be, in s."""
        return max(_USUAL, self.step / 2)


def without_lag(
    linearisation: Linearisation, estimate: Estimate, runs: tuple[Run, ...]
) -> tuple[Estimate, tuple[Run, ...], float]:
    """The estimate and runs without a lag that the logs prove, and how early the torque is, in s.

    Only a lag within one row is taken off. A longer one is for the diagnosis to name, since the
    user can correct it, and errors of the model can pass for one.
    """
    column, free = LagColumn.of(linearisation, estimate, runs), linear_only(linearisation, estimate)
    hessian = column.information + estimate.prior.derivatives(estimate.values)[1]
    explained = column.cross[free] @ solve_positive(hessian[np.ix_(free, free)], column.cross[free])
    variance = 1 / (max(column.own - explained, 0) + column.spread**-2)
    lead = variance * column.pull
    if not _CERTAIN * np.sqrt(variance) < abs(lead) < column.step:
        return estimate, runs, 0.0
    pairs = zip(runs, column.rates, strict=True)
    runs = tuple(replace(run, tau=run.tau - lead * rate) for run, rate in pairs)
    estimate = replace(estimate, normal=linearisation.normal(estimate.values, runs))
    return estimate.solved(free=free).reweighted().solved(free=free), runs, lead
