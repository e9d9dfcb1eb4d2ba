"""Find the C compiler, and build shared libraries into the cache on disk."""

import atexit
import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from torquefit.codegen.graph import Unsupported

CACHE_BYTES = 512 * 2**20
_KINDS = (".so", ".trace")
_LONGEST_BUILD = 86_400  # s

# No flag here may change a result beyond rounding: NaN and infinities keep their meaning.
_FLAGS = (
    *("-std=gnu99", "-shared", "-fPIC", "-pipe", "-w", "-pthread"),
    *("-fno-math-errno", "-fno-trapping-math"),
)

# On long straight-line code GCC's -O1 with fused multiply-adds and loop vectors runs as fast as
# its -O2 and compiles in a fifth of the time. Other compilers refuse this, and take the next.
_OPTIMISATIONS = (
    "-O1 -march=native -fexpensive-optimizations -ftree-loop-vectorize -fno-tree-ter "
    "-fno-ipa-modref --param=sccvn-max-alias-queries-per-access=20 "
    "--param=dse-max-alias-queries-per-store=8 --param=max-cselib-memory-locations=8 "
    "--param=max-cse-insns=40 -fno-dse",
    "-O2 -march=native -ffp-contract=fast",
    "-O2",
)


def find_compiler() -> tuple[str, ...] | None:
    """The command in `TORQUEFIT_CC`, or else the first usual one on the path."""
    chosen = os.environ.get("TORQUEFIT_CC", "").strip()
    if chosen.lower() == "none":
        return None
    for name, *options in [shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return (path, *options)
    return None


def cache_folder() -> Path:
    """Where libraries are kept; a temporary folder if that place cannot be written."""
    base = os.environ.get("TORQUEFIT_CACHE") or platformdirs.user_cache_dir("torquefit")
    folder = Path(base).expanduser().absolute() / "native"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if folder.is_dir() and os.access(folder, os.W_OK) else _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="torquefit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _machine(compiler: tuple[str, ...]) -> str:
    """What a library depends on besides its source; a cache may be shared between computers."""
    program = Path(compiler[0]).resolve()
    processor = platform.node()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        processor = next((x for x in lines if x.startswith(("flags", "Features"))), processor)
    facts = (compiler, program.stat().st_size, program.stat().st_mtime_ns, platform.libc_ver())
    return repr((facts, platform.system(), platform.machine(), processor))


def place(compiler: tuple[str, ...], key: str, ending: str) -> Path:
    """Where the cache keeps what is known by `key`."""
    name = hashlib.sha256((key + _machine(compiler)).encode()).hexdigest()[:40]
    return cache_folder() / f"{name}{ending}"


def load(compiler: tuple[str, ...], library: Path, sources: Iterable[str]) -> ctypes.CDLL:
    """The cache's `library`. If it is new, it is the first of `sources` that compiles."""
    with contextlib.suppress(OSError):
        return reopen(library)
    try:
        _build(compiler, sources, library)
        loaded = ctypes.CDLL(str(library))
    except OSError as error:
        raise Unsupported(f"its library could not be built or loaded: {error}") from None
    _trim(library.parent)
    return loaded


def reopen(library: Path) -> ctypes.CDLL:
    """A library that was built before. Loading a cut one would crash the process."""
    if not is_whole(library):
        raise FileNotFoundError(library)
    os.utime(library)
    return ctypes.CDLL(str(library))


def is_whole(entry: Path) -> bool:
    """Whether a file of the cache ends in its own checksum."""
    try:
        content = entry.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def publish(draft: Path, entry: Path) -> None:
    """Move `draft` into the cache, with its checksum."""
    content = draft.read_bytes()
    draft.write_bytes(content + hashlib.sha256(content).digest())
    os.replace(draft, entry)


def _build(compiler: tuple[str, ...], sources: Iterable[str], library: Path) -> None:
    # Processes that build the same library at once each rename a whole file into place.
    with tempfile.TemporaryDirectory(prefix=".build-", dir=library.parent) as scratch:
        code, draft = Path(scratch, "code.c"), Path(scratch, "code.so")
        command = [*compiler, *_FLAGS, "-o", str(draft), str(code)]
        for text, tuning in ((text, tuning) for text in sources for tuning in _OPTIMISATIONS):
            code.write_text(text, encoding="ascii")
            done = subprocess.run(
                [*command, *tuning.split(), "-lm"], capture_output=True, check=False
            )
            if done.returncode == 0:
                break
        else:
            lines = done.stderr.decode(errors="replace").splitlines() or ["no message"]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise Unsupported(f"{compiler[0]} failed: {reason}")
        publish(draft, library)


def _trim(folder: Path) -> None:
    """Delete what killed builds left, and the least recently used libraries over the limit."""
    for scratch in folder.glob(".build-*"):
        with contextlib.suppress(OSError):
            if time.time() - scratch.stat().st_mtime > _LONGEST_BUILD:
                shutil.rmtree(scratch)
    with contextlib.suppress(OSError):
        entries = [(path.stat(), path) for path in folder.iterdir() if path.suffix in _KINDS]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > CACHE_BYTES:
                path.unlink(missing_ok=True)
