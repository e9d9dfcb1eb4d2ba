"""The C package in CMake and C++, and on a microcontroller."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import torquefit
from tests import cortex_m4
from tests.compatibility.record import FOLDER

EXAMPLE = Path(__file__).parents[2] / "examples" / "ros2_control"
MODEL = FOLDER / "physical.tqf"


@pytest.mark.skipif(
    not (shutil.which("cmake") and shutil.which("c++")), reason="needs CMake and C++"
)
def test_the_controller_example_builds_on_the_cmake_target_and_runs(tmp_path):
    torquefit.export(MODEL, to="c", out=tmp_path / "c")
    flags = (f"-DMODEL={tmp_path / 'c'}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wshadow -Werror")
    for arguments in ([EXAMPLE, "-B", tmp_path / "build", *flags], ["--build", tmp_path / "build"]):
        subprocess.run(["cmake", *arguments], check=True)
    printed = subprocess.check_output([tmp_path / "build" / "controller"], text=True)
    assert re.match(
        r"physical model of two_link, version [0-9a-f]{12}\ntouched in cycle 10[0-4]\d", printed
    )
    stored = torquefit.load(MODEL)
    still = {
        "time": [0, 1, 2],
        **{f"{q}_{j}": [0] * 3 for q in ("q", "qd", "qdd") for j in stored.model.joints},
    }
    assert float(printed.split()[-1]) == pytest.approx(torquefit.predict(stored, still)[0, 1])
    score = re.search(r"MODEL_NRMSE (\S+)", (tmp_path / "c" / "torquefit.h").read_text())[1]
    assert float(score) == pytest.approx(stored.about["mean_nrmse"], rel=1e-3)


def test_the_users_own_cmake_file_stays(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    for _ in range(2):
        torquefit.export(FOLDER / "learn-linear.tqf", to="c", out=tmp_path)
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)"


@pytest.mark.skipif(bool(cortex_m4.MISSING), reason=f"needs {' and '.join(cortex_m4.MISSING)}")
def test_the_float_package_passes_its_self_test_on_a_cortex_m4f(tmp_path):
    torquefit.export(MODEL, to="c", out=tmp_path, real="float")
    printed, costs = cortex_m4.emulated(tmp_path)
    assert "Self-test passed." in printed and "detect" in printed
    flash, instructions, stack = costs["torque"]
    assert flash < 32_000 and 200 < instructions < 10_000 and 0 < stack < 2000
