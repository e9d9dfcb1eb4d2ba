"""What a command may write: never over an input, another command's result or the user's work.

A verb is marked `@guarded` and claims its outputs first, so that a refusal comes before the work.
Readers report each file through `note_input`. Whose a file is, the manifest alone says.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec, TypeVar

from torquefit.errors import InputError
from torquefit.manifest import records, writer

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


@dataclass
class _Run:
    """One call of a verb.

    Attributes:
        inputs: By device and inode, which a link or another spelling of a path does not change.
        spellings: The same files by each absolute path that led to them, in order.
        outputs: The claimed paths with their links resolved, each with the option that led to it.
        granted: Inputs that the command is meant to rewrite.
    """

    command: str
    arguments: Mapping[str, object] = field(default_factory=dict)
    inputs: set[tuple[int, int]] = field(default_factory=set)
    spellings: dict[Path, None] = field(default_factory=dict)
    outputs: dict[Path, str] = field(default_factory=dict)
    granted: set[Path] = field(default_factory=set)


_RUN: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def running(command: str) -> Iterator[_Run]:
    """What the block writes is a result of `command`."""
    token = _RUN.set(run := _Run(command))
    try:
        yield run
    finally:
        _RUN.reset(token)


def guarded(verb: Callable[P, R]) -> Callable[P, R]:
    """Guard the writes of `verb`, whose name is the command's."""
    signature = inspect.signature(verb)

    @functools.wraps(verb)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with running(verb.__name__) as run:
            run.arguments = signature.bind(*args, **kwargs).arguments
            for name, value in run.arguments.items():
                if name not in (*_OUTPUT_ARGUMENTS, *_WORD_ARGUMENTS):
                    note_input(*(value if isinstance(value, list | tuple) else [value]))
            return verb(*args, **kwargs)

    return wrapper


def note_input(*sources: object) -> None:
    """Protect those of `sources` that are files, for the rest of the present command."""
    if run := _RUN.get():
        for source in sources:
            if isinstance(source, str | os.PathLike) and (key := _identity(source)):
                run.inputs.add(key)
                run.spellings[Path(os.path.abspath(source))] = None
                for path, option in run.outputs.items():
                    if _identity(path) == key and path not in run.granted:
                        raise _refusal(source, "is an input", option)


def inputs_of(read: Callable[[], object]) -> list[Path]:
    """The files that `read` takes as inputs. They are inputs of the present command too."""
    with running("") as run:
        read()
    note_input(*run.spellings)
    return list(run.spellings)


def grant(path: PathLike) -> None:
    """Let the present command rewrite `path`, though it may be an input."""
    if run := _RUN.get():
        run.granted.add(_resolved(path))


def join_result_of(model: PathLike) -> None:
    """What the present command writes becomes a part of the result that holds the file `model`."""
    if run := _RUN.get():
        run.command = writer(Path(model)) or run.command


def claim_file(path: PathLike | None, option: str = "--out") -> None:
    """Announce a file that `option` names. One of the user's there will be kept as a copy."""
    if path is not None:
        _claim(Path(path), option, may_copy=True)


def claim_folder(folder: PathLike | None, names: Iterable[str], also: Iterable[str] = ()) -> None:
    """Announce files in the folder of --out. One of the user's among them is refused.

    Args:
        names: Files that every result of the command has. If all are there and no manifest lists
            any, they may be from a release that kept none. They will then be kept as copies.
        also: The other files of this result.
    """
    if folder is None:
        return
    always, others = ([Path(folder, name) for name in each] for each in (names, also))
    unlisted = bool(always) and all(path.is_file() and not records(path) for path in always)
    for path in (*always, *others):
        if path.name != CMAKE:
            _claim(path, "--out", may_copy=unlisted)


def present_command(target: Path) -> str | None:
    """Whose result `target` will be. Drafts, and files written outside a command, are nobody's."""
    run = _RUN.get()
    drafted = any(part.startswith(SCRATCH) for part in _resolved(target).parts)
    return None if run is None or drafted else run.command


def present_arguments() -> tuple[str, Mapping[str, object]]:
    """The present command, and the arguments that it was given."""
    run = _RUN.get() or _Run("")
    return run.command, run.arguments


def is_input(path: Path) -> bool:
    """Whether the present command has read `path`, and is not meant to rewrite it."""
    run = _RUN.get()
    return run is not None and _identity(path) in run.inputs and _resolved(path) not in run.granted


def check_write(path: Path, option: str = "--out") -> bool:
    """Refuse an input or another command's result. Returns whether the user's work lies there."""
    if is_input(path):
        raise _refusal(path, "is an input", option)
    if _is_held_open(path):
        raise InputError(
            f"{path}: is open in another program. Close it, or choose another {option}."
        )
    command = writer(path)
    if command not in (None, present_command(path)):
        raise _refusal(path, f"is a result of `torquefit {command}`", option)
    return command is None and path.is_file() and path.stat().st_size > 0


def _is_held_open(path: Path) -> bool:
    """Windows renames nothing over such a file, which would leave a result half replaced."""
    try:
        if sys.platform == "win32" and path.is_file():
            os.replace(path, path)
    except PermissionError:
        return True
    return False


def _claim(path: Path, option: str, may_copy: bool) -> None:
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
    if check_write(path, option) and not may_copy:
        changed = "was changed after torquefit wrote it"
        reason = changed if records(path) else f"is not from `torquefit {run.command}`"
        raise _refusal(path, reason, option)
    run.outputs[final] = option


def _refusal(path: PathLike, reason: str, option: str) -> InputError:
    remedy = "" if reason == "is an input" else ", or move that file away"
    return InputError(
        f"{path}: {reason}, and the result would replace it. Choose another {option}{remedy}."
    )


def _resolved(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: PathLike) -> tuple[int, int] | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino
