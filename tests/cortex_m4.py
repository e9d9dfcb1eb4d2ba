"""Builds an exported float package for a Cortex-M4F, and runs it in QEMU."""

import re
import shutil
import subprocess
from pathlib import Path

BOARD = Path(__file__).parents[1] / "examples" / "cortex-m4"
MISSING = [tool for tool in ("arm-none-eabi-gcc", "qemu-system-arm") if not shutil.which(tool)]
_COMPILE = (
    "arm-none-eabi-gcc -std=gnu99 -O2 -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard "
    "-ffunction-sections -fdata-sections -I."
)
_LINK = f"-nostartfiles --specs=rdimon.specs -Wl,--gc-sections -T{BOARD / 'board.ld'}"
_EMULATE = "qemu-system-arm -M mps2-an386 -nographic -nic none -semihosting -icount shift=0 -kernel"


def _run(folder, *words):
    command = " ".join(map(str, words)).split()
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def emulated(folder):
    """The self-test's output, and by function its bytes of flash, instructions and stack."""
    _run(folder, _COMPILE, "-Wall -Wdouble-promotion -Werror -c torquefit.c")
    outputs = []
    for main in ("self-test.c", BOARD / "measure.c"):
        sources = f"-DTIMED_CALLS=24 {BOARD / 'start.c'} {main} torquefit.o"
        _run(folder, _COMPILE, _LINK, sources, "-lm -o program.elf")
        outputs.append(_run(folder, _EMULATE, "program.elf"))
    costs = {}
    for name, *numbers in re.findall(r"(\w+): (\d+) instructions, (\d+) bytes", outputs[1]):
        kept = f"-Wl,-e,torquefit_{name},-u,torquefit_init,--gc-sections"
        _run(
            folder,
            _COMPILE,
            "-nostartfiles --specs=nano.specs",
            kept,
            "torquefit.o -lm -o alone.elf",
        )
        code, data = _run(folder, "arm-none-eabi-size alone.elf").splitlines()[1].split()[:2]
        costs[name] = (int(code) + int(data), *map(int, numbers))
    return outputs[0], costs
