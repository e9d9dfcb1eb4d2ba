"""What the data says of each parameter: standard errors, base parameters, data or prior."""

from typing import Any

import numpy as np

from torquefit.estimation.posterior import Value, value_facts, value_table
from torquefit.identify.physical.base_parameters import Regrouping, regroupings
from torquefit.identify.physical.payload import payload_of
from torquefit.identify.physical.prospect import after_excitation
from torquefit.identify.physical.selection import terms_in_use
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem
from torquefit.tables import Table


def describe(problem: Problem, solution: Solution) -> tuple[tuple[Table, ...], dict[str, Any]]:
    """Tables for the report, and the same with the full matrices for the model file."""
    linearisation, values, estimate = solution.linearisation, solution.values, solution.estimate
    parameters, terms = linearisation.parameters, terms_in_use(linearisation, values)
    information = estimate.normal.system(estimate.weights)[0]
    own = ~parameters.having("gains", "timing")
    informed = own & ((information.diagonal() > 0) | ~np.isnan(solution.later))

    def listed(chosen: np.ndarray) -> dict[str, Value]:
        return {
            entry.name: solution.value(1.0 * (np.arange(len(values)) == index), entry.unit)
            for index, entry in enumerate(parameters.entries)
            if chosen[index]
        }

    links, payload = listed(parameters.having("inertia")), parameters.having("payload")
    drives = listed(informed & ~parameters.having("inertia", "payload") & _shown(solution))
    groups = regroupings(linearisation)
    base = {g.formula: solution.value(g.combination, g.unit) for g in groups}
    tables = [
        Table(
            "Terms that the logs support",
            ("Joint", "Beyond viscous and Coulomb friction"),
            [(joint, ", ".join(names) or "none") for joint, names in terms.items()],
        ),
        value_table(
            "Base parameters",
            base.items(),
            "Only these sums of the inertial parameters affect any torque.",
        ),
        value_table("Drive parameters", drives.items()),
        value_table(
            "Link parameters",
            links.items(),
            "About each link's origin; mx is mass times the centre's x.",
        ),
    ]
    seconds = sum(run.use.sum() * np.median(run.dt[1:]) for run in problem.runs)
    details = solution.posterior.facts() | {
        "terms": terms,
        "parameters": value_facts(links | listed(payload & values[payload].any()) | drives),
        "base_parameters": value_facts(base),
        "determinable": _determinable(problem, solution, groups),
        "information": {
            "names": np.array(parameters.names)[informed].tolist(),
            "matrix": information[np.ix_(informed, informed)],
            "seconds": seconds,
        },
    }
    if values[payload & parameters.having("mass")].any():
        carried, details["payload"] = payload_of(problem, solution, "Payload")
        tables.insert(1, carried)
    return tuple(table for table in tables if table.rows), details


def _determinable(problem: Problem, solution: Solution, groups: list[Regrouping]) -> list[str]:
    """The main values that the logs leave open, and that a designed motion would determine.

    A base parameter is named by its first term.
    """
    parameters = solution.linearisation.parameters
    masses = parameters.having("mass") & parameters.having("payload")
    main = np.array(parameters.names)[parameters.having("viscous") | masses].tolist()
    sums = {name: {name: 1.0} for name in main}
    for group in groups:
        terms = {parameters.names[i]: group.combination[i] for i in group.combination.nonzero()[0]}
        sums[max((name for name in terms if group.formula.startswith(name)), key=len)] = terms
    if not (left := [x for x in sums if solution.posterior.of(sums[x]).source == "prior"]):
        return []
    later = after_excitation(problem, solution)
    return [name for name in left if later.of(sums[name]).source == "data"]


def _shown(solution: Solution) -> np.ndarray:
    """(P,) all that is not zero, and a rotor or a viscous friction that was fitted to be zero."""
    parameters, free = solution.linearisation.parameters, solution.estimate.prior.free
    return (solution.values != 0) | (parameters.having("rotor", "viscous") & free)
