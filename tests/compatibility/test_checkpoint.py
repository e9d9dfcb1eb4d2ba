"""checkpoint/ holds a simulated log, and what format version 1 left of a run on it at Ctrl-C."""

import shutil
from pathlib import Path

from torquefit import learn

FOLDER = Path(__file__).with_name("checkpoint")
OPTIONS = {"inputs": "u", "outputs": "y", "structure": "outputs", "states": 2, "hidden": 4}
OPTIONS |= {"activation": "tanh", "effort": 0.01, "ensemble": 1, "iterations": 30}
OPTIONS |= {"integrator": "rk4", "hold": "constant"}


def test_a_released_checkpoint_is_resumed_where_it_stopped(tmp_path):
    shutil.copy(FOLDER / "checkpoint.npz", tmp_path)
    stages = []
    result = learn(
        FOLDER / "log.csv",
        **OPTIONS,
        out=tmp_path,
        resume=True,
        progress=lambda stage, _: stages.append(stage),
    )
    assert "Linear models" not in stages
    assert result.metrics["training"]["nrmse"] < 0.5 * result.metrics["training"]["linear_nrmse"]
