"""From a ROBOT argument to a description and its setup."""

from collections.abc import Iterable
from pathlib import Path

from torquefit.errors import InputError, unknown
from torquefit.files import PathLike, read_text
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup, SetupSource, load_setup
from torquefit.robot.urdf import parse_urdf

BUILTIN = Path(__file__).parent / "builtin"
MAX_JOINTS = 100

RobotSource = PathLike | Robot | None


def load_optional_robot(
    source: RobotSource, setup: SetupSource = None
) -> tuple[Robot | None, Setup]:
    """Like `load_robot`, but None or "none" stands for no description."""
    if source is None or source == "none":
        return None, load_setup(setup)
    return load_robot(source, setup)


def load_robot(source: RobotSource, setup: SetupSource = None) -> tuple[Robot, Setup]:
    """The robot in a URDF, xacro or DH file, or the built-in "kr300", with its setup.

    A built-in robot brings a setup of its own, and `setup` is laid over it.
    """
    if source is None or source == "none":
        raise InputError("This needs a robot description: give a URDF, xacro or DH file, or kr300.")
    if isinstance(source, Robot):
        robot, settings = source, load_setup(setup)
    elif source == "kr300":
        robot = parse_urdf(read_text(BUILTIN / "kr300.urdf"), "kr300")
        settings = load_setup(setup, load_setup(BUILTIN / "kr300.toml"))
    else:
        settings = load_setup(setup)
        robot = parse_urdf(_urdf_text(Path(source), settings), str(source), Path(source))
    check_setup(robot, settings)
    return robot, settings


def active_joints(robot: Robot, setup: Setup) -> tuple[str, ...]:
    """The movable joints that the setup file does not lock."""
    return tuple(name for name in robot.movable if setup.joint(name).lock is None)


def check_setup(robot: Robot, setup: Setup) -> None:
    """Refuse a setup that names joints or links which the robot lacks."""
    _check_joints(robot, setup.joints, "setup, at joints")
    _check_joints(robot, setup.coupling.joints if setup.coupling else (), "setup, at coupling")
    if setup.payload.link is not None and setup.payload.link not in robot.links:
        raise unknown("link", setup.payload.link, robot.links, "setup, at payload.link")
    count = len(active_joints(robot, setup))
    if not count:
        raise InputError(f"{robot.source}: no joint can move. Check the types and the locks.")
    if count > MAX_JOINTS:
        raise InputError(
            f"{robot.source}: {count} movable joints, above the limit of {MAX_JOINTS}. "
            "Lock some in the setup file."
        )


def _check_joints(robot: Robot, names: Iterable[str], place: str) -> None:
    for name in names:
        if name not in robot.movable:
            raise unknown("movable joint", name, robot.movable, place)


def _urdf_text(path: Path, setup: Setup) -> str:
    suffix = path.suffix.lower()
    if suffix == ".xacro":
        from torquefit.robot.xacro import expand_xacro

        return expand_xacro(path, setup)
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: is empty. Export or save the description again.")
    if suffix in (".urdf", ".xml") or text.lstrip().startswith("<"):
        return text
    from torquefit.robot.dh import dh_to_urdf

    return dh_to_urdf(path)
