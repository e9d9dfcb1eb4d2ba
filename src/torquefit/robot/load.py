"""From a ROBOT argument to a description and its setup."""

from collections.abc import Iterable
from pathlib import Path

from torquefit.errors import InputError, notice, unknown
from torquefit.files import PathLike, read_text
from torquefit.robot.description import Robot
from torquefit.robot.formats import READABLE, needs_expansion, refuse_by_content, refuse_by_ending
from torquefit.robot.loops import with_stated_loops
from torquefit.robot.markup import parse_xml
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
    """The robot in a URDF, xacro, MJCF or DH file, or the built-in "kr300", with its setup.

    `setup` is laid over what the description states itself, or a built-in robot brings.
    """
    if source is None or source == "none":
        raise InputError(f"This needs a robot description: give {READABLE}, or kr300.")
    if isinstance(source, Robot):
        robot, settings = source, load_setup(setup)
    elif source == "kr300":
        robot = parse_urdf(read_text(BUILTIN / "kr300.urdf"), "kr300")
        settings = load_setup(setup, load_setup(BUILTIN / "kr300.toml"))
    else:
        settings = load_setup(setup)
        robot = _read(Path(source), settings)
    if robot.settings:
        settings = load_setup(settings, load_setup(robot.settings))
    robot = with_stated_loops(robot, settings.loop)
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


def _read(path: Path, setup: Setup) -> Robot:
    """The format goes by the content, since endings such as .xml and .urdf say little."""
    refuse_by_ending(path)
    text, source = read_text(path), str(path)
    if not text.strip():
        raise InputError(f"{path}: is empty. Export or save the description again.")
    suffix = path.suffix.lower()
    if suffix not in (".urdf", ".xml", ".xacro") and not text.lstrip().startswith("<"):
        from torquefit.robot.dh import dh_to_urdf

        return parse_urdf(dh_to_urdf(path), source)
    root = parse_xml(text, source)
    if suffix == ".xacro" or needs_expansion(root):
        from torquefit.robot.xacro import expand_xacro

        if suffix != ".xacro":
            notice(f"{path}: holds xacro, so it is expanded first.")
        text = expand_xacro(path, setup)
        root = parse_xml(text, source)
    if root.tag == "mujoco":
        from torquefit.robot.mjcf import parse_mjcf

        return parse_mjcf(text, path)
    refuse_by_content(root, source)
    return parse_urdf(text, source, path)
