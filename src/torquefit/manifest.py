"""The hidden list, in a folder, of the files that torquefit wrote there, with their hashes.

Paths are relative to the folder, so a result may be moved or copied. A file counts as torquefit's
only while it has the listed hash. A list that is lost or damaged makes every file the user's.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MANIFEST = ".torquefit.json"


class Written(NamedTuple):
    """The command that wrote a file, and the file's SHA-256; while it is replaced, both of them."""

    command: str
    hashes: tuple[str, ...]


def sha256(path: Path) -> str:
    """Of the file's content, in hexadecimal."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(folder: Path) -> dict[str, Written]:
    """The folder's list, by relative path."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        files = json.loads((folder / MANIFEST).read_bytes())["files"]
        return {
            name: Written(each["command"], tuple(each["sha256"])) for name, each in files.items()
        }
    return {}


def write_manifest(folder: Path, files: Mapping[str, Written], scratch: Path) -> None:
    """Replace the folder's list atomically, by way of a draft in `scratch`."""
    entries = {name: {"command": by, "sha256": hashes} for name, (by, hashes) in files.items()}
    (scratch / MANIFEST).write_text(json.dumps({"files": entries}, indent=1, sort_keys=True))
    os.replace(scratch / MANIFEST, folder / MANIFEST)


def records(path: Path) -> list[Written]:
    """What the lists of the folders above `path` say of it, the nearest first."""
    return [
        entry
        for spelling in dict.fromkeys(map(Path, (os.path.abspath(path), os.path.realpath(path))))
        for folder in spelling.parents
        if (entry := read_manifest(folder).get(spelling.relative_to(folder).as_posix()))
    ]


def writer(path: Path) -> str | None:
    """The command that wrote the file `path` as it is now, if any did."""
    if not path.is_file() or not (listed := records(path)):
        return None
    now = sha256(path)
    return next((entry.command for entry in listed if now in entry.hashes), None)
