"""Robots on their feet and closed chains: real and simulated accuracy, and speed.

python -m benchmarks.mechanisms [real] [legs] [loops] [speed]
"""

import re
import resource
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
import polars as pl

import torquefit
from benchmarks.common import DATA, best_seconds, print_table
from tests import linkages, walkers

TRUE = {".coulomb": walkers.FRICTION, ".viscous": walkers.DAMPING, ".rotor": walkers.ARMATURE}


def real(_):
    cheetah, go2 = DATA / "cheetah", DATA / "go2_standing"
    train, test = (sorted((cheetah / part).iterdir()) for part in ("train", "test"))
    posing = pl.read_parquet(go2 / "posing.parquet")
    early = pl.col("time") - pl.col("time").first() < 25
    rows = []
    for name, robot, logs, unseen in (
        ("Mini Cheetah", cheetah / "cheetah.urdf", train, test),
        ("Go2", go2 / "go2.urdf", posing.filter(early), posing.filter(~early)),
    ):
        options = {"validate": unseen, "setup": {"base": {}}, "model": ["physical", "hybrid"]}
        found = torquefit.fit(robot, logs, **options).metrics
        for model, score in (found["baselines"] | found["models"] | found["exports"]).items():
            rows.append([name, model, 100 * score["mean_nrmse"], score["force_balance"]])
    print_table(["Robot", "Model", "Contact-projected error %", "Force balance [N]"], rows)


def legs(folder):
    rows = []
    for robot in (walkers.quadruped, walkers.biped):
        (folder / "robot.xml").write_text(robot())
        mass, centre = walkers.whole_body(robot(true=True))
        for seed, flags in enumerate(((), ("contact",))):
            log = walkers.only(walkers.walked(robot, seed, 20), "gyro", "accel", *flags)
            values = torquefit.fit(folder / "robot.xml", log, out=folder / "out").metrics
            found = walkers.whole_body((folder / "out" / "robot.xml").read_text())
            errors = {
                end: np.array(
                    [
                        (each["value"] / truth - 1, (each["standard_error"] or np.inf) / truth)
                        for name, each in values["parameters"].items()
                        if name.endswith(end)
                    ]
                )
                for end, truth in TRUE.items()
            }
            off, error = np.vstack(list(errors.values())).T
            friction = 100 * np.abs(errors[".coulomb"][:, 0])
            whole = 100 * (found[0] / mass - 1), 1e3 * np.linalg.norm((found[1] - centre)[:2])
            covered = 100 * np.mean(np.abs(off) < 2 * error)
            rows.append(
                [robot.__name__, bool(flags), *whole, friction.mean(), friction.max(), covered]
            )
    header = ["Mass %", "Centre [mm]", "Dry friction %, mean", "worst", "Within two errors %"]
    print_table(["Simulated", "Flags", *header], rows)


def driven_bodies(text):
    """The same machine as a tree: without its loops, and the bodies on passive joints."""
    root = ElementTree.fromstring(text)
    root.remove(root.find("equality"))
    for parent in list(root.iter()):
        for body in parent.findall("body"):
            if body.find("joint[@class='drive']") is None:
                parent.remove(body)
    return ElementTree.tostring(root, encoding="unicode")


def loops(folder):
    rows = []
    for make, beyond in (
        (linkages.five_bar, [0.48, -0.45]),
        (linkages.palletiser, [0, 0.8, -0.4]),
        (linkages.delta, [0.8, -0.4, 0.5]),
    ):
        plant = make()
        scores = []
        for text in (driven_bodies(plant), plant):
            rough = re.sub(r'mass="([\d.]+)"', lambda m: f'mass="{0.8 * float(m[1])}"', text)
            (folder / "robot.xml").write_text(rough)
            train, unseen = (linkages.recorded(text, seed) for seed in (0, 1))
            result = torquefit.fit(folder / "robot.xml", train, validate=unseen)
            scores.append(result.metrics["mean_nrmse"])
        holding = linkages.Reference(plant).torque(np.array(beyond, float))
        off = np.abs(torquefit.dynamics(result.model).gravity(np.array(beyond, float)) - holding)
        rows.append([make.__name__, *scores[::-1], 100 * off.max() / np.abs(holding).max()])
    print_table(["Simulated", "NRMSE", "NRMSE of a tree", "Holding torque beyond the logs %"], rows)


def speed(folder):
    urdf, count = DATA / "cheetah" / "cheetah.urdf", 20_000
    peer = pin.buildModelFromUrdf(str(urdf), pin.JointModelFreeFlyer())
    ours = torquefit.dynamics(urdf, list(peer.names)[2:], threads=1, setup={"base": {}})
    turned, qd, qdd = np.random.default_rng(0).normal(size=(3, count, peer.nv))
    theirs = np.array([pin.integrate(peer, pin.neutral(peer), row) for row in turned])
    q, pool = np.hstack([theirs[:, :7], turned[:, 6:]]), pin.ModelPool(peer, 1)
    own, other = (
        1e9 * best_seconds(work, clock=time.process_time) / count
        for work in (
            lambda: ours.inverse_dynamics(q, qd, qdd),
            lambda: pin.rneaInParallel(1, pool, theirs.T, qd.T, qdd.T),
        )
    )
    print_table(
        ["Floating inverse dynamics [ns]", "Pinocchio", "Ratio"], [[own, other, other / own]]
    )
    (folder / "robot.xml").write_text(walkers.quadruped())
    log = walkers.only(walkers.walked(walkers.quadruped, 0, 60, every=1), "gyro", "accel")
    wall, busy = time.perf_counter(), time.process_time()
    torquefit.fit(folder / "robot.xml", log, out=folder / "minute")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    row = [time.perf_counter() - wall, time.process_time() - busy, peak]
    print_table(["A minute of walking at 1 kHz: wait [s]", "processor [s]", "peak [GB]"], [row])


if __name__ == "__main__":
    for part in (speed, real, legs, loops):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
