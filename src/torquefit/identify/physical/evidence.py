"""What the data says of each parameter: standard errors, base parameters, data or prior."""

from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.estimation.prior import known_covariance
from torquefit.estimation.uncertainty import error_covariance, jackknife, judged, omitted_terms
from torquefit.identify.physical.base_parameters import regroupings
from torquefit.identify.physical.selection import terms_in_use
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem
from torquefit.tables import Table

_HEADER = ("Value", "Standard error", "Start", "Unit", "From")
_SOURCES = (
    "From: data, where the logs remove over 90% of the prior's variance; prior, where they remove "
    "under 70%; both, in between; apart, where a value was fitted afterwards to rows that the "
    "others leave out. Only a value with evidence has a standard error."
)
_LAG_SPAN = 0.04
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
        left_out &= np.array([bool(entry.declaration.terms) for entry in parameters.entries])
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
        self._values, self._start = solution.values, parameters.values

    @property
    def errors(self) -> np.ndarray:
        """(P,) the standard deviations after the fit, with or without evidence."""
        return np.sqrt(np.maximum(self.after.diagonal(), 0))

    def row(self, combination: np.ndarray, unit: str) -> list[Any]:
        """The cells under `_HEADER` for a linear combination of the parameters, (P,)."""
        value, start = combination @ self._values, combination @ self._start
        before, after = (combination @ each @ combination for each in (self.before, self.after))
        if before <= 0:
            return [
                value,
                None,
                start,
                unit,
                "apart" if combination[self._apart].any() else "fixed",
            ]
        error, source = judged(before, after)
        return [value, error, start, unit, source]


def _lag_column(solution: Solution) -> tuple[np.ndarray, float, float, float]:
    """A lag δ of all torques adds the column x = dτ/dt. Returns Σ w Jᵀx, xᵀx, xᵀr, and δ's spread.

    The derivative spans several rows, so that it does not mostly show the positions' noise.
    """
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


def describe(
    problem: Problem, solution: Solution, uncertainty: Uncertainty
) -> tuple[tuple[Table, ...], dict[str, Any]]:
    """Tables for the report, and the same with the full matrices for the model file."""
    linearisation, values = solution.linearisation, solution.values
    parameters, terms = linearisation.parameters, terms_in_use(linearisation, values)
    unit_vectors = np.eye(len(values))

    def rows(chosen: np.ndarray) -> list[list[Any]]:
        return [
            [parameters.names[i], *uncertainty.row(unit_vectors[i], parameters.entries[i].unit)]
            for i in np.flatnonzero(chosen)
        ]

    payload = parameters.having("payload")
    payload &= values[payload].any()
    drives = parameters.having("rotor", "friction", "spring", "ripple", "counterbalance") & (
        values != 0
    )
    informed = (uncertainty.information.diagonal() > 0) | ~np.isnan(solution.later)
    base = [
        [group.formula, *uncertainty.row(group.combination, group.unit)]
        for group in regroupings(linearisation)
    ]
    tables = (
        Table(
            "Terms chosen by cross-validation",
            ("Joint", "Beyond viscous and Coulomb friction"),
            [(joint, ", ".join(names) or "none") for joint, names in terms.items()],
        ),
        Table("Payload", ("Parameter", *_HEADER), rows(payload), _SOURCES),
        Table(
            "Base parameters",
            ("Regrouping", *_HEADER),
            base,
            f"Only these sums of the inertial parameters affect any torque. {_SOURCES}",
        ),
        Table("Drive parameters", ("Parameter", *_HEADER), rows(drives & informed), _SOURCES),
        Table(
            "Link parameters",
            ("Parameter", *_HEADER),
            rows(parameters.having("inertia")),
            f"About each link's origin; mx is mass times the centre's x. {_SOURCES}",
        ),
    )

    def by_name(table_rows: list[list[Any]]) -> dict[str, Any]:
        keys = ("value", "standard_error", "start", "unit", "from")
        return {name: dict(zip(keys, cells, strict=True)) for name, *cells in table_rows}

    def matrix(chosen: np.ndarray, full: np.ndarray) -> dict[str, Any]:
        names = [parameters.names[i] for i in np.flatnonzero(chosen)]
        return {"names": names, "matrix": full[np.ix_(chosen, chosen)]}

    own = ~parameters.having("gains")
    seconds = sum(run.use.sum() * np.median(run.dt[1:]) for run in problem.runs)
    details = {
        "terms": terms,
        "parameters": by_name(rows(parameters.having("inertia") | payload | (drives & informed))),
        "base_parameters": by_name(base),
        "information": matrix(own & informed, uncertainty.information) | {"seconds": seconds},
        "covariance": matrix(own & uncertainty.free, uncertainty.after),
    }
    return tuple(table for table in tables if table.rows), details
