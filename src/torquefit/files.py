"""Reading small text files, and the one writer of results.

A result is drafted in a hidden folder, listed in the manifest and renamed into place. So a failed
run leaves earlier results whole, and a later run knows which files it may replace.
"""

import filecmp
import itertools
import json
import math
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torquefit.errors import InputError, notice
from torquefit.guard import CMAKE, SCRATCH, check_write, is_input, note_input, present_command
from torquefit.manifest import MANIFEST, Written, read_manifest, sha256, write_manifest, writer
from torquefit.text import encoding_of

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 32 * 2**20
_LOCKING_SECONDS = 1.0
"""A hidden folder without drafts that is younger than this may be about to get its lock."""


def read_text(path: PathLike) -> str:
    """A description or settings file as text, however an editor encoded it, with LF endings."""
    note_input(path)
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a description or "
            "settings file. Check the order of the arguments."
        )
    text = raw.decode(encoding_of(raw, path), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unwritable(target: PathLike, error: OSError) -> InputError:
    return InputError(f"{target}: cannot be written ({error.strerror}). Choose another --out.")


@contextmanager
def _scratch(folder: Path, target: PathLike) -> Iterator[Path]:
    """A hidden folder inside `folder`, so that renaming out of it stays on one file system."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=folder))
    except OSError as error:
        raise _unwritable(target, error) from None
    try:
        with FileLock(scratch / "lock"):
            _remove_abandoned(folder)
            (scratch / "drafts").mkdir()
            yield scratch / "drafts"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    """Delete what killed runs left. A run holds its lock from before it has drafts to its end."""
    for scratch in folder.glob(f"{SCRATCH}*"):
        with suppress(OSError):
            names, age = set(os.listdir(scratch)), time.time() - scratch.stat().st_mtime
            if "drafts" in names or (names <= {"lock"} and age > _LOCKING_SECONDS):
                with FileLock(scratch / "lock", timeout=0):
                    shutil.rmtree(scratch / "drafts", ignore_errors=True)
                shutil.rmtree(scratch)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and a polite kill until the block has ended."""
    main = threading.current_thread() is threading.main_thread()  # No other is interrupted.
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if main and signal.getsignal(n) is not None
    ]
    received: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target}: is a folder. Give --out a file name.")
    if target.exists() and not target.is_file():  # A rename would replace the pipe or device.
        with _scratch(Path(tempfile.gettempdir()), target) as scratch:
            yield scratch / target.name
            with open(scratch / target.name, "rb") as whole, open(target, "wb") as stream:
                shutil.copyfileobj(whole, stream)
        return
    final = Path(os.path.realpath(target))  # A link stays a link.
    with _scratch(final.parent, target) as scratch:
        draft = scratch / target.name
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        _deliver({final.name: draft}, final.parent, scratch.parent, whole=False)


@contextmanager
def atomic_folder(path: PathLike, *, whole: bool = False) -> Iterator[Path]:
    """Yield an empty folder whose files move into `path` only if the block succeeds.

    Files of other names in `path` are left alone. If the drafts are the command's `whole` result,
    what else it wrote there earlier would now mislead, and is removed unless it was changed.
    """
    target = Path(path)
    existed = target.exists()
    try:
        with _scratch(target, target) as scratch:
            yield scratch
            files = sorted(p for p in scratch.rglob("*") if p.is_file() and p.name != MANIFEST)
            drafts = {file.relative_to(scratch).as_posix(): file for file in files}
            for name in [name for name in drafts if Path(name).name == CMAKE]:
                if _differs(target / name, drafts[name]) and writer(target / name) is None:
                    notice(f"{target / name}: may be your own work, and stays as it is.")
                    del drafts[name]
            _deliver(drafts, target, scratch.parent, whole)
    finally:
        if not existed and target.is_dir() and not any(target.iterdir()):
            target.rmdir()


def keep_copy(path: Path) -> Path:
    """A copy of `path` beside it: the first of NAME.bak, NAME.bak1, ... that is free or equal."""
    names = (Path(f"{path}.bak{number or ''}") for number in itertools.count())
    copy = next(name for name in names if not name.is_symlink() and not _differs(name, path))
    shutil.copy2(path, copy)
    return copy


def _differs(path: Path, other: Path) -> bool:
    return path.exists() and not filecmp.cmp(path, other, shallow=False)


def _deliver(drafts: Mapping[str, Path], folder: Path, scratch: Path, whole: bool) -> None:
    """Move each draft to its name in `folder`, with nothing of the user's lost."""
    command = present_command(folder)
    if command is None:
        with _uninterrupted():
            _move_in(drafts, folder)
        return
    new = {name: Written(command, (sha256(draft),)) for name, draft in drafts.items()}
    with _manifest_lock(folder), _uninterrupted():
        theirs = [name for name in drafts if check_write(folder / name)]
        if copies := [keep_copy(folder / n) for n in theirs if _differs(folder / n, drafts[n])]:
            notice(
                f"{folder}: what was there may be your own work, and is kept as "
                f"{', '.join(copy.relative_to(folder).as_posix() for copy in copies)}."
            )
        listed = {n: each for n, each in read_manifest(folder).items() if (folder / n).is_file()}
        # Wherever a kill ends the renames, each file has one of its two hashes.
        replaced = {
            name: Written(command, entry.hashes + listed[name].hashes)
            for name, entry in new.items()
            if name in listed
        }
        write_manifest(folder, listed | new | replaced, scratch)
        _move_in(drafts, folder)
        for name in sorted(listed.keys() - new.keys()) if whole else ():
            if listed[name].command == command and _removed(name, listed[name], folder):
                del listed[name]
        write_manifest(folder, listed | new, scratch)


@contextmanager
def _manifest_lock(folder: Path) -> Iterator[None]:
    """Runs that write single files to one folder take turns with its manifest."""
    with FileLock(lock := folder / ".torquefit.lock"):
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _move_in(drafts: Mapping[str, Path], folder: Path) -> None:
    for name in drafts:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, draft in drafts.items():
        os.replace(draft, folder / name)


def _removed(name: str, entry: Written, folder: Path) -> bool:
    """Remove an outdated file if it is as it was written. A subfolder goes with its last file."""
    path = folder / name
    if folder.resolve() not in path.resolve().parents or is_input(path):
        return False
    if sha256(path) not in entry.hashes:
        notice(f"{path}: is no part of this result. It has been changed, and so it stays.")
        return False
    path.unlink()
    with suppress(OSError):
        for emptied in Path(name).parents[:-1]:
            (folder / emptied).rmdir()
    return True


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def plain(value: Any) -> Any:
    """`value` in strict JSON's types: arrays become lists, NaN and infinities become None."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if set(map(type, value)) == {float} and math.isfinite(sum(value)):  # A matrix's row.
            return list(value)
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def write_json(path: PathLike, value: Any) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(plain(value), indent=2, allow_nan=False) + "\n")


@contextmanager
def locked_folder(folder: Path, command: str) -> Iterator[Path]:
    """Yield `folder`, created if need be, while no other run of `command` can have it."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder}: another {command} is writing here. Wait, or choose another --out."
        ) from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield folder
    finally:
        lock.release()
