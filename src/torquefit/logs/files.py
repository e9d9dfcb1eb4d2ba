"""The files that belong to a log. Nothing here opens one."""

import os
from pathlib import Path

from torquefit.robot.setup.log import LogSetup, Renaming
from torquefit.robot.setup.root import Setup

COMPANIONS = {"tau": "torque_file", "ref": "command_file", "time": "time_file"}
"""The key under `[log]` that names the file in which each of these may stand."""

DATA_SET_INFO = Path("meta", "info.json")
_CALIBRATIONS = ("meta/calibration.json", "calibration.json")


def beside(path: Path, rule: str | Renaming | None) -> Path | None:
    """The file that `rule` names for the log at `path`; None if the rule does not fit its name."""
    if isinstance(rule, str):
        return path.parent / rule.replace("{stem}", path.stem)
    if rule is None or rule.replace not in path.name:
        return None
    return path.parent / path.name.replace(rule.replace, rule.by)


def neighbours(path: Path, settings: LogSetup) -> list[Path]:
    """The existing files of torques, commands or times that are found from the log's folder."""
    rules = (getattr(settings, key) for key in COMPANIONS.values())
    files = (beside(path, r) for r in rules if not (isinstance(r, str) and os.path.isabs(r)))
    return [file for file in files if file and file.exists()]


def data_set_root(path: Path) -> Path | None:
    """The LeRobot data set that `path` is, or whose info.json or Parquet file it is."""
    depth = {".json": 1, ".parquet": 2}.get(path.suffix)
    roots = [path] if path.is_dir() or not depth else path.absolute().parents[depth : depth + 1]
    root = next((each for each in roots if (each / DATA_SET_INFO).is_file()), None)
    return None if path.suffix == ".json" and path.name != DATA_SET_INFO.name else root


def calibration_file(root: Path, settings: LogSetup) -> Path | None:
    """The stated calibration, from the data set's folder or the current one, or else its own."""
    if settings.calibration is None:
        return next((root / name for name in _CALIBRATIONS if (root / name).is_file()), None)
    stated = Path(settings.calibration).expanduser()
    return next((base / stated for base in (root, root.parent) if (base / stated).exists()), stated)


def log_files(source: object, setup: Setup) -> list[Path]:
    """Every existing file that reading `source` may open; none for data in memory."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(source)
    rules = (getattr(setup.log, name) for name in COMPANIONS.values())
    found: list[Path | None] = []
    for each in filter(None, [path, *(beside(path, rule) for rule in rules)]):
        found += [each, each.parent / f"{each.name}-wal"]
        if root := data_set_root(each):
            found += [root / DATA_SET_INFO, calibration_file(root, setup.log)]
            found += sorted(root.glob("data/**/*.parquet")) if each.suffix != ".parquet" else []
        elif each.is_dir() or each.name == "metadata.yaml":
            found += sorted((each if each.is_dir() else each.parent).glob("*"))
    return [file for file in dict.fromkeys(found) if file and file.is_file()]
