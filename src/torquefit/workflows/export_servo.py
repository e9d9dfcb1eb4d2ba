"""`export` for a servo model."""

from torquefit.errors import InputError, notice
from torquefit.exports.description import write_description
from torquefit.exports.provenance import Provenance
from torquefit.exports.servo_c import LOOP_FILE, write_servo_c
from torquefit.exports.servo_mjcf import (
    FULL_TERMS,
    PORTABLE_TERMS,
    companions,
    files_of,
    servo_robot,
    write_servo_files,
)
from torquefit.files import PathLike
from torquefit.guard import claim_file, claim_folder
from torquefit.robot.setup.root import SetupSource
from torquefit.servo.terms import TERMS
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.predict_servo import restated_servo


def export_servo(
    stored: ModelFile, to: str, out: PathLike, setup: SetupSource, *, prefix: str, real: str
) -> list[str]:
    """Write the C package or a description, and return what that cannot hold."""
    model, _ = restated_servo(stored, setup)
    if to == "c":
        claim_folder(out, [LOOP_FILE])
        write_servo_c(model, out, prefix=prefix, real=real, facts=Provenance.of(stored))
        return []
    if to not in ("urdf", "mjcf") or stored.robot is None:
        raise InputError(
            f"--to {to} is for torque models. A servo model exports --to c, mjcf or urdf, and "
            "`torquefit compensate` gives its feed-forward."
        )
    terms = [term for term in stored.about.get("terms", ()) if term not in ("mass", "creep")]
    terms = [term for term in terms if not term.endswith("_by_log")]
    lost = ["the learned torque"] * (model.learned is not None)
    if to == "urdf":
        robot = servo_robot(model, model.reduced["isaac"], stored.robot, "urdf")
        write_description(robot, out, "urdf")
        return [*(TERMS[term] for term in terms), *lost, "the servos' gains, delay and armature"]
    held: tuple[str, ...] = PORTABLE_TERMS
    if files_of(model)[1] is not None:
        held, (second, loader) = FULL_TERMS, companions(out)
        for path in (second, loader):
            claim_file(path)
        notice(f"{second.name} holds more of the servos, such as a delay. {loader.name} loads it.")
    write_servo_files(model, stored.robot, out)
    return [*(TERMS[term] for term in terms if term not in held), *lost]
