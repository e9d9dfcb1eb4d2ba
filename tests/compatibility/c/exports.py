"""The C packages that program.c is written against."""

from pathlib import Path

import torquefit

MODELS = Path(__file__).parents[1] / "models"
CONTROL = {"position_cycle": 0.002, "position_gain": 20, "velocity_gain": 50, "integral_time": 0.1}


def write_packages(folder):
    arm, system = MODELS / "physical.tqf", MODELS / "learn-state-space.tqf"
    torquefit.export(arm, to="c", out=folder / "arm")
    torquefit.export(system, to="c", out=folder / "plant", prefix="plant", real="float")
    torquefit.export(MODELS / "learn-narx.tqf", to="c", out=folder / "lagged", prefix="lagged")
    torquefit.export(
        arm, to="controller", out=folder / "drive", prefix="drive", setup={"control": CONTROL}
    )
