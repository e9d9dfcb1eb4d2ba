"""What the data says of each parameter: standard errors, base parameters, data or prior."""

from typing import Any

import numpy as np

from torquefit.identify.physical.base_parameters import regroupings
from torquefit.identify.physical.errors import SOURCES, Uncertainty
from torquefit.identify.physical.payload import payload_of
from torquefit.identify.physical.selection import terms_in_use
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem
from torquefit.tables import Table

_DECIMALS = 14
"""Of a starting value, so that a zero which a rotation has blurred is shown as zero."""
_HEADER = ("Value", "Standard error", "Start", "Unit", "From")


def describe(
    problem: Problem, solution: Solution, uncertainty: Uncertainty
) -> tuple[tuple[Table, ...], dict[str, Any]]:
    """Tables for the report, and the same with the full matrices for the model file."""
    linearisation, values = solution.linearisation, solution.values
    parameters, terms = linearisation.parameters, terms_in_use(linearisation, values)
    unit_vectors = np.eye(len(values))

    def cells(combination: np.ndarray, unit: str) -> list[Any]:
        error, source = uncertainty.of(combination)
        start = round(float(combination @ parameters.values), _DECIMALS) + 0.0
        return [combination @ values, error, start, unit, source]

    def rows(chosen: np.ndarray) -> list[list[Any]]:
        return [
            [parameters.names[i], *cells(unit_vectors[i], parameters.entries[i].unit)]
            for i in np.flatnonzero(chosen)
        ]

    payload = parameters.having("payload")
    payload &= values[payload].any()
    drives = parameters.having("rotor", "friction", "spring", "ripple", "counterbalance") & (
        values != 0
    )
    informed = (uncertainty.information.diagonal() > 0) | ~np.isnan(solution.later)
    base = [
        [group.formula, *cells(group.combination, group.unit)]
        for group in regroupings(linearisation)
    ]
    tables = [
        Table(
            "Terms chosen by cross-validation",
            ("Joint", "Beyond viscous and Coulomb friction"),
            [(joint, ", ".join(names) or "none") for joint, names in terms.items()],
        ),
        Table(
            "Base parameters",
            ("Regrouping", *_HEADER),
            base,
            f"Only these sums of the inertial parameters affect any torque. {SOURCES}",
        ),
        Table("Drive parameters", ("Parameter", *_HEADER), rows(drives & informed), SOURCES),
        Table(
            "Link parameters",
            ("Parameter", *_HEADER),
            rows(parameters.having("inertia")),
            f"About each link's origin; mx is mass times the centre's x. {SOURCES}",
        ),
    ]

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
    if values[payload & parameters.having("mass")].any():
        carried, details["payload"] = payload_of(problem, solution, uncertainty, "Payload")
        tables.insert(1, carried)
    return tuple(table for table in tables if table.rows), details
