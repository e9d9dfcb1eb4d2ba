"""Makes the small model files of models/, all from simulated data, with their predictions.

`python -m tests.compatibility.record` adds the cases that have no file yet. It never replaces one.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import torquefit
from tests import linkages, walkers
from tests.measured_poses import TrueRobot
from tests.robots import TWO_LINK
from tests.simulated import simulated_log, true_model
from tests.systems import duffing
from torquefit import parts
from torquefit.identify.families import FAMILIES, recipes
from torquefit.identify.legged.described import described_model
from torquefit.logs.base import read_base
from torquefit.logs.read import read_recording
from torquefit.mechanics.driven_links import DrivenLinks
from torquefit.models.calibrated import TERMS
from torquefit.models.legged import JointResidual
from torquefit.models.nominal import nominal_model
from torquefit.models.servo import KEYS, LearnedTorque, Servos
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import load_setup
from torquefit.servo.stated import stated_model
from torquefit.statespace.models.core import Overflow

FOLDER = Path(__file__).with_name("models")
SMALL = {
    "iterations": 100,
    "hidden": (4, 4),
    "shared_hidden": (4,),
    "ensemble": 2,
    "fallback": False,
    "points": 12,
    "inertia_points": 4,
    "fields": 3,
}
SETUP = {
    "payload": {"mass": 0.3, "centre": (0.1, 0, 0)},
    "joints": {
        "shoulder": {
            "gear": 50,
            "rotor_inertia": 2e-4,
            "elastic": {"stiffness": 2e4, "backlash": 1e-4},
            "counterbalance": {
                "anchor_distance": 0.3,
                "crank_radius": 0.05,
                "piston_area": 1e-4,
                "pressure": 5e5,
                "gas_volume": 1e-4,
                "dead_centre": 0.1,
            },
        }
    },
}
COMPOSED = {
    "composed-corrected": {
        **dict.fromkeys(("inertia", "potential", "friction", "actuation"), "corrected"),
        "residual": "learned",
    },
    "composed-learned": {"friction": "learned", "actuation": "learned"},
    "composed-stribeck": {"friction": "stribeck"},
}
LEARNED = {
    "learn-state-space": {"hidden": (4,), "states": 2, "ensemble": 2},
    "learn-encoder": {"hidden": (4,), "states": 2, "ensemble": 1, "initial_state": "encoder"},
    "learn-stable": {"hidden": (4,), "states": 2, "ensemble": 1, "stability": "sector"},
    "learn-linear": {"model": "linear"},
    **{
        f"learn-{model}": {"model": model, "hidden": (4,), "ensemble": 1}
        for model in ("mlp", "narx", "multi-output", "multi-model")
    },
}

MJCF = """<mujoco><compiler angle="radian"/><worldbody><body name="upper" pos="0 0 1">
  <joint name="shoulder" axis="0 1 0" armature=".5"/><geom size=".05" pos=".25 0 0" mass="4"/>
  <body name="lower" pos=".5 0 0"><site name="tool" pos=".4 0 0"/>
    <joint name="elbow" axis="0 1 0" range="-2.5 2.5"/><geom size=".04" pos=".2 0 0" mass="2"/>
    <body name="flap"><joint name="hinge"/><geom size=".01"/></body></body></body></worldbody>
  <equality><joint joint1="hinge" joint2="elbow"/></equality>
  <actuator><position joint="elbow" kp="20" forcerange="-80 80"/></actuator>
</mujoco>
"""
"""With each class of a description's data: shapes, a mimic, drives and an actuator."""


def predictions(name):
    if name in WHOLE_ROBOTS:
        return torquefit.predict(FOLDER / f"{name}.tqf", FOLDER / f"{name}.log.csv")
    if name.startswith("learn-"):
        return torquefit.predict(FOLDER / f"{name}.tqf", FOLDER / "system.log.csv", warmup=20)
    return torquefit.predict(
        FOLDER / f"{name}.tqf", FOLDER / "robot.log.csv", details=name != "servo"
    )


@float64
def robot_log(seed, **size):
    """With a reference, and a cable's pull that leaves the learned parts something to learn."""
    log = simulated_log(true_model(SETUP), seed, rate=25, **size)
    for joint in ("shoulder", "elbow"):
        log[f"tau_{joint}"] += np.sin(3 * log["q_shoulder"] - log["q_elbow"])
        log[f"ref_{joint}"] = log[f"q_{joint}"] + 1e-4 * log[f"tau_{joint}"]
    return log


def takes(family, option):
    try:
        return bool(recipes([family], {option: SMALL[option]}))
    except torquefit.InputError:
        return False


@float64
def calibrated():
    """With every term of a calibration, whether these poses call for it or not."""
    poses = TrueRobot(TWO_LINK, "tool").measure(30)
    stored = torquefit.calibrate("arm.urdf", poses, frame="tool", validate=poses, setup=SETUP).model
    rng, widths = np.random.default_rng(0), {"harmonics": 4, "ripple": 4, "learned": 3}
    terms = {name: rng.uniform(1e-5, 1e-3, (2, widths.get(name, 1))) for name in TERMS}
    fields = {"orders": np.array([3.0, 4.0]), "centres": rng.normal(size=(3, 2)), "tool_mass": 0.2}
    kinematics = replace(stored.kinematics, terms=terms, bound=np.full(2, 5e-4), **fields)
    return replace(stored, kinematics=kinematics)


