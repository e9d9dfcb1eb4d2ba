"""Our C, built by the extra `compiler`: for this system, for Windows and for 64-bit Arm.

Windows programs run under Wine, and Arm ones under qemu-user. Their tests skip without those.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import fmpy
import jax
import numpy as np
import pytest

import torquefit
from tests.compatibility.record import FOLDER
from torquefit import guard
from torquefit.codegen import native, toolchain
from torquefit.codegen.kernel import CallLayout, row_loop
from torquefit.codegen.lower import expanded
from torquefit.exports.fmu import TARGETS

ZIG = toolchain.find_zig()
POOL = Path(toolchain.__file__).with_name("pool.c")
RUNNERS = {"x86_64-windows-gnu": "wine", "aarch64-linux-musl": "qemu-aarch64"}
MODEL = FOLDER / "physical.tqf"
ROWS = 4001

pytestmark = pytest.mark.skipif(ZIG is None, reason="needs torquefit[compiler]")

LOADER = """
#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <windows.h>
#define FIND(library, name) ((void *)GetProcAddress(LoadLibraryA(library), #name))
#else
void run(), share();
#define FIND(library, name) ((void *)name)
#endif
"""
KERNEL = """
int main(void) {
    static double in[3 * 2 * ROWS], out[2 * ROWS];
    fread(in, sizeof in, 1, fopen("in.bin", "rb"));
    long long call[] = {ROWS, 1, 3, (long long)FIND("pool.dll", share), (long long)in, 6,
                        (long long)out, 2};
    for (int again = 0; again < 3; again++)
        ((void (*)(void *))FIND("kernel.dll", run))(call);
    return !fwrite(out, sizeof out, 1, fopen("out.bin", "wb"));
}
"""
MASTER = """
#define CALL(result, name, ...) ((result (*)())FIND("torquefit.dll", fmi3##name))(__VA_ARGS__)
int main(void) {
    unsigned inputs[] = {INPUTS}, outputs[] = {OUTPUTS};
    double given[] = {GIVEN}, found[2];
    void *fmu = CALL(void *, InstantiateCoSimulation, "arm", TOKEN, "", 0, 0, 0, 0, NULL, (size_t)0,
                     NULL, NULL, NULL);
    int failed = CALL(int, EnterInitializationMode, fmu, 0, 0.0, 0.0, 0, 0.0);
    failed |= CALL(int, SetFloat64, fmu, inputs, (size_t)6, given, (size_t)6);
    failed |= CALL(int, ExitInitializationMode, fmu);
    failed |= CALL(int, GetFloat64, fmu, outputs, (size_t)2, found, (size_t)2);
    printf("%.12g %.12g", found[0], found[1]);
    return failed;
}
"""


def build(folder, target, *words):
    flags = ("-target", target, "-std=gnu99", "-O2", "-s", "-w")
    subprocess.run([*ZIG, *flags, *words, "-lm"], cwd=folder, check=True)


def runner(target):
    """A function that builds a program of some sources in a folder, and gives its output."""
    if not (program := shutil.which(RUNNERS[target])):
        pytest.skip(f"needs {RUNNERS[target]}")

    def run(folder, *words):
        build(folder, target, *words, "-o", "main.exe")
        quiet = os.environ | {"WINEDEBUG": "-all"}
        with open(folder / "output", "w") as output:  # Wine's server would hold a pipe open.
            subprocess.run([program, "main.exe"], cwd=folder, env=quiet, stdout=output, check=True)
        return (folder / "output").read_text()

    return run


def test_the_extra_is_taken_where_the_system_has_no_compiler(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TORQUEFIT_THREADS", "2")
    assert toolchain.find_compiler() == ZIG
    x = np.linspace(0, 9, 400_000)
    roots = native.map_rows(lambda _, x: jax.numpy.sqrt(x) * jax.numpy.sin(x))(None, x)
    np.testing.assert_allclose(roots, np.sqrt(x) * np.sin(x), atol=1e-14)
    assert not caplog.messages


@pytest.mark.parametrize("target", RUNNERS)
def test_the_exported_c_passes_its_self_test(target, tmp_path):
    run = runner(target)
    torquefit.export(MODEL, to="c", out=tmp_path)
    assert "Self-test passed." in run(tmp_path, "torquefit.c", "self-test.c")


@pytest.mark.parametrize("target", RUNNERS)
@pytest.mark.parametrize("deep", [False, True])
def test_a_kernel_runs_on_lanes_and_threads(target, deep, tmp_path):
    run, model = runner(target), torquefit.load(MODEL).model
    motion = np.random.default_rng(0).normal(size=(ROWS, 3, 2))
    torque = lambda jet: model.link_torque(*jet)  # noqa: E731
    code = row_loop(expanded(jax.make_jaxpr(torque)(motion[0])), CallLayout(lanes=True))[0]
    # So short a batch would not be shared out.
    code = code.replace("(helpers + 2) * PER_THREAD", "0")
    (tmp_path / "kernel.c").write_text(code.replace("STACK_BYTES);", f"{deep << 22});"))
    (tmp_path / "main.c").write_text(LOADER + KERNEL)
    motion.tofile(tmp_path / "in.bin")
    sources = {"kernel": "kernel.c", "pool": POOL}
    for name in list(sources) if "windows" in target else ():
        build(tmp_path, target, "-shared", sources.pop(name), "-o", f"{name}.dll")
    run(tmp_path, f"-DROWS={ROWS}", "main.c", *sources.values())
    found = np.fromfile(tmp_path / "out.bin").reshape(ROWS, 2)
    np.testing.assert_allclose(found, jax.vmap(torque)(motion), atol=1e-11)
    if "aarch64" in target:
        build(tmp_path, target, "-S", "kernel.c", "-o", "kernel.s")
        assert (tmp_path / "kernel.s").read_text().count(".2d") > 50  # NEON's pairs of doubles.


def test_an_fmu_has_a_binary_for_each_system_and_runs_on_windows(tmp_path):
    assert torquefit.export(MODEL, to="fmu", out=tmp_path / "arm.fmu") == []
    starts = {"windows": b"MZ", "linux": b"\x7fELF", "darwin": b"\xcf\xfa\xed\xfe"}
    with zipfile.ZipFile(tmp_path / "arm.fmu") as archive:
        for name in TARGETS:
            system = name.partition("-")[2]
            binary = archive.read(f"binaries/{name}/torquefit{toolchain.ENDINGS[system]}")
            assert binary.startswith(starts[system]) and b"fmi3DoStep" in binary
            (tmp_path / f"torquefit{toolchain.ENDINGS[system]}").write_bytes(binary)
    description = fmpy.read_model_description(tmp_path / "arm.fmu")
    places = {each.name: each.valueReference for each in description.modelVariables}
    given = {"q": (0.3, -0.7), "qd": (0.5, -0.2), "qdd": (1.0, 2.0)}

    def references(*kinds):
        return [places[f"{kind}_{joint}"] for kind in kinds for joint in ("shoulder", "elbow")]

    lists = {
        "INPUTS": references(*given),
        "OUTPUTS": references("tau"),
        "GIVEN": sum(given.values(), ()),
    }
    defines = [f"-D{name}={','.join(map(str, values))}" for name, values in lists.items()]
    (tmp_path / "main.c").write_text(LOADER + MASTER)
    token = f'-DTOKEN="{description.guid}"'
    output = runner("x86_64-windows-gnu")(tmp_path, "main.c", token, *defines)
    arm = torquefit.dynamics(MODEL)
    expected = arm.step(arm.initial_state(), *map(np.array, given.values()), 0.0)[1]
    np.testing.assert_allclose(np.array(output.split(), float), expected, atol=1e-9)


def test_a_command_of_windows_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(toolchain, "SYSTEM", "windows")
    words = toolchain.split(r'"C:\Program Files\gcc.exe" -IC:\include')
    assert words == [r"C:\Program Files\gcc.exe", r"-IC:\include"]


def test_a_file_that_windows_holds_open_stops_the_command_first(monkeypatch, tmp_path):
    def refuse(*_):
        raise PermissionError

    (tmp_path / "torque.csv").touch()
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os, "replace", refuse)
    with (
        pytest.raises(torquefit.InputError, match="open in another program"),
        guard.running("predict"),
    ):
        guard.claim_file(tmp_path / "torque.csv")
