"""Find a C compiler, and build shared libraries into the cache."""

import contextlib
import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from torquefit.codegen import cache
from torquefit.codegen.graph import Unsupported

Compiler = tuple[str, ...]

ENDINGS = {"windows": ".dll", "darwin": ".dylib", "linux": ".so"}
SYSTEM = {"win32": "windows", "darwin": "darwin"}.get(sys.platform, "linux")
# No flag here may change a result beyond rounding: NaN and infinities keep their meaning.
_FLAGS = ("-std=gnu99", "-w", "-fno-math-errno", "-fno-trapping-math")

QUICK_GCC = (
    "-O1 -fexpensive-optimizations -ftree-loop-vectorize -fno-tree-ter -fno-ipa-modref -fno-dse "
    "-fdisable-rtl-combine --param=sccvn-max-alias-queries-per-access=20 "
    "--param=dse-max-alias-queries-per-store=8 --param=max-cselib-memory-locations=8 "
    "--param=max-cse-insns=40 --param=lra-max-considered-reload-pseudos=10 -pipe"
)
"""On long straight-line code this runs as fast as GCC's -O2, and compiles in a fraction of the
time. Other compilers refuse it."""
# On Windows, GCC does not align the stack for vectors of more than 16 bytes.
OPTIMISATIONS = (
    QUICK_GCC + " -march=native" * (SYSTEM != "windows"),
    "-O2 -march=native -ffp-contract=fast -g0",
    "-O2",
)


def find_zig() -> Compiler | None:
    """The clang of the extra `compiler`, which builds for any system."""
    spec = find_spec("ziglang")
    folders = (spec and spec.submodule_search_locations) or []
    path = shutil.which("zig", path=os.pathsep.join(folders))
    return (path, "cc") if path else None


def find_compiler() -> Compiler | None:
    """The command in `TORQUEFIT_CC`, or else the system's, or else that of the extra."""
    chosen = os.environ.get("TORQUEFIT_CC", "").strip()
    if chosen.lower() in ("none", "zig"):
        return find_zig() if chosen.lower() == "zig" else None
    if chosen:
        name, *options = (chosen,) if os.path.isfile(chosen) else split(chosen)
        return (path, *options) if (path := shutil.which(name)) else None
    if SYSTEM == "windows" and (zig := find_zig()):  # It is quicker there than GCC.
        return zig
    paths = filter(None, map(shutil.which, ("cc", "gcc", "clang")))
    return next(((path,) for path in paths if _is_installed(path)), None) or find_zig()


def split(command: str) -> list[str]:
    """A command's words. A backslash in a path of Windows escapes nothing."""
    return shlex.split(command.replace("\\", "\\\\") if SYSTEM == "windows" else command)


@functools.cache
def _is_installed(path: str) -> bool:
    """Without its command line tools, macOS has a `cc` that only asks for them."""
    stub = SYSTEM == "darwin" and path.startswith("/usr/bin/")
    return not stub or compiled(["xcode-select", "--print-path"]).returncode == 0


def library_flags(system: str = SYSTEM) -> tuple[str, ...]:
    """Those that make a shared library."""
    return ("-shared",) if system == "windows" else ("-shared", "-fPIC", "-pthread")


def compiled(command: Sequence[object], folder: Path | None = None) -> subprocess.CompletedProcess:
    """Run a compiler, or what it has built, and keep the output."""
    words = list(map(str, command))
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")


@functools.cache
def machine(compiler: Compiler) -> str:
    """What a library depends on besides its source; a cache may be shared between computers."""
    program = Path(compiler[0]).resolve()
    processor = platform.node()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        processor = next((x for x in lines if x.startswith(("flags", "Features"))), processor)
    facts = (compiler, program.stat().st_size, program.stat().st_mtime_ns, platform.libc_ver())
    return repr((facts, platform.system(), platform.machine(), processor))


def load(compiler: Compiler, key: str, sources: Iterable[str]) -> ctypes.CDLL:
    """The library that is cached under `key`, or else the first of `sources` that compiles."""
    with contextlib.suppress(OSError):
        return reopen(key)
    try:
        with cache.drafted(key, ENDINGS[SYSTEM]) as draft:
            _build(compiler, sources, draft)
        library = reopen(key)
    except OSError as error:
        raise Unsupported(f"its library could not be built or loaded: {error}") from None
    cache.trim()
    return library


def reopen(key: str) -> ctypes.CDLL:
    """A library that was built before."""
    return ctypes.CDLL(str(cache.fetch(key)))


@functools.cache
def thread_pool(compiler: Compiler) -> int:
    """The address of `share` in pool.c; zero if that does not build, which leaves one thread."""
    source = Path(__file__).with_name("pool.c").read_text("ascii")
    try:
        library = load(compiler, source + machine(compiler), [source])
    except Unsupported:
        return 0
    return ctypes.cast(library.share, ctypes.c_void_p).value or 0


def _build(compiler: Compiler, sources: Iterable[str], library: Path) -> None:
    command = [*compiler, *_FLAGS, *library_flags(), "-o", library.name, "code.c"]
    for text, tuning in ((text, tuning) for text in sources for tuning in OPTIMISATIONS):
        library.with_name("code.c").write_text(text, encoding="ascii")
        if (done := compiled([*command, *tuning.split(), "-lm"], library.parent)).returncode == 0:
            return
    lines = done.stderr.splitlines() or ["no message"]
    reason = next((line for line in lines if "error" in line), lines[0])
    raise Unsupported(f"{compiler[0]} failed: {reason}")
