"""Find ROS packages, for xacro's `$(find)` and for meshes, with no ROS installed."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from torquefit.files import read_text


def package_folders(name: str, file: Path, stated: Mapping[str, str]) -> Iterator[Path]:
    """Where package `name` may be: as `stated`, or else above or beside `file`, or on ROS paths."""
    if name in stated:
        yield file.parent / Path(stated[name]).expanduser()
        return
    yield from (each for each in file.parents if name in (each.name, _package_name(each)))
    roots = [*file.parents]
    for variable, below in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
        listed = os.environ.get(variable, "").split(os.pathsep)
        roots += [Path(each, below) for each in listed if each]
    for root in roots:
        # In a workspace, packages lie one repository deep under src.
        for folder in (root, *(sorted(root.glob("*/")) if root.name == "src" else ())):
            if os.path.isdir(folder / name):
                yield folder / name
            if _package_name(folder) == name:
                yield folder


def _package_name(folder: Path) -> str | None:
    manifest = folder / "package.xml"
    text = read_text(manifest) if os.path.isfile(manifest) else ""
    return match[1] if (match := re.search(r"<name>\s*(.*?)\s*</name>", text)) else None
