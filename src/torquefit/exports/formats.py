"""The formats of `export`.

A format is a function `(stored, out, *, options)` that returns what it cannot hold. It gets those
options of `export` that it names. Each imports its writer itself, as the command line lists the
formats before it has loaded JAX.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from torquefit.errors import InputError
from torquefit.files import PathLike

if TYPE_CHECKING:
    from torquefit.storage.model_file import ModelFile


def _c(stored: "ModelFile", out: PathLike, *, prefix: str, real: str) -> list[str]:
    from torquefit.exports import c_model, c_system
    from torquefit.exports.provenance import Provenance

    if stored.gives_torque:
        c_model.write_c(stored.model, out, prefix=prefix, real=real, stored=stored)
    else:
        c_system.write_system_c(
            stored.model, out, prefix=prefix, real=real, facts=Provenance.of(stored)
        )
    return []


def _controller(
    stored: "ModelFile",
    out: PathLike,
    *,
    prefix: str,
    real: str,
    feedforward: str | None,
    feedback: str | None,
    trajectory: Any,
) -> list[str]:
    from torquefit.exports.controller import write_controller

    choices = {"feedforward": feedforward, "feedback": feedback, "trajectory": trajectory}
    write_controller(stored, out, prefix=prefix, real=real, **choices)
    return []


def _urdf(stored: "ModelFile", out: PathLike) -> list[str]:
    from torquefit.exports.fitted import write_export

    return write_export(stored, "urdf", out)


def _mjcf(stored: "ModelFile", out: PathLike) -> list[str]:
    from torquefit.exports.fitted import write_export

    return write_export(stored, "mjcf", out)


def _mujoco(stored: "ModelFile", out: PathLike) -> list[str]:
    from torquefit.exports.plugin import FILES, write_plugin
    from torquefit.guard import claim_folder

    claim_folder(out, FILES)
    return write_plugin(stored, out)


def _batched(library: str, stored: "ModelFile", out: PathLike) -> list[str]:
    from torquefit.exports.batched import write_batched

    return write_batched(stored, library, out)


def _table(
    stored: "ModelFile",
    out: PathLike,
    *,
    trajectory: Any,
    feedforward: str | None,
    rate: float | None,
) -> list[str]:
    from torquefit.exports.table import write_feedforward_table

    write_feedforward_table(stored, trajectory, out, feedforward=feedforward, rate=rate)
    return []


def _fmu(
    stored: "ModelFile",
    out: PathLike,
    *,
    prefix: str,
    real: str,
    feedforward: str | None,
    feedback: str | None,
    trajectory: Any,
) -> list[str]:
    from torquefit.exports import fmu, fmu_parts
    from torquefit.exports.provenance import Provenance

    part: Any = fmu_parts.torque_model if stored.gives_torque else fmu_parts.learned_system
    part = fmu_parts.servo_robot if stored.family == "servo" else part
    if feedforward or feedback or trajectory is not None:
        if not stored.gives_torque:
            raise InputError("--feedforward, --feedback and --trajectory are for torque models.")
        choices = {"feedforward": feedforward, "feedback": feedback, "trajectory": trajectory}
        part = partial(fmu_parts.controller, **choices)
    write = partial(part, stored, prefix=prefix, real=real)
    return fmu.write_fmu(write, Provenance.of(stored), out, prefix, real)


FORMATS: dict[str, Callable[..., list[str]]] = {
    "c": _c,
    "controller": _controller,
    "fmu": _fmu,
    "urdf": _urdf,
    "mjcf": _mjcf,
    "mujoco": _mujoco,
    "torch": partial(_batched, "torch"),
    "jax": partial(_batched, "jax"),
    "table": _table,
}
FOR_LEARNED_SYSTEMS = ("c", "fmu")
C_PACKAGES = ("c", "controller")
"""Their `out` is a folder, as is that of "mujoco"."""
FOR_ANY_DRIVES = ("mujoco", "torch", "jax", "fmu")
"""These take servo models as they take torque models."""
