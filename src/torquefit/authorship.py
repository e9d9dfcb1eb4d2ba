"""Which command wrote a file, judged by its content and by the files beside it.

No list is kept on the side, so a result stays recognisable when it is moved or copied, and so does
one from a release that named no command in its files.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

FILE_NAMES: dict[Literal["urdf", "mjcf"], str] = {"urdf": "robot.urdf", "mjcf": "robot.xml"}
"""What a result folder calls the description, by format."""

_HEAD_BYTES = 2**16
_UNREADABLE = (OSError, ValueError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile)

_NAME_THEMSELVES = ("calibrate", "compare", "detect")
"""Commands that put their name under "command" in metrics.json and in a model's facts."""
_TELLING_KEYS = {
    "watch": {"watch"},
    "sweep": {"command", "runs"},
    "simulate": {"controllers", "simulated"},
    "learn": {"held_out", "inputs", "outputs"},
    "fit": {"scored_on", "training_logs"},
    "serve": {"simulated"},
}
"""Keys that give each of the other commands away; the first match counts."""
_PAGE = r"<!doctype html>[\s\S]*content=\"default-src 'none'; img-src data:;[\s\S]*<title>"
_TRAJECTORY = "time" + "".join(f"(,q{'d' * order}_[^,\n]+)+" for order in range(5)) + "\n"
_OPENINGS = {
    "excite": _PAGE
    + r"Motion for |(#.*\n)*joint_names: .*\npoints:\n- positions: \[-?\d+\.\d{10}\b",
    "path": f"{_PAGE}Path of |{_TRAJECTORY}",
    "ik": _PAGE + r"Inverse kinematics of |(q_[^,\n]+,)+solved,position_error,orientation_error,",
    "certify": r'\{\n  "certified": \w+,\n  "step": ',
}
"""How the single files of these commands begin."""
_GENERATED = (
    r"(?im)^(/\*| \*|#|//) (written by torquefit\b|checks \w+\.c against values computed in)"
)
_WRITE_C = ("fit", "demo", "learn")
"""Commands whose result has a C package in c/."""
_OWN_NAMES = {
    "log.csv": "simulate",
    "results.csv": "sweep",
    "events.csv": "detect",
    **dict.fromkeys(("history.csv", "state.json"), "watch"),
}
"""Files that are part of the result in their folder, if that is of this command."""


def author(path: Path) -> str | None:
    """The command that wrote the file `path`; None if it may be the user's own."""
    head, folder = _head(path), path.parent
    for command, opening in _OPENINGS.items():
        if re.match(opening, head):
            return "excite" if command == "path" and _belongs_to_excitation(path) else command
    if re.search(_GENERATED, head):
        owner = _recorded_command(folder.parent) if folder.name == "c" else None
        return owner if owner in _WRITE_C else "export"
    if path.name in ("model.tqf", "metrics.json", "report.html") and has_result(folder):
        return folder_author(folder)
    if path.name == "report.html" and re.match(_PAGE, head):
        return folder_author(folder)
    if path.name in FILE_NAMES.values():
        return _recorded_command(folder) if _has_description(folder, path.name) else None
    if command := _OWN_NAMES.get(path.name, ""):
        above = folder_author(folder.parent) if command == "simulate" else None
        owner = folder_author(folder) or above
        return command if owner == command else None
    if path.name == "checkpoint.npz":
        return "learn" if _tried(lambda: _entry(path, "version.npy")) else None
    return _command_in(_model(path).get("about")) if head.startswith("PK") else None


def has_result(folder: Path) -> bool:
    """Whether a command wrote to `folder`. A model file alone may have been copied there."""
    return _recorded_command(folder) is not None


def folder_author(folder: Path) -> str | None:
    """The command whose result or model `folder` holds, if any."""
    return _recorded_command(folder) or _command_in(_model(folder / "model.tqf").get("about"))


def _recorded_command(folder: Path) -> str | None:
    state = _tried(lambda: json.loads((folder / "state.json").read_bytes()))
    if isinstance(state, dict) and state.keys() >= {"identity", "batches"}:
        return "watch"
    return _command_in(_tried(lambda: json.loads((folder / "metrics.json").read_bytes())))


def _command_in(facts: Any) -> str | None:
    if not isinstance(facts, dict):
        return None
    if facts.get("command") in _NAME_THEMSELVES and "watch" not in facts:
        return facts["command"]
    command = next((name for name, keys in _TELLING_KEYS.items() if facts.keys() >= keys), None)
    if command == "fit" and facts["scored_on"] == "validate.csv":
        return "demo" if "All data is simulated." in facts.get("notes", ()) else command
    return command


def _belongs_to_excitation(table: Path) -> bool:
    beside = (table.with_name(table.stem + ending) for ending in (".yaml", ".html"))
    return table.name.endswith(".slow.csv") or any(
        re.match(_OPENINGS["excite"], _head(path)) for path in beside
    )


def _has_description(folder: Path, name: str) -> bool:
    """Whether the model in `folder` is one that comes with the description `name`."""
    document = _model(folder / "model.tqf")
    robot = json.dumps(document.get("robot") or document.get("urdf"))
    mjcf = '"format": "mjcf"' in robot
    if _command_in(document.get("about")) == "calibrate":
        return name == FILE_NAMES["mjcf" if mjcf else "urdf"]
    own = FILE_NAMES["mjcf" if mjcf or document.get("family") == "servo" else "urdf"]
    return robot != "null" and '"type": "tree"' in json.dumps(document["model"]) and name == own


def _model(path: Path) -> dict[str, Any]:
    document = _tried(lambda: json.loads(_entry(path, "model.json")))
    return document if isinstance(document, dict) and "model" in document else {}


def _entry(path: Path, name: str) -> bytes:
    with zipfile.ZipFile(path) as archive, archive.open(name) as entry:
        return entry.read(2**30)  # No model file unpacks to more.


def _head(path: Path) -> str:
    def read() -> str:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES).decode(errors="replace").replace("\r\n", "\n")

    return (path.is_file() and _tried(read)) or ""


def _tried(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except (*_UNREADABLE, zlib.error):
        return None
