"""`export`: a model in a form that other programs take."""

import inspect
from typing import Any, Literal

from torquefit.errors import InputError, unknown
from torquefit.exports.formats import FOR_LEARNED_SYSTEMS, FORMATS
from torquefit.files import PathLike, check_not_input
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelSource
from torquefit.workflows.sources import load_source


@float64
def export(
    model: ModelSource,
    *,
    to: str,
    out: PathLike,
    trajectory: Any = None,
    setup: SetupSource = None,
    prefix: str = "torquefit",
    real: Literal["double", "float"] = "double",
    feedforward: str | None = None,
    feedback: str | None = None,
    rate: float | None = None,
) -> list[str]:
    """Write the model as `to`, and return a list of what that format cannot hold.

    Args:
        model: A fitted model, or a robot description for its unfitted one.
        to: "c" for the model's functions; "controller" for feed-forward, feedback and monitor;
            "urdf" or "mjcf" for the physical part; "table" for sampled feed-forward torques.
        out: A folder for C, otherwise a file.
        trajectory: The motion to sample for a table, or to tune a controller's gains on.
        setup: Laid over the model's own, for the controller's settings.
        prefix: The start of every name in the C code.
        real: The C code's floating-point type.
        feedforward: For a controller or table: "none", "rigid" or "flat", as in `simulate`.
        feedback: For a controller, as in `simulate`.
        rate: A table's rows per second; by default the trajectory's own.
    """
    if to not in FORMATS:
        raise unknown("format", to, FORMATS, "--to")
    check_not_input(out, model, trajectory, setup)
    stored = load_source(model, setup)
    if not stored.gives_torque and to not in FOR_LEARNED_SYSTEMS:
        others = " or ".join(FOR_LEARNED_SYSTEMS)
        raise InputError(f"--to {to} is for robot models. A learned system exports --to {others}.")
    options = {"trajectory": trajectory, "prefix": prefix, "real": real, "rate": rate}
    options |= {"feedforward": feedforward, "feedback": feedback}
    named = inspect.signature(FORMATS[to]).parameters
    return FORMATS[to](stored, out, **{key: options[key] for key in options if key in named})