@float64
def servo_with_every_term():
    robot, setup = load_robot("arm.urdf", None)
    stated = stated_model(
        robot, setup, [read_recording("robot.log.csv", robot, setup, need=("ref",))]
    )
    large = {"kp": 900.0, "kd": 20.0, "target_speed": 2.0, "target_acceleration": 30.0}
    large |= {"stall_torque": 90.0, "torque_limit": 70.0, "stiction_speed": 0.1, "damping": 5.0}
    servos, rng = Servos.of(2, **dict.fromkeys(KEYS, 0.013) | large), np.random.default_rng(0)
    weights = rng.normal(size=(3, 5)), rng.normal(size=(3, 2))
    learned = LearnedTorque(np.zeros((4, 2)), np.ones((4, 2)), *weights, np.ones(2))
    reduced = dict.fromkeys(("mujoco", "isaac"), Servos.of(2, kp=900.0, damping=25.0))
    model = replace(stated, servos=servos, learned=learned, reduced=reduced)
    return torquefit.ModelFile(model, "servo", robot, setup)


def described(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "robot.xml").write_text(text)
        return load_robot(Path(folder, "robot.xml"))


def closed_chain():
    """With a loop, a cam that follows a drive, and an actuator that is left out."""
    cam = '<body name="cam"><joint name="cam"/><geom fromto="0 0 0 .1 0 0"/></body></worldbody>'
    tie = '<equality><joint joint1="cam" joint2="left" polycoef="0 0.5 0.3 0 0"/>'
    text = linkages.five_bar('damping="0.1"').replace("</worldbody>", cam)
    unmodelled = '<velocity joint="left"/></actuator>'
    robot, setup = described(text.replace("<equality>", tie).replace("</actuator>", unmodelled))
    time = np.arange(25) / 25
    log = {"time": time, "q_left": 0.3 * np.sin(4 * time), "q_right": 0.2 * np.cos(5 * time)}
    pl.DataFrame(log).write_csv("closed-chain.log.csv", float_precision=6)
    return torquefit.ModelFile(nominal_model(robot, setup), "physical", robot, setup)


def legged():
    """A biped on planted soles, with a learned part."""
    robot, _ = described(walkers.biped())
    log = walkers.only(walkers.walked(walkers.biped, 0, 0.8, False, every=20), "gyro", "accel")
    pl.DataFrame(log).write_csv("legged.log.csv", float_precision=4)
    setup, rng = load_setup({"base": {"feet": ["left", "right"]}}), np.random.default_rng(0)
    read = read_base(log, read_recording(log, robot, setup), robot, setup)
    weights = rng.normal(size=(12, 2, 3)), *0.1 * rng.normal(size=(2, 12, 2))
    learned = JointResidual(rng.integers(24, size=(12, 3)), *weights)
    model = replace(described_model(robot, setup, [read]), learned=learned)
    return torquefit.ModelFile(model, "hybrid", robot, setup)


WHOLE_ROBOTS = {"closed-chain": closed_chain, "legged": legged}


def fitted(name):
    if name in WHOLE_ROBOTS:
        return WHOLE_ROBOTS[name]()
    if name == "calibration":
        return calibrated()
    if name == "physical-mjcf":
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "arm.xml").write_text(MJCF)
            train, other = (robot_log(seed, seconds=20) for seed in range(2))
            return torquefit.fit(Path(folder, "arm.xml"), train, validate=other).model
    if name == "servo":
        return servo_with_every_term()
    if name == "geared":
        stored = torquefit.load("physical.tqf")
        links = [getattr(stored.model, key) for key in ("tree", "inertia", "gravity", "coupling")]
        gears = DrivenLinks(*links, stored.model.rotor, np.full(2, 2e4), np.full(2, 5.0))
        return replace(stored, conditioning=replace(stored.conditioning, gears=gears), about={})
    if name == "learn-spill":
        stored = torquefit.load("learn-state-space.tqf")
        overflow = Overflow(np.array([-0.3]), np.array([0.2]), np.array([[0.5]]))
        members = [
            replace(m, system=replace(m.system, overflow=overflow)) for m in stored.model.members
        ]
        return replace(stored, model=replace(stored.model, members=tuple(members)), about={})
    if name in LEARNED:
        options = {"effort": 0.05, **LEARNED[name]}
        return torquefit.learn(duffing(), inputs="u", outputs="y", **options).model
    if name in COMPOSED:
        model, options = parts.compose(hidden=(4,), iterations=100, **COMPOSED[name]), {}
    else:
        model, options = name, {key: value for key, value in SMALL.items() if takes(name, key)}
    *logs, other = (robot_log(seed, seconds=20) for seed in range(4))
    return torquefit.fit(
        "arm.urdf", logs, validate=other, setup=SETUP, model=model, options=options
    ).model


def main():
    FOLDER.mkdir(exist_ok=True)
    os.chdir(FOLDER)
    for name, log in (("robot", robot_log(9, seconds=1)), ("system", duffing(40, seed=9))):
        if not Path(f"{name}.log.csv").exists():
            pl.DataFrame(log).write_csv(f"{name}.log.csv")
    Path("arm.urdf").write_text(TWO_LINK)
    try:
        others = ("physical-mjcf", "calibration", "servo", *COMPOSED, *LEARNED, "learn-spill")
        for name in (*FAMILIES, *others, "geared", *WHOLE_ROBOTS):
            if not Path(f"{name}.csv").exists():
                print(name, flush=True)
                torquefit.save(fitted(name), f"{name}.tqf")
                predictions(name).write_csv(f"{name}.csv", float_precision=9, float_scientific=True)
    finally:
        Path("arm.urdf").unlink()


if __name__ == "__main__":
    main()
