"""Write a robot as a URDF or an MJCF: the user's own file patched, or a new one in the other.

Each is read back and compared with the robot before it is delivered or scored.
"""

import filecmp
import hashlib
import posixpath
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torquefit.errors import notice
from torquefit.exports.mjcf_editor import Unpatchable
from torquefit.exports.mjcf_patch import patched_mjcf
from torquefit.exports.new_mjcf import Extras, new_mjcf, with_possible_links
from torquefit.exports.new_urdf import new_urdf
from torquefit.exports.read_back import Differs, mjcf_read_back, urdf_read_back
from torquefit.exports.stand import has_mujoco
from torquefit.exports.urdf_patch import patched_urdf
from torquefit.files import PathLike, atomic_file
from torquefit.mechanics.tree import Tree, build_tree
from torquefit.robot.description import FILE_NAMES, Format, Robot
from torquefit.robot.portable import ASSETS, portable_in
from torquefit.robot.setup.root import load_setup


class WrittenDescription(NamedTuple):
    """A description that gives the meant values.

    Attributes:
        read_back: From disk: a URDF's `Robot`, or an MJCF's `Stand` if MuJoCo is installed.
        remark: What has changed besides values, to follow the file's name.
    """

    content: bytes
    read_back: Any
    remark: str = ""


def file_name(robot: Robot) -> str:
    """What a result folder calls the patched description."""
    return FILE_NAMES[robot.document.format]


def written(
    robot: Robot,
    format: Format,
    tree: Tree | None = None,
    extras: Extras | None = None,
    moved: Mapping[str, str] | None = None,
) -> WrittenDescription:
    """The file for `robot`, with whatever was `edited` in it.

    Args:
        tree: The driven joints. Without it, the user's own MJCF gets only new bodies.
        moved: The new paths of its assets.
    """
    own, extras = robot.document.format == format, extras or Extras()
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        path = Path(scratch, FILE_NAMES[format])
        if format == "urdf":
            path.write_bytes(content := patched_urdf(robot) if own else new_urdf(robot))
            return WrittenDescription(content, urdf_read_back(path, robot))
        needs_own_file = robot.ties or _has_new_trunk(robot)
        robot, remark = with_possible_links(robot), ""
        whole = tree or build_tree(robot, load_setup(robot.settings))
        if own:
            try:
                content, notes = patched_mjcf(robot, tree, extras, moved or {})
                path.write_bytes(content)
                stand = mjcf_read_back(path, robot, whole, extras, forces=tree is not None)
                remark = f"differs further: {'; '.join(notes)}" if notes else ""
                return WrittenDescription(content, stand, remark)
            except (Unpatchable, Differs) as reason:
                why = getattr(reason, "what", reason)
                if needs_own_file:
                    raise
                remark = f"is new, without geoms and sensors: yours cannot be patched, as {why}"
        path.write_bytes(content := new_mjcf(robot, whole, extras))
        if not has_mujoco():
            return WrittenDescription(content, None)
        return WrittenDescription(
            content, mjcf_read_back(path, robot, whole, extras, forces=True), remark
        )


def write_description(
    robot: Robot,
    path: PathLike,
    format: Format | None = None,
    *,
    tree: Tree | None = None,
    extras: Extras | None = None,
    out: PathLike | None = None,
) -> None:
    """Deliver what is `written`, by default in the robot's own format, with an MJCF's assets.

    `out` is the result folder that `path` will be moved into, if any.
    """
    path, format = Path(path), format or robot.document.format
    robot = portable_in(path.parent, robot, out)
    copies = _copies(robot, Path(out or path.parent)) if format == "mjcf" else {}
    file = written(robot, format, tree, extras, {name: x for name, (_, x) in copies.items()})
    for source, copy in copies.values():
        if not _is_same(source, path.parent / copy):
            with atomic_file(path.parent / copy) as draft:
                shutil.copyfile(source, draft)
    with atomic_file(path) as draft:
        draft.write_bytes(file.content)
    if file.remark:
        notice(f"{path.name} {file.remark}.")


def _has_new_trunk(robot: Robot) -> bool:
    """Whether a fit with a floating base has changed it. A new MJCF has only the limbs."""
    now, before = (each.links[robot.trunk].inertia for each in (robot, robot.stated))
    return now is not before and not np.array_equal(now, before)  # type: ignore[arg-type]


def _copies(robot: Robot, folder: Path) -> dict[str, tuple[Path, str]]:
    """Where each mesh and texture is, and where it must go for the file to load in `folder`."""
    home, copies = Path(robot.source).parent, {}
    for name in robot.document.assets:
        above, last = posixpath.split(name)
        aside = f"assets/{hashlib.sha256(above.encode()).hexdigest()[:8]}/{last}"
        # The robot of a model file has the copies that its fit made.
        source = next((home / each for each in (name, aside) if (home / each).is_file()), None)
        if source is None or ((folder / name).is_file() and source.samefile(folder / name)):
            continue
        free = not (folder / name).exists() or _is_same(source, folder / name)
        if free and not name.startswith(".."):
            copies[name] = source, name
        elif source.resolve().suffix.lower() in ASSETS:
            copies[name] = source, aside
    return copies


def _is_same(source: Path, target: Path) -> bool:
    return target.is_file() and filecmp.cmp(source, target, shallow=False)
