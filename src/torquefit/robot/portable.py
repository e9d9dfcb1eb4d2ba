"""Descriptions and setups as they are shared: with no absolute path and no login.

A path tells of its owner's name and folders, and works on no other machine.
"""

import hashlib
import os
import posixpath
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, unescape

from torquefit.errors import notice
from torquefit.files import PathLike
from torquefit.robot.description import Robot
from torquefit.robot.packages import package_of
from torquefit.robot.setup.live import LOGIN
from torquefit.robot.setup.root import Setup

_ABSOLUTE = r"(?:file://)?(?:~?/|/?[A-Za-z]:[\\/]|\\\\)"
_SPACED = r"""[^\s"'<>,;()]*?(?<=[\\/])\w[\w-]*(?: [\w(][\w()-]*| -){1,3}(?=[\\/])"""
"""A path up to a folder whose name has spaces, as a user's or `Program Files (x86)` does."""
_IN_TEXT = re.compile(rf"""(?<![\w./:<)}}*-]){_ABSOLUTE}(?:{_SPACED})*[^\s"'<>,;()]+""")
_PERSONAL = re.compile(r"file://|~/|/(home|Users|root|mnt|media|tmp)/|[A-Za-z]:[\\/]|\\\\")
_TAG = re.compile(r"""<!--.*?-->|<([\w:]+)(?:[^>"']|"[^"]*"|'[^']*')*>""", re.DOTALL)
_PATH_ATTRIBUTE = re.compile(r"""(\s(file\w*|\w+dir)\s*=\s*)(["'])(.*?)\3""", re.DOTALL)
_LOGIN_NAME = r"(?:\w+_)?(?:user(?:_?name)?|pass(?:word|wd|phrase)|token|secret|api_?key)"
_LOGINS = re.compile(
    rf"""(<param\s+name=["']{_LOGIN_NAME}["']\s*>|<{_LOGIN_NAME}>)[^<]+|(://)[^\s/@"'<>]+@""",
    re.IGNORECASE,
)
ASSETS = (".stl", ".obj", ".dae", ".ply", ".msh", ".glb", ".gltf", ".png", ".jpg", ".jpeg", ".ktx")
"""Only these are copied: a description could name any private file as its mesh."""


def without_folders(text: str) -> str:
    """`text` with each absolute path cut to its last name. A ROS topic looks alike, and stays."""
    if "/" not in text and "\\" not in text:
        return text
    if _is_path(text) and os.path.lexists(text):  # It may have spaces.
        return _last_name(text)
    return _IN_TEXT.sub(lambda path: _last_name(path[0]) if _is_path(path[0]) else path[0], text)


def portable(robot: Robot) -> tuple[Robot, dict[str, Path]]:
    """The robot without absolute paths and logins, and by their new names the files to copy.

    A URDF's mesh in a ROS package becomes `package://`. Any other file is named from the
    description's folder, and goes under `assets/` if it lies outside that.
    """
    document, names = robot.document, _Names(robot)
    shared = replace(
        document,
        text=names.rewritten(document.text),
        includes={
            names.of(key, False): names.rewritten(text) for key, text in document.includes.items()
        },
        assets=tuple(map(names.of, document.assets)),
    )

    def renamed(each: Robot) -> Robot:
        links = {
            name: replace(
                link, shapes=tuple(replace(x, file=names.of(x.file)) for x in link.shapes)
            )
            for name, link in each.links.items()
        }
        remarks = tuple(map(without_folders, each.remarks))
        unedited = each.unedited and renamed(each.unedited)
        return replace(each, document=shared, links=links, remarks=remarks, unedited=unedited)

    return renamed(robot), names.moved


def portable_in(folder: Path, robot: Robot, out: PathLike | None) -> Robot:
    """`portable`, for a description in `folder`.

    If that is a draft of the result folder `out`, the renamed meshes and textures are copied there.
    """
    shared, moved = portable(robot)
    for name, source in moved.items():
        there = Path(out or folder, name)
        if not source.is_file() or (there.is_file() and there.samefile(source)):
            continue
        if out is not None and source.resolve().suffix.lower() in ASSETS:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
        elif not there.is_file():
            notice(f"No absolute path is written. Copy {source} to {there}.")
    others = tuple(name for name in shared.document.assets if name not in moved)
    return replace(shared, document=replace(shared.document, assets=others))


