"""From a sweep to quiet moves and hand guiding, on a simulated arm that differs from its URDF.

    python -m benchmarks.cobot

The plant is `tools/cobot_plant.py` beside the recordings. It carries its 4.2 kg tool, and only its
motor encoders and torques are logged.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

import torquefit
from benchmarks.common import DATA, print_table

sys.path.append(str(DATA.parent / "tools"))
import cobot_plant as plant

JOINTS, TOOL = plant.JOINTS, plant.TOOL
SETUP = {"payload": {"link": "tool0", "mass": 4.0}}
BRISK = {"joints": {name: {"acceleration": 15} for name in JOINTS}}
GAINS = {
    "position_gain": plant.KP,
    "velocity_gain": dict(zip(JOINTS, plant.KV.tolist(), strict=True)),
    "integral_time": plant.TI,
}
MOVES = {
    "a turn of the base": ([0, 1.0, 0.6, 0, 0.5, 0], [0.4, 1.0, 0.6, 0, 0.5, 0]),
    "a lift": ([0, 1.2, 0.5, 0, 0.5, 0], [0, 0.8, 0.4, 0, 0.5, 0]),
    "a reach": ([-0.5, 0.2, 1.6, -0.5, 0.5, 0], [0.3, 0.9, 0.7, 0.3, 1.0, 0.5]),
    "a short step": ([0, 0.6, 1.2, 0, 0.5, 0], [0.05, 0.65, 1.15, 0, 0.5, 0]),
}
PULLS = {"sideways": [0, 1, 0], "inwards": [-1, 0, 0], "up": [0, 0, 1], "down": [0, 0, -1]}
POSTURE, HAND_SPEED, HAND = [0, 0.6, 1.2, 0, 0.5, 0], 0.1, (1000.0, 60.0)
"""The hand moves at so many m/s, and holds the tool by a spring and a damper."""


def fitted(folder):
    (robot := folder / "arm.urdf").write_text(plant.urdf())
    logs = []
    for seed, criterion in enumerate([{"criterion": "sweep"}, {}, {}]):
        motion = folder / f"motion{seed}.csv"
        torquefit.excite(robot, setup=SETUP, seed=seed, out=motion, **criterion)
        log = plant.follow(plant.read_motion(motion), tool=TOOL, seed=seed)
        logs.append(folder / f"log{seed}.csv")
        plant.write_log(logs[-1], log, q="motor", tau="torque")
    return torquefit.fit(robot, logs[:2], validate=logs[2], setup=SETUP, out=folder / "fit")


def gears(result):
    for i, name in enumerate(JOINTS):
        found = result.metrics["elasticity"][name]
        truths = {"stiffness": plant.STIFFNESS[i], "damping": plant.DAMPING[i]}
        yield [name, *(found[key] and f"{found[key] / x - 1:+.0%}" for key, x in truths.items())]


def ringing(folder, start, goal, shape, control):
    """The move's time, and the tool's largest distance in mm from where it then comes to rest."""
    model, out = folder / "fit" / "model.tqf", folder / "move.csv"
    moves = {"start": start, "shape": shape, "move": [{"kind": "joint", "joints": goal}]}
    setup = BRISK | {"control": control}
    torquefit.path(folder / "arm.urdf", moves, model=model, setup=setup, out=out)
    rows, ref = plant.read_motion(out).shape[1], plant.read_motion(out, hold=1.0)
    torque = torquefit.dynamics(model).torque(*ref[:3])
    tool = plant.tool_positions(plant.follow(ref, torque.__getitem__, TOOL)["true"][rows:])
    return rows * plant.CYCLE, 1e3 * np.linalg.norm(tool - tool[-200:].mean(0), axis=1).max()


def shaping(folder):
    for name, move in MOVES.items():
        seconds, plain = ringing(folder, *move, False, {})
        row = [name, seconds, plain]
        for control in ({}, GAINS):
            longer, left = ringing(folder, *move, True, control)
            row += [longer - seconds, f"{left / plain:.0%}"]
        yield row


def guided(torque, direction):
    """The hand's mean force in N while it moves steadily, and the tool's travel in mm after."""
    arm, forces = plant.Plant(POSTURE, TOOL), []
    last = start = arm.data.site_xpos[0].copy()
    for time in np.arange(0, 2, plant.CYCLE):
        tool, speed = arm.data.site_xpos[0].copy(), HAND_SPEED * np.array(direction)
        lag, slip = start + speed * time - tool, speed - (tool - last) / plant.CYCLE
        forces.append(HAND[0] * lag + HAND[1] * slip)
        arm.step(torque(arm.motor, arm.speed), forces[-1])
        last = tool
    for _ in range(2000):
        arm.step(torque(arm.motor, arm.speed), np.zeros(3))
    travel = np.linalg.norm(arm.data.site_xpos[0] - last)
    return np.linalg.norm(forces[1000:], axis=1).mean(), 1e3 * travel


def guiding(folder):
    arm = torquefit.dynamics(folder / "fit" / "model.tqf")
    for name, direction in PULLS.items():
        yield [name, *guided(lambda q, _: arm.gravity(q), direction), *guided(arm.guide, direction)]


def main(folder):
    print_table(("Joint", "Stiffness is off by", "Damping"), [*gears(fitted(folder))])
    shaped = ("Shaping adds, s", "Left", "With the gains stated, s", "Left")
    print_table(("Move", "s", "Rings by, mm", *shaped), [*shaping(folder)])
    header = ("Pulled", "Gravity alone, N", "Travel, mm", "guide, N", "Travel, mm")
    print_table(header, [*guiding(folder)])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
