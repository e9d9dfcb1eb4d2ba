"""Write a robot as a URDF or an MJCF: the user's own file patched, or a new one in the other."""

import contextlib
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import SubElement

from torquefit.errors import InputError, notice
from torquefit.exports.mjcf_patch import Generated, patched_mjcf
from torquefit.exports.new_mjcf import new_mjcf
from torquefit.exports.new_urdf import new_urdf
from torquefit.exports.urdf_patch import patched_urdf
from torquefit.files import PathLike, atomic_file, read_text
from torquefit.mechanics.tree import Tree, build_tree
from torquefit.robot.description import FILE_NAMES, Format, Robot
from torquefit.robot.markup import parse_xml
from torquefit.robot.mjcf_files import MAIN, Merged
from torquefit.robot.setup.root import load_setup


def file_name(robot: Robot) -> str:
    """What a result folder calls the patched description."""
    return FILE_NAMES[robot.document.format]


def write_description(
    robot: Robot,
    path: PathLike,
    format: Format | None = None,
    *,
    tree: Tree | None = None,
    out: PathLike | None = None,
) -> None:
    """Write `robot`, with whatever was `edited` in it, by default in its own format.

    Args:
        tree: The joints that a new MJCF keeps; by default all.
        out: The result folder that `path` will be moved into. An MJCF's meshes and included files
            are then copied beside it, so that it loads there.
    """
    own = robot.document.format
    if (format or own) == "urdf":
        content = patched_urdf(robot) if own == "urdf" else new_urdf(robot)
    else:
        patched = _own_mjcf(robot, Path(path), out) if own == "mjcf" else None
        content = patched or new_mjcf(robot, tree or _whole_tree(robot))
    with atomic_file(path) as draft:
        draft.write_bytes(content)


def in_mujoco(robot: Robot, tree: Tree | None = None) -> Any:
    """The `MjModel` of the MJCF that `write_description` writes, held in a fixture and untouched.

    Free and ball joints are removed, and contacts are off. No mesh is read.
    """
    content = None
    if robot.document.format == "mjcf":
        # With every inertia written out, none depends on a mesh.
        bare = {name: replace(link, inertia=None) for name, link in robot.links.items()}
        with contextlib.suppress(Generated):
            whole = replace(robot, unedited=replace(robot.stated, links=bare))
            content = patched_mjcf(whole, lambda _: False)[0].decode(robot.document.encoding)
    content = content or new_mjcf(robot, tree or _whole_tree(robot)).decode()
    merged = Merged({MAIN: parse_xml(content, robot.source)})
    held = {joint.name for joint in robot.joints.values() if not joint.moves}
    for parent in list(merged.root.iter()):
        parent[:] = [
            each
            for each in parent
            if each.tag not in ("keyframe", "sensor", "freejoint")
            and each.get("name" if each.tag == "joint" else "joint") not in held
        ]
    SubElement(SubElement(merged.root, "option"), "flag", contact="disable")
    return merged.compiled(robot.source, {})


def _whole_tree(robot: Robot) -> Tree:
    return build_tree(robot, load_setup(robot.settings))


def _own_mjcf(robot: Robot, path: Path, out: PathLike | None) -> bytes | None:
    """The patched file, or None if it cannot be patched."""
    home = Path(robot.source).parent
    copying = out is not None and os.path.isfile(robot.source)
    # Beside the original, the files are there already, and are the user's.
    copying = copying and not (os.path.isdir(out or "") and home.samefile(out or ""))

    def can_copy(name: str) -> bool:
        inside = not (name.startswith("..") or os.path.isabs(name))
        return copying and inside and name != path.name and (home / name).is_file()

    def may_stay(name: str) -> bool:
        there = Path(out if out and not copying else path.parent, name)
        with contextlib.suppress(InputError):
            text = robot.document.includes[name].replace("\r\n", "\n")
            return name != path.name and read_text(home / name if can_copy(name) else there) == text
        return False

    try:
        content, included = patched_mjcf(robot, may_stay)
    except Generated as reason:
        notice(
            f"{robot.source} cannot be patched, as {reason}. A new MJCF is written, without its "
            "meshes. To keep them, save it from MuJoCo with mj_saveLastXML and fit that file."
        )
        return None
    if copying and (outside := [name for name in robot.document.assets if not can_copy(name)]):
        notice(
            f"{path.name} needs files outside its folder, such as {outside[0]}. To load it, put it "
            f"beside {robot.source}."
        )
    for name in filter(can_copy, (*included, *robot.document.assets)):
        (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(home / name, path.parent / name)
    return content
