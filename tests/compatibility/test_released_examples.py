"""What a released manual showed still works. The examples are in released_examples.md."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import torquefit
from tests.compatibility.record import FOLDER
from tests.measured_poses import TrueRobot
from tests.robots import TWO_LINK
from tests.simulated import simulated_log, true_model, waves
from tests.test_manual import ROOT, SERVO, SIMULATED, check_arguments, follow, read_file
from torquefit import parts
from torquefit.cli.app import app

_, *_PARTS = re.split(r"(?m)^## (.*)", Path(__file__).with_name("released_examples.md").read_text())
SECTIONS = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
LOGS = ("log", "run", "run1", "run2", "other", "warm", "today", "train", "test", "pushed")
MODELS = {
    **{f"{name}/model.tqf": "physical" for name in ("fit", "fitted", "monday", "friday", "out")},
    "model.tqf": "physical",
    "truth.tqf": "physical",
    "tanks/model.tqf": "learn-stable",
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """The files that the examples name, for a small arm."""
    folder = tmp_path_factory.mktemp("stand_ins")
    shutil.copytree(ROOT / "examples", folder / "examples")
    arm = TWO_LINK.replace('"tool"', '"tool0"')
    for name in ("arm", "robot", "cad"):
        (folder / f"{name}.urdf").write_text(arm)
    for seed, name in enumerate(LOGS):
        log = simulated_log(true_model(), seed, seconds=15, rate=50)
        pl.DataFrame(log).write_csv(folder / f"{name}.csv")
    time = np.arange(200) / 100
    q = 0.1 * np.sin(np.pi * time / 2) ** 6
    pl.DataFrame({"time": time, "q_shoulder": q, "q_elbow": q}).write_csv(folder / "motion.csv")
    measured = TrueRobot(arm, "tool0")
    for name in ("poses", "more"):
        pl.DataFrame(measured.measure(30)).write_csv(folder / f"{name}.csv")
    (folder / "targets.csv").write_text("x,y,z\n0.6,0,1.2\n")
    for path, name in MODELS.items():
        (folder / path).parent.mkdir(exist_ok=True)
        shutil.copy(FOLDER / f"{name}.tqf", folder / path)
    for name in ("metrics.json", "report.html"):  # A released `fit` wrote no manifest.
        (folder / "fitted" / name).write_text("{}")
    return folder


def variables(section):
    """What the Python examples take as given."""
    time = np.arange(750) / 50
    q, qd, qdd = waves(time, 0)[:3]
    tau = pl.read_csv("log.csv").select("tau_shoulder", "tau_elbow").to_numpy()
    given = {"t": time, "q": q, "qd": qd, "qdd": qdd, "tau": tau}
    if section == "online learning":
        Path("results").mkdir()
        shutil.copy(FOLDER / "lwpr.tqf", "results/model.tqf")
        given = {"samples": zip(q[:5], qd[:5], qdd[:5], tau[:5], strict=True)}
    if section == "constraints":
        given = {name: values[::25] for name, values in given.items()}
    return given | {"torquefit": torquefit, "parts": parts, "np": np, "jnp": jnp}


def run_commands(block):
    for line in block.splitlines():
        done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert done.exit_code == 0, f"{line}\n{done.output}"


@pytest.mark.parametrize("section", SECTIONS)
def test_the_examples_of_a_released_manual_run(section, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.setattr(parts, "compose", partial(parts.compose, hidden=(4,), iterations=20))
    names = variables(section)
    for kind, block in re.findall(r"```(.*?)\n(.*?)```", SECTIONS[section], re.DOTALL):
        if kind == "python":
            exec(block, names)
        elif kind == "sh":
            run_commands(block)
        elif kind == "slow":
            check_arguments(block)
        elif kind == "tutorial":
            today = (SIMULATED + SERVO).splitlines()
            if not set(block.splitlines()) <= set(today):  # Else tests/test_manual.py runs it.
                follow(f"```sh\n{block}```", tmp_path / "tutorial", section)
        else:
            read_file(kind.removeprefix("toml "), block)
