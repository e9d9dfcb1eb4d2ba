"""`export` for a servo model."""

from torquefit.errors import InputError
from torquefit.exports.description import write_description
from torquefit.exports.facts import Facts
from torquefit.exports.servo_c import LOOP_FILE, write_servo_c
from torquefit.exports.servo_mjcf import servo_robot
from torquefit.files import PathLike
from torquefit.guard import claim_folder
from torquefit.robot.description import Format
from torquefit.robot.setup.root import SetupSource
from torquefit.servo.search import TERMS
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.predict_servo import restated_servo

_HELD: dict[Format, tuple[str, ...]] = {
    "mjcf": ("mass", "torque_limit", "creep", "kd"),
    "urdf": ("mass",),
}


def export_servo(
    stored: ModelFile, to: str, out: PathLike, setup: SetupSource, *, prefix: str, real: str
) -> list[str]:
    """Write the C package or a description, and return what that cannot hold."""
    model, _ = restated_servo(stored, setup)
    if to == "c":
        claim_folder(out, [LOOP_FILE])
        write_servo_c(model, out, prefix=prefix, real=real, facts=Facts.of(stored))
        return []
    format = next((each for each in _HELD if each == to), None)
    if format is None or stored.robot is None:
        raise InputError(
            f"--to {to} is for torque models. A servo model exports --to c, mjcf or urdf, and "
            "`torquefit compensate` gives its feed-forward."
        )
    servos = model.reduced["mujoco" if format == "mjcf" else "isaac"]
    robot = servo_robot(model, servos, stored.robot, format)
    write_description(robot, out, format, tree=model.described.tree)
    lost = [TERMS[term] for term in stored.about.get("terms", ()) if term not in _HELD[format]]
    lost += ["the learned torque"] * (model.learned is not None)
    return lost + ["the servos' gains, delay and armature"] * (format == "urdf")