def portable_setup(setup: Setup) -> dict[str, Any]:
    """The stated keys without the login, and without the folders and files of this machine."""
    stated = setup.stated()
    for key in LOGIN:
        stated.get("live", {}).pop(key, None)
    for section, table in ("xacro", "packages"), ("collision", "packages"), ("xacro", "arguments"):
        entries = stated.get(section, {}).get(table, {})
        for key, value in list(entries.items()):
            secret = table == "arguments" and re.fullmatch(_LOGIN_NAME, key, re.IGNORECASE)
            if secret or re.match(_ABSOLUTE, str(value)):
                del entries[key]
    return _cut(stated)


def _cut(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _cut(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, key) for item in value]
    names_file = key.endswith("_file") or key == "log"  # Elsewhere a slash begins a topic's name.
    absolute = isinstance(value, str) and re.match(_ABSOLUTE, value)
    return _last_name(value) if names_file and absolute else value


def _is_path(text: str) -> bool:
    deep = text.startswith("/") and text.rstrip("/").count("/") > 1 and not text.startswith("/dev/")
    return bool(_PERSONAL.match(text)) or (deep and os.path.isdir("/".join(text.split("/")[:3])))


def _last_name(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/"))


class _Names:
    """New names for the absolute paths of one description.

    Attributes:
        moved: The files that were renamed, by their new names.
    """

    def __init__(self, robot: Robot) -> None:
        self._home = Path(os.path.abspath(robot.source)).parent
        self._urdf = robot.document.format == "urdf"
        self.moved: dict[str, Path] = {}
        self._renamed: dict[Path, str] = {}
        self._folders: dict[str, str] = {}
        for text in (*robot.document.includes.values(), robot.document.text):
            for tag in (tag for tag in _TAG.finditer(text) if tag[1] == "compiler"):
                for _, key, _, value in _PATH_ATTRIBUTE.findall(tag[0]):
                    self._folders[key] = self._folder(unescape(value))

    def of(self, name: str, asset: bool = True) -> str:
        """What stands for the file `name`. The text of an included file is held, not copied."""
        if not re.match(_ABSOLUTE, name):
            return _LOGINS.sub(r"\1\2", name)
        path = _as_path(name)
        if self._urdf and (package := package_of(path)):
            return f"package://{package[0]}/{path.relative_to(package[1]).as_posix()}"
        above = next((each for each in path.parents if each in self._renamed), path.parent)
        new = posixpath.normpath(f"{self._new_folder(above)}/{path.relative_to(above).as_posix()}")
        self.moved |= {new: path} if asset else {}
        return new

    def rewritten(self, text: str) -> str:
        """The XML `text` with the new names, and otherwise as it is."""

        def tag(found: re.Match[str]) -> str:
            return _PATH_ATTRIBUTE.sub(lambda each: self._attribute(found[1], each), found[0])

        def loose(found: re.Match[str]) -> str:
            if not _is_path(found[0]):
                return found[0]
            in_package = self._urdf and package_of(_as_path(found[0]))
            return self.of(found[0]) if in_package else _last_name(found[0])

        return _LOGINS.sub(r"\1\2", _IN_TEXT.sub(loose, _TAG.sub(tag, text)))

    def _attribute(self, tag: str | None, found: re.Match[str]) -> str:
        start, key, quote, value = found.groups()
        if not re.match(_ABSOLUTE, value := unescape(value)):
            return found[0]
        new = self._folder(value) if key.endswith("dir") else self.of(value, tag != "include")
        if tag in ("mesh", "texture", "hfield", "skin") and not self._urdf:
            own = "texturedir" if tag == "texture" else "meshdir"
            below = self._folders.get(own, self._folders.get("assetdir", ""))
            new = posixpath.relpath(new, below or ".")  # MuJoCo puts that folder in front.
        return f"{start}{quote}{escape(new)}{quote}"

    def _folder(self, name: str) -> str:
        if not re.match(_ABSOLUTE, name):
            return name
        path = _as_path(name)
        return self._renamed.setdefault(path, self._new_folder(path))

    def _new_folder(self, path: Path) -> str:
        if path.is_relative_to(self._home):
            return path.relative_to(self._home).as_posix()
        return f"assets/{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"


def _as_path(name: str) -> Path:
    plain = name.removeprefix("file://").replace("\\", "/")
    return Path(os.path.normpath(os.path.expanduser(plain)))
