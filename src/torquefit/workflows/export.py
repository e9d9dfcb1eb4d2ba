"""`export`: a model in a form that other programs take."""

from typing import Any, Literal, get_args

from torquefit.errors import InputError, unknown
from torquefit.export.c_model import write_c
from torquefit.export.mjcf import write_mjcf
from torquefit.export.model_file import ModelSource, load
from torquefit.export.urdf import write_urdf
from torquefit.files import PathLike
from torquefit.models.base import TorqueModel
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import SetupSource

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
) -> list[str]:
    """Write the model as `to`, and return a list of what that format cannot hold.

    Args:
        to: "c" for the model's functions; "controller" for feed-forward, feedback and monitor;
            "urdf" or "mjcf" for the physical part; "table" for sampled feed-forward torques.
        out: A folder for C, otherwise a file.
        trajectory: The motion to sample for a table, or to tune a controller's gains on.
        setup: Laid over the model's own, for the controller's settings.
        prefix: The start of every name in the C code.
        real: The C code's floating-point type.
    """
    if to not in get_args(Target):
        raise unknown("format", to, get_args(Target), "--to")
    stored = load(model)
    if not isinstance(stored.model, TorqueModel):
        if to != "c":
            raise InputError(f"--to {to} is for robot models. A learned system exports --to c.")
        from torquefit.export.c_system import write_system_c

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
    return []
