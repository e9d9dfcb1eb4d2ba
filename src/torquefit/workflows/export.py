"""`export`: a model in a form that other programs take."""

from typing import Any, Literal, get_args

from torquefit.errors import InputError, unknown
from torquefit.exports.c_model import write_c
from torquefit.exports.c_system import write_system_c
from torquefit.exports.controller import write_controller
from torquefit.exports.mjcf import write_mjcf
from torquefit.exports.table import write_feedforward_table
from torquefit.exports.urdf import write_urdf
from torquefit.files import PathLike, check_not_input
from torquefit.models.base import TorqueModel
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelSource
from torquefit.workflows.sources import load_source

Target = Literal["c", "controller", "urdf", "mjcf", "table"]


@float64
def export(
    model: ModelSource,
    *,
    to: Target,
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
    if to not in get_args(Target):
        raise unknown("format", to, get_args(Target), "--to")
    check_not_input(out, model, trajectory, setup)
    stored = load_source(model, setup)
    if not isinstance(stored.model, TorqueModel):
        if to != "c":
            raise InputError(f"--to {to} is for robot models. A learned system exports --to c.")
        write_system_c(stored.model, out, prefix=prefix, real=real)
        return []
    if to in ("urdf", "mjcf"):
        physical = stored.model.physical
        if physical is None or stored.robot is None:
            raise InputError(
                f"--to {to}: the {stored.family} model has no physical part. Export it --to c."
            )
        lost = (write_urdf if to == "urdf" else write_mjcf)(physical, stored.robot, out)
        return lost if physical is stored.model else ["the learned part of the model", *lost]
    if to == "c":
        write_c(stored.model, out, prefix=prefix, real=real)
    elif to == "controller":
        choices = {"feedforward": feedforward, "feedback": feedback, "trajectory": trajectory}
        write_controller(stored, out, prefix=prefix, real=real, **choices)
    else:
        write_feedforward_table(stored, trajectory, out, feedforward=feedforward, rate=rate)
    return []
