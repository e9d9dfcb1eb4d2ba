"""A C program written against a released header still compiles, and prints the same values."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.compatibility.c.exports import write_packages

FOLDER = Path(__file__).with_name("c")
SOURCES = ("arm/torquefit.c", "plant/plant.c", "lagged/lagged.c", "drive/drive.c")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_released_program_prints_the_same(tmp_path):
    write_packages(tmp_path)
    headers = [f"-I{Path(source).parent}" for source in SOURCES]
    command = ["cc", "-std=c99", "-Wall", "-Werror", *headers, FOLDER / "program.c", *SOURCES]
    subprocess.run([*command, "-lm"], cwd=tmp_path, check=True)
    now = subprocess.check_output([tmp_path / "a.out"], text=True).splitlines()
    for new, old in zip(now, (FOLDER / "program.txt").read_text().splitlines(), strict=True):
        (name, values), (old_name, old_values) = new.split(";"), old.split(";")
        assert name == old_name
        numbers = (np.array(text.split(), float) for text in (values, old_values))
        np.testing.assert_allclose(*numbers, rtol=1e-5, atol=1e-6, err_msg=name)
