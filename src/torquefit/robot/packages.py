"""Find ROS packages, for xacro's `$(find)` and for meshes, with no ROS installed."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from torquefit.files import read_text

_DEPTH = 3  # As in src/repository/group/package.


def package_folders(name: str, file: Path, stated: Mapping[str, str]) -> Iterator[Path]:
    """Where package `name` may be, the likeliest first.

    A folder whose package.xml has the name comes before one that is merely called so, such as a
    repository, the package's Python module, or its prefix in a colcon install.
    """
    if name in stated:
        yield file.parent / Path(stated[name]).expanduser()
        return
    roots = [*file.parents]
    for variable in ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH"):
        roots += map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep)))
    named = [
        root / place
        for root in roots
        for place in (f"{name}/share/{name}", f"share/{name}", name, f"{name}/{name}")
    ]
    yield from (each for each in (*file.parents, *named) if _package_name(each) == name)
    for root in roots:
        if root.name == "src" or root not in file.parents:  # A workspace, of repositories.
            manifests = (each for deep in range(1, _DEPTH + 1) for each in _manifests(root, deep))
            yield from (each.parent for each in manifests if _package_name(each.parent) == name)
    yield from (each for each in file.parents if each.name == name)
    yield from filter(os.path.isdir, named)
    for root in (root for root in roots if root.name == "src"):
        yield from filter(os.path.isdir, sorted(root.glob(f"*/{glob.escape(name)}")))


def package_of(path: Path) -> tuple[str, Path] | None:
    """The name and the folder of the package that holds `path`, if a package.xml tells."""
    return next(((name, each) for each in path.parents if (name := _package_name(each))), None)


def _manifests(root: Path, depth: int) -> list[Path]:
    return sorted(root.glob("*/" * depth + "package.xml"))


def _package_name(folder: Path) -> str | None:
    manifest = folder / "package.xml"
    text = read_text(manifest) if os.path.isfile(manifest) else ""
    return match[1] if (match := re.search(r"<name>\s*(.*?)\s*</name>", text)) else None
