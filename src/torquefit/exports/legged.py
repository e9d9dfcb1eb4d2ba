"""The description of a robot on its feet, with the fitted values in the user's own file."""

import tempfile
from pathlib import Path

from torquefit.exports.description import file_name, write_description
from torquefit.exports.identified import identified_robot
from torquefit.files import PathLike
from torquefit.mechanics.tree import build_tree
from torquefit.models.legged import LeggedModel
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.robot.description import Robot
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup, load_setup


def write_legged(
    model: LeggedModel, robot: Robot, path: PathLike, out: PathLike | None
) -> list[str]:
    """Write it, and return what its format cannot hold. `out` is as for `write_description`."""
    held = build_tree(robot, load_setup(robot.settings), model.joints)
    write_description(identified_robot(model.physical, robot), path, tree=held, out=out)
    rotors = robot.document.format == "urdf" and model.physical.rotor.any()
    return ["rotor inertia"] * bool(rotors) + ["the learned residual"] * bool(model.learned)


def read_back(model: LeggedModel, robot: Robot, setup: Setup) -> PhysicalModel:
    """What the written file says, read from disk with no value of the setup file's."""
    locks = {name: {"lock": each.lock} for name, each in setup.joints.items()}
    bare = {"joints": locks, "loop": setup.stated().get("loop", ()), "gravity": setup.gravity}
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        write_legged(model, robot, path := Path(scratch, file_name(robot)), None)
        return nominal_model(*load_robot(path, bare), model.joints, floating=True)
