"""What the data says of each parameter: standard errors, base parameters, data or prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.estimation.linear import solve_positive
from torquefit.identify.physical.base_parameters import regroupings
from torquefit.identify.physical.estimator import Estimate
from torquefit.identify.physical.linearise import Linearisation
from torquefit.identify.problem import Problem
from torquefit.tables import Table

_HEADER = ("Value", "Standard error", "Start", "Unit", "From")
_SOURCES = (
    "From: data, where the logs remove over 90% of the prior's variance; prior, where they remove "
    "under 30%; both, in between. Standard errors allow for correlated residuals, but not for "
    "effects that the model lacks."
)


class Uncertainty:
    """The Gaussian that approximates the posterior around an estimate."""

    def __init__(self, linearisation: Linearisation, estimate: Estimate) -> None:
        parameters, prior, values = linearisation.parameters, estimate.prior, estimate.values
        self.information = estimate.normal.system(estimate.weights)[0]
        self.free = prior.free
        # A friction shape is known beforehand to about its own size.
        spread = np.where(parameters.shapes, values, prior.spread)
        belief = replace(prior, spread=spread).derivatives(values)[1]
        self.before, self.after = self._inverse(belief), self._inverse(belief + self.information)
        self._values, self._start = values, parameters.values

    def row(self, combination: np.ndarray, unit: str) -> list[Any]:
        """The cells under `_HEADER` for a linear combination of the parameters, (P,)."""
        value, start = combination @ self._values, combination @ self._start
        before, after = (combination @ each @ combination for each in (self.before, self.after))
        if before <= 0:
            return [value, None, start, unit, "fixed"]
        source = "data" if after < 0.1 * before else "prior" if after > 0.7 * before else "both"
        return [value, np.sqrt(max(after, 0.0)), start, unit, source]

    def _inverse(self, matrix: np.ndarray) -> np.ndarray:
        block, inverse = np.ix_(self.free, self.free), np.zeros_like(matrix)
        inverse[block] = solve_positive(matrix[block], np.eye(int(self.free.sum())))
        return (inverse + inverse.T) / 2


def describe(
    problem: Problem,
    linearisation: Linearisation,
    estimate: Estimate,
    terms: Mapping[str, list[str]],
) -> tuple[tuple[Table, ...], dict[str, Any]]:
    """Tables for the report, and the same with the full matrices for the model file."""
    parameters, values = linearisation.parameters, estimate.values
    uncertainty = Uncertainty(linearisation, estimate)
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
    informed = uncertainty.information.diagonal() > 0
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
