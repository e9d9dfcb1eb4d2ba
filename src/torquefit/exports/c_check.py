"""Build an exported C package and run its self-test."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torquefit.codegen.toolchain import QUICK_GCC, compiled, find_compiler
from torquefit.errors import JobError, notice
from torquefit.files import PathLike

_TRIVIAL = "#include <math.h>\n#include <stdio.h>\nint main(void) { return 0; }\n"


def self_test(folder: PathLike, flags: Sequence[str] | None = None) -> dict[str, float] | None:
    """The mean seconds per call of each function, or None without a working C compiler."""
    compiler = find_compiler()
    if compiler is None:
        return None
    sources = sorted(str(path) for path in Path(folder).absolute().glob("*.c"))
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        for chosen in [QUICK_GCC.split(), ["-O2"]] if flags is None else [flags]:
            passed, output = _build_and_run([*compiler, "-std=c99", *chosen, *sources], scratch)
            if passed:
                break
        else:
            trivial = Path(scratch, "trivial.c")
            trivial.write_text(_TRIVIAL, encoding="ascii")
            if _build_and_run([*compiler, "-std=c99", str(trivial)], scratch)[0]:
                raise JobError(f"The C package failed its self-test.\n{output.strip()[:2000]}")
            notice(f"The C code is not tested, as {compiler[0]} builds no program that runs here.")
            return None
    times = re.findall(r"^(\w+) .* mean ([\d.]+) us", output, re.MULTILINE)
    return {name: float(mean) * 1e-6 for name, mean in times}


def _build_and_run(build: Sequence[str], scratch: str) -> tuple[bool, str]:
    """Whether both steps succeeded, and the output of the last that ran."""
    program = Path(scratch, "program.exe")  # Windows needs the ending, and no other system minds.
    for command in [*build, "-o", program, "-lm"], [program]:
        try:
            done = compiled(command)
        except OSError as error:
            return False, str(error)
        if done.returncode:
            break
    return not done.returncode, done.stdout + done.stderr
