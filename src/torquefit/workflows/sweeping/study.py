"""A study file, and the jobs that its grid spans."""

import hashlib
import inspect
import itertools
import json
import math
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from pathlib import Path
from typing import Any

from torquefit.errors import InputError, unknown
from torquefit.files import PathLike, plain, read_text
from torquefit.guard import inputs_of, note_input
from torquefit.logs.files import log_files
from torquefit.manifest import sha256
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.statespace.training.settings import Settings, read_settings
from torquefit.storage.model_file import load
from torquefit.workflows.arguments import listed
from torquefit.workflows.sources import is_model, load_geometry

MAX_JOBS = 10_000
FILE_OPTIONS = ("robot", "logs", "validate", "loaded", "setup", "start")
_RESERVED = ("out", "progress", "resume")

StudySource = PathLike | Mapping[str, Any]


@dataclass(frozen=True)
class Job:
    """One call of `command`. `point` is the grid's part of `options`.

    `files` maps each file that the call reads to the SHA-256 of its content. `named` are the files
    and folders that `options` itself names.
    """

    command: str
    options: dict[str, Any]
    point: dict[str, Any]
    files: dict[str, str]
    named: list[str]

    @property
    def name(self) -> str:
        """It changes with the options and the files' content, but not with where they lie."""

        def content(path: str) -> str:
            inside = (sha for file, sha in self.files.items() if Path(file).is_relative_to(path))
            return " ".join(inside)

        options = with_paths(self.options, {path: content(path) for path in self.named})
        others = [sha for file, sha in self.files.items() if file not in self.named]
        text = json.dumps([self.command, options, *others], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def verb(command: str) -> Callable[..., Any]:
    if command == "fit":
        from torquefit.workflows.fit import fit

        return fit
    from torquefit.workflows.learn import learn

    return learn


def with_paths(options: Mapping[str, Any], paths: Mapping[str, str]) -> dict[str, Any]:
    """`options` with each file that is a key of `paths` replaced by its value."""

    def swap(value: Any) -> Any:
        if isinstance(value, list):
            return [swap(item) for item in value]
        return paths.get(value, value) if isinstance(value, str) else value

    return {key: swap(value) if key in FILE_OPTIONS else value for key, value in options.items()}


def read_study(source: StudySource) -> list[Job]:
    """Every combination of the values under `[grid]`, laid over `[options]`."""
    place, folder = (
        ("study", Path()) if isinstance(source, Mapping) else (str(source), Path(source).parent)
    )
    try:
        study = plain(source if isinstance(source, Mapping) else tomllib.loads(read_text(source)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{place}: is not valid TOML ({error}). Correct that line.") from None
    for key in study.keys() - {"command", "options", "grid"}:
        raise unknown("key", key, ("command", "options", "grid"), place)
    command, fixed, grid = study.get("command"), study.get("options", {}), study.get("grid", {})
    if command not in ("learn", "fit"):
        raise InputError(f'{place}: needs a line command = "learn" or command = "fit".')
    if not isinstance(fixed, dict) or not isinstance(grid, dict):
        raise InputError(f"{place}: write `options` and `grid` as the tables [options] and [grid].")
    fixed, grid = _flat(fixed), _flat(grid)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{place}: [grid] {key} must be a list of values, as in [1, 2].")
    if (count := math.prod(map(len, grid.values()))) > MAX_JOBS:
        raise InputError(f"{place}: the grid has {count} points, over the limit of {MAX_JOBS}.")
    read: dict[str, dict[str, str]] = {}
    sha = cache(sha256)
    jobs: dict[str, Job] = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        options = _arguments(command, fixed | point, place)
        paths = _paths(command, options, folder, place)
        options = with_paths(options, paths)
        given = json.dumps([options.get(key) for key in FILE_OPTIONS], sort_keys=True)
        if given not in read:
            found = inputs_of(partial(_note_files, command, options))
            read[given] = {str(path): sha(path) for path in found}
        job = Job(command, options, point, read[given], list(paths.values()))
        jobs.setdefault(job.name, job)
    if command == "fit" and all(mistakes := [_mistake(job.options) for job in jobs.values()]):
        raise InputError(f"{place}: {mistakes[0]}")
    return list(jobs.values())


def _mistake(options: Mapping[str, Any]) -> str:
    """What `fit` would say against these models and their options, which may suit other runs."""
    from torquefit.identify.families import recipes
    from torquefit.workflows.fit_servo import servo_options

    models, given = listed(options.get("model", "physical")), options.get("options", {})
    if models in (["servo"], ["physical"]):  # Logs without a torque make the default a servo.
        with suppress(InputError):
            servo_options(given)
            return ""
    try:
        others = [each for each in models if each != "servo"]
        recipes(others, given) if others else servo_options(given)
    except InputError as error:
        return str(error)
    return ""


def _note_files(command: str, options: Mapping[str, Any]) -> None:
    """Open the setup and the description, which name further files, and list those of the logs."""
    start = options.get("start") if command == "fit" else None
    note_input(options.get("robot"), options.get("setup"), start)
    setup = Setup()
    with suppress(InputError):  # The run itself will say what is wrong, and stop no other.
        model = options["robot"] if is_model(options.get("robot")) else start
        setup = load_setup(options.get("setup"), model and load(model).setup)
        if options.get("robot") not in (None, "none", "kr300"):
            load_geometry(options["robot"], setup)
    for key in ("logs", "validate", "loaded"):
        for log in listed(options.get(key)):
            note_input(*log_files(log, setup))


def _flat(table: dict[str, Any]) -> dict[str, Any]:
    """Keys as in Python, with TOML's dotted keys, such as neural.width, joined again."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict) and key != "setup":
            prefix = "" if key == "options" else f"{key}."
            flat |= {prefix + inner: item for inner, item in _flat(value).items()}
        else:
            flat[key.replace("-", "_")] = value
    return flat


def _arguments(command: str, options: dict[str, Any], place: str) -> dict[str, Any]:
    """The verb's keyword arguments, checked as far as is possible before any work."""
    parameters = dict(inspect.signature(verb(command)).parameters)
    for key in options.keys() & set(_RESERVED):
        raise InputError(f"{place}: the sweep sets `{key}` itself. Remove it.")
    parameters.pop("options")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"{place}: {command} needs `{key}`. Add it under [options].")
    own = {key: value for key, value in options.items() if key in parameters}
    others = {key: value for key, value in options.items() if key not in parameters}
    if command == "fit":
        return own | ({"options": others} if others else {})
    names = [*parameters, *(setting.name for setting in fields(Settings))]
    for key in others.keys() - set(names):
        raise unknown("option", key, names, place)
    try:
        read_settings(others)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return options


def _paths(command: str, options: dict[str, Any], folder: Path, place: str) -> dict[str, str]:
    """From each path as written, relative to the study file, to the absolute one.

    A link stays a link, since a log's torque file is sought beside the name given.
    """
    paths = {}
    for key in FILE_OPTIONS:
        for name in listed(options.get(key)):
            built_in = key == "robot" and name in ("kr300", "none")
            if isinstance(name, str) and not built_in and (key, command) != ("start", "learn"):
                path = folder / name
                path = path.parent.resolve() / path.name if path.is_symlink() else path.resolve()
                if not path.exists():
                    raise InputError(f"{place}: {key} names {path}, which does not exist.")
                paths[name] = str(path)
    return paths
