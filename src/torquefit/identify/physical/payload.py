"""A fitted payload as a teach pendant asks for it: mass, centre, and inertia about that centre."""

from typing import Any

import numpy as np

from torquefit.estimation.posterior import SOURCES
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem
from torquefit.robot.flange import named_flange
from torquefit.robot.inertia import change_frame, to_central
from torquefit.tables import Table

CENTRAL = (
    ("Mass", "kg"),
    *((f"Centre {axis}", "m") for axis in "xyz"),
    *((f"Inertia {axes}", "kg m²") for axes in ("xx", "xy", "xz", "yy", "yz", "zz")),
)
"""The names and units of `central_values`, in the order of a setup's `[payload]`."""
_NUDGE = 1e-6
"""Of the mass. The values are nearly linear in the parameters over so small a step."""


def central_values(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `CENTRAL` values of a body's ten parameters, and their (10, 10) derivatives by those."""

    def values(body: np.ndarray) -> np.ndarray:
        mass, centre, tensor = to_central(body)
        return np.array([mass, *centre, *tensor[np.triu_indices(3)]])

    found, step = values(parameters), _NUDGE * parameters[0]
    return found, np.transpose([values(parameters + d) - found for d in step * np.eye(10)]) / step


def payload_of(
    problem: Problem, solution: Solution, title: str, note: str = ""
) -> tuple[Table, dict[str, Any]]:
    """The payload's table, and its facts under the keys of the setup file's `[payload]`."""
    parameters, model = solution.linearisation.parameters, solution.linearisation.model
    tree, (body, pose) = model.tree, model.tree.frame(model.payload_link)
    # Descriptions often have several frames at the tip, of which the pendant's has a known name.
    beside = [name for name in tree.frames if tree.frame(name)[0] == body]
    link = problem.setup.payload.link or named_flange(beside) or model.payload_link
    moved = change_frame(np.linalg.solve(tree.frame(link)[1], pose))
    chosen = parameters.having("payload")
    values, by_moved = central_values(moved @ solution.values[chosen])
    slopes = np.zeros((len(CENTRAL), len(chosen)))
    slopes[:, chosen] = by_moved @ moved
    judged = [(v.standard_error, v.source) for v in (solution.value(row, "") for row in slopes)]
    weighed = judged[0][1] == "fixed"
    scale = (
        "Its mass is only as good as the drive gains: torques that are 10% off make it 10% off, "
        "and the standard error leaves that out."
    )
    words = f"In the frame of {link}, with the inertia about the centre of mass."
    table = Table(
        title,
        ("Quantity", "Value", "Standard error", "Unit", "From"),
        [
            (name, value, error, unit, source)
            for (name, unit), value, (error, source) in zip(CENTRAL, values, judged, strict=True)
        ],
        " ".join(filter(None, (words, scale * (not weighed), note, SOURCES))),
    )
    facts = {"mass": values[0], "standard_error": judged[0][0], "centre": values[1:4]}
    return table, facts | {"inertia": values[4:], "link": link}
