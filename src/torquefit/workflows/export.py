"""`export`: a model in a form that other programs take."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from torquefit.errors import InputError, notice, unknown
from torquefit.exports.c_package import package_files
from torquefit.exports.formats import C_PACKAGES, FOR_ANY_DRIVES, FOR_LEARNED_SYSTEMS, FORMATS
from torquefit.files import PathLike
from torquefit.guard import claim_file, claim_folder, guarded, join_result_of
from torquefit.models.servo import ServoModel
from torquefit.numerics.precision import float64
from torquefit.robot.description import FILE_NAMES
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelFile, ModelSource, load
from torquefit.workflows.sources import legged_model, load_source


@guarded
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
            "fmu" for either as an FMU: the controller, given any of `feedforward`, `feedback` and
            `trajectory`;
            "urdf" or "mjcf" for the physical part; "mujoco" for an MJCF with an engine plugin that
            holds the rest; "torch" or "jax" for the drives of many robots as a Python file;
            "table" for sampled feed-forward torques.
        out: A folder for C and for "mujoco", otherwise a file.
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
    _claim(model, to, Path(out), prefix)
    options = {"trajectory": trajectory, "prefix": prefix, "real": real, "rate": rate}
    options |= {"feedforward": feedforward, "feedback": feedback}
    taken = _taken_by(to, options)
    if legged := legged_model(model, setup):
        return _export_legged(legged, to, out)
    stored = load_source(model, setup)
    if isinstance(stored.model, ServoModel):
        from torquefit.workflows.export_servo import export_servo
        from torquefit.workflows.predict_servo import restated_servo

        fitted = replace(load(model), about=stored.about)
        if to in FOR_ANY_DRIVES:
            return FORMATS[to](
                replace(stored, model=restated_servo(fitted, setup)[0]), out, **taken
            )
        return export_servo(fitted, to, out, setup, prefix=prefix, real=real)
    if not stored.gives_torque and to not in FOR_LEARNED_SYSTEMS:
        others = " or ".join(FOR_LEARNED_SYSTEMS)
        raise InputError(f"--to {to} is for robot models. A learned system exports --to {others}.")
    return FORMATS[to](stored, out, **taken)


def _export_legged(stored: ModelFile, to: str, out: PathLike) -> list[str]:
    from torquefit.exports.legged import write_legged

    assert stored.robot is not None
    if to != (own := stored.robot.document.format):
        raise InputError(
            f"--to {to}: has no floating base. A robot on its feet exports --to {own}, as its "
            "description is, and `torquefit.dynamics` gives its equations."
        )
    return write_legged(stored.model, stored.robot, out, None)


def _taken_by(to: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the format takes. A notice names any other that is not at its default."""
    named, own = (inspect.signature(each).parameters for each in (FORMATS[to], export))
    for key, value in options.items():
        default = own[key].default
        if key not in named and value is not None and (default is None or value != default):
            notice(f"--{key} has no effect with --to {to}.")
    return {key: value for key, value in options.items() if key in named}


def _claim(model: ModelSource, to: str, out: Path, prefix: str) -> None:
    """What `fit` or `learn` exported beside a model may be exported from that model again."""
    names = package_files(prefix) if to in C_PACKAGES else ()
    if isinstance(model, str | os.PathLike) and Path(model).name == "model.tqf":
        again = dict([("c", "c"), *FILE_NAMES.items()]).get(to)
        if again and out.resolve() == Path(model).resolve().with_name(again):
            join_result_of(model)
    if names:
        claim_folder(out, names)
    elif to != "mujoco":
        claim_file(out)
