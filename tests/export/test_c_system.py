import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests import systems
from torquefit.exports.c_system import write_system_c
from torquefit.statespace.models.core import AffineNetwork
from torquefit.statespace.models.lagged import LaggedModel

DRIVER = """
#include <stdio.h>
#include "torquefit.h"
int main(void) {
    torquefit_state s; double u[1], m[1], y[1], spread[1], dt;
    torquefit_init(&s);
    while (scanf("%%lf %%lf %%lf", u, &dt, m) == 3) {
        if (torquefit_%s) return 1;
        printf("%%.17g %%.17g\\n", y[0], spread[0]);
    }
    return 0;
}
"""


def run_c(folder, call, time, u, y):
    (folder / "driver.c").write_text(DRIVER % call)
    subprocess.run(["cc", "-std=c99", "driver.c", "torquefit.c", "-lm"], cwd=folder, check=True)
    rows = zip(u[:, 0], np.diff(time, prepend=0), y[:, 0], strict=True)
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    done = subprocess.run(
        [folder / "a.out"], input=text, capture_output=True, text=True, check=True
    )
    return np.loadtxt(done.stdout.splitlines())


def recursive():
    members = [systems.member(systems.oscillator(1.0, seed), 0.05) for seed in range(3)]
    members.append(replace(members[0], system=replace(members[0].system, hold="linear")))
    members[1] = replace(members[1], system=replace(members[1].system, stops=((-0.2, 0.3),)))
    return members, "dt, ", 0.1 * np.array([1, 1, 3, 0.6] * 10).cumsum()


def narx():
    maps = [AffineNetwork(np.array([[a, 0.5, 0.1]]), np.ones(1)) for a in (0.8, 0.5)]
    return [LaggedModel((each,), 1, 1) for each in maps], "", 0.1 * np.arange(40)


@pytest.mark.parametrize("kind", [recursive, narx])
def test_the_c_gives_what_predict_gives(tmp_path, kind):
    members, dt, time = kind()
    model = systems.learned(*members, outputs=systems.channels("y", 5.0, 2.0, high=6.0))
    u, y = systems.excitation(40)[:, None], 5 + np.sin(time)[:, None]
    y[7] = np.nan
    write_system_c(model, tmp_path)
    for call, one_step in (
        (f"step(&s, u, {dt}y, spread)", False),
        (f"observe(&s, u, {dt}m, y, spread)", True),
    ):
        expected = model.predict(time, u, y, one_step=one_step)
        found = run_c(tmp_path, call, time, u, y)
        np.testing.assert_allclose(found, np.hstack([expected.outputs, expected.spread]), atol=1e-9)
