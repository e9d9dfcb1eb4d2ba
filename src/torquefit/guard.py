"""The guard that every write of a command passes.

A command never replaces one of its inputs, another of its own outputs, the result of another
command, or a file that no option named and that it did not write. It does replace its own earlier
result. A verb is marked `@guarded` and claims its outputs first, so that a refusal comes before
the work; readers report each file through `note_input`; and `files` checks each write once more.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec, TypeVar

from torquefit.authorship import FILE_NAMES, author, folder_author, has_result
from torquefit.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
PathLike = str | os.PathLike[str]

SCRATCH = ".torquefit-"
"""The start of the name of a hidden folder for drafts."""
CMAKE = "CMakeLists.txt"
"""A C package may go into a folder with the user's own file of this name, which then stays."""
_OUTPUT_ARGUMENTS = ("out", "report", "write_setup")
_WORD_ARGUMENTS = ("to", "prefix", "frame", "criterion", "method", "inputs", "outputs", "note")
"""An output may be named after one of these. Any other argument that names a file is an input."""
_ALSO_REPLACES = {"learn": "certify"}
"""A certificate is about the model beside it, and goes with that."""


@dataclass
class _Run:
    """One call of a verb.

    Attributes:
        inputs: By device and inode, which a link or another spelling of a path does not change.
        spellings: The same files by each absolute path that led to them, in order.
        outputs: The claimed paths with their links resolved, each with the option that led to it.
        named: Those of them that an option gave in full.
        granted: Files, or folders with all in them, that are replaced without a further look.
    """

    command: str
    inputs: set[tuple[int, int]] = field(default_factory=set)
    spellings: dict[Path, None] = field(default_factory=dict)
    outputs: dict[Path, str] = field(default_factory=dict)
    named: set[Path] = field(default_factory=set)
    granted: set[Path] = field(default_factory=set)


_RUN: ContextVar[_Run | None] = ContextVar("run", default=None)


def guarded(verb: Callable[P, R]) -> Callable[P, R]:
    """Guard the writes of `verb`, whose name is the command's."""
    signature = inspect.signature(verb)

    @functools.wraps(verb)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        token = _RUN.set(_Run(verb.__name__))
        try:
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                if name not in (*_OUTPUT_ARGUMENTS, *_WORD_ARGUMENTS):
                    note_input(*(value if isinstance(value, list | tuple) else [value]))
            return verb(*args, **kwargs)
        finally:
            _RUN.reset(token)

    return wrapper


def note_input(*sources: object) -> None:
    """Protect those of `sources` that are files, for the rest of the present command."""
    if run := _RUN.get():
        for source in sources:
            if isinstance(source, str | os.PathLike) and (key := _identity(source)):
                run.inputs.add(key)
                run.spellings[Path(os.path.abspath(source))] = None
                for path, option in run.outputs.items():
                    if _identity(path) == key and not _is_granted(run, path):
                        raise _refusal(source, "is an input", option)


def inputs_of(read: Callable[[], object]) -> list[Path]:
    """The files that `read` takes as inputs. They are inputs of the present command too."""
    token = _RUN.set(run := _Run(""))
    try:
        read()
    finally:
        _RUN.reset(token)
    note_input(*run.spellings)
    return list(run.spellings)


def grant(*paths: PathLike) -> None:
    """Exempt files or folders that the present command is meant to rewrite, inputs or not."""
    if run := _RUN.get():
        run.granted.update(map(_resolved, paths))


def claim_file(path: PathLike | None, option: str = "--out") -> None:
    """Announce a file that `option` names. One of the user's that is no input may be replaced."""
    if path is not None:
        _claim(Path(path), option, named=True, folder=None)


def claim_beside(paths: Iterable[PathLike], option: str = "--out") -> None:
    """Announce files that no option names, which go beside the one that `option` does."""
    for path in paths:
        _claim(Path(path), option, named=False, folder=None)


def claim_folder(folder: PathLike | None, names: Iterable[str]) -> None:
    """Announce the files `names` in the folder of --out."""
    if folder is not None:
        for name in names:
            if Path(name).name != CMAKE:
                _claim(Path(folder, name), "--out", named=False, folder=Path(folder))


def check_write(path: Path, folder: Path | None = None) -> None:
    """The last look before `path` is replaced, on its own or as a part of `folder`."""
    if run := _RUN.get():
        option = run.outputs.get(_resolved(path), "--out")
        named = folder is None or _resolved(path) in run.named
        if reason := _objection(run, path, named, folder):
            raise _refusal(path, reason, option)
        run.granted.add(_resolved(path))  # Some files are replaced after every batch.


def is_replaceable(path: Path, folder: Path | None = None) -> bool:
    """Whether `path` is absent or the present command's own earlier result, and no input."""
    run = _RUN.get()
    return run is None or not _objection(run, path, False, folder)


def _claim(path: Path, option: str, named: bool, folder: Path | None) -> None:
    run, final = _RUN.get(), _resolved(path)
    if os.path.isdir(path):
        raise InputError(f"{path}: is a folder, where a file is to go. Choose another {option}.")
    if run is None or (os.path.exists(path) and not os.path.isfile(path)):  # A pipe or a device.
        return
    above = next(parent for parent in final.parents if os.path.exists(parent))
    if not above.is_dir() or not os.access(above, os.W_OK | os.X_OK):
        reason = "is read-only" if above.is_dir() else "is a file"
        raise InputError(
            f"{path}: cannot be written, as {above} {reason}. Choose another {option}."
        )
    if final in run.outputs:
        raise InputError(
            f"{path}: two results of this run would go there. Choose another {option}."
        )
    if reason := _objection(run, path, named, folder):
        raise _refusal(path, reason, option)
    run.outputs[final] = option
    if named:
        run.named.add(final)


def _objection(run: _Run, path: Path, named: bool, folder: Path | None) -> str:
    """Why the file at `path` must stay; empty if there is none, or it may go."""
    key, final = _identity(path), _resolved(path)
    if key is None or _is_granted(run, final):
        return ""
    if key in run.inputs:
        return "is an input"
    if (command := author(final)) is not None:
        own = command in (run.command, _ALSO_REPLACES.get(run.command))
        return "" if own else f"is a result of `torquefit {command}`"
    users = path.name in (*FILE_NAMES.values(), CMAKE, "checkpoint.npz", "certificate.json")
    if named or not final.stat().st_size:
        return ""
    if folder and not users and has_result(folder) and folder_author(folder) == run.command:
        return ""
    return f"is not from `torquefit {run.command}`"


def _refusal(path: PathLike, reason: str, option: str) -> InputError:
    remedy = "" if reason == "is an input" else ", or move that file away"
    return InputError(
        f"{path}: {reason}, and the result would replace it. Choose another {option}{remedy}."
    )


def _is_granted(run: _Run, final: Path) -> bool:
    drafted = any(part.startswith(SCRATCH) for part in final.parts)
    return drafted or not run.granted.isdisjoint((final, *final.parents))


def _resolved(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: PathLike) -> tuple[int, int] | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino
