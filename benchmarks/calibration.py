"""`calibrate` on the real poses beside the textbook, its speed, error bars and proposed poses.

Name some of accuracy, speed, error_bars and proposals to run only those.
"""

import logging
import runpy
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import torquefit
from benchmarks.common import DATA, TEXTBOOK, best_seconds, print_table
from tests.measured_poses import KR300, TrueRobot, pinocchio_error, positions, started
from torquefit.calibration.fit import calibrate_poses, fit_geometry
from torquefit.calibration.priors import geometric_unknowns
from torquefit.calibration.registration import register
from torquefit.mechanics.geometry import GEOMETRY
from torquefit.numerics.precision import float64
from torquefit.robot.urdf import parse_urdf

TRACKER, FRAME = DATA / "ur10_tracker", "wrist_3_link"
UR10 = TRACKER / "ur10.urdf"


def textbook(poses):
    """The baseline's function from joint angles to the measured point."""
    sys.path.append(str(TEXTBOOK.parent))
    solve = runpy.run_path(str(TEXTBOOK.with_name("calibration_baseline.py")))["calibrate"]
    angles = poses.select("^q_.*$")
    joints = [name[2:] for name in angles.columns]
    return partial(solve, UR10, FRAME, joints, angles.to_numpy(), positions(poses))


def accuracy():
    train, test, far = (pl.read_csv(TRACKER / f"{name}.csv") for name in ("train", "test", "far"))
    rows, files = [], [TRACKER / "test.csv", TRACKER / "far.csv"]
    cases = {
        "all": train,
        "100": train[:100],
        "40": train[:40],
        "100, positions": train[:100].drop("qx", "qy", "qz", "qw"),
    }
    for name, poses in cases.items():
        peer = textbook(poses)()
        with tempfile.TemporaryDirectory() as out:
            metrics = torquefit.calibrate(UR10, poses, frame=FRAME, validate=files, out=out).metrics
            for file, unseen in zip(files, (test, far), strict=True):
                found = metrics["validation"][file.name]
                plain = np.linalg.norm(
                    peer(unseen.select("^q_.*$").to_numpy()) - positions(unseen), axis=1
                )
                urdf = pinocchio_error(Path(out, "robot.urdf"), metrics["description"], unseen)
                rungs = [
                    found["rungs"][key]["mean_distance"] for key in ("base and markers", "geometry")
                ]
                figures = (rungs[0], plain.mean(), rungs[1], urdf, found["mean_distance"])
                rows.append([f"UR10 {file.stem}, from {name}", *1e3 * np.array(figures)])
    print_table(
        ["Mean distance, mm", "Before", "Textbook", "URDF", "In Pinocchio", "calibrate"], rows
    )

    rows = []
    for robot in ("panda", "iiwa"):
        urdf, train, test = (
            DATA / f"sockets/{robot}{end}" for end in (".urdf", "_train.csv", "_test.csv")
        )
        metrics = torquefit.calibrate(urdf, train, frame="ball_link", validate=test).metrics
        points = {label: np.array(place) for label, place in metrics["points"].items()}
        gaps = [np.linalg.norm(points[x] - points[x[:-1] + "1"]) for x in points if x.endswith("0")]
        before = metrics["rungs"]["base and markers"]["mean_distance"]
        figures = (before, metrics["description"]["mean_distance"], metrics["mean_distance"])
        rows.append([robot, *1e3 * np.array([*figures, np.abs(np.array(gaps) - 0.05).max()])])
    print_table(["Sockets, mm", "Before", "URDF", "calibrate", "Worst error of 50 mm"], rows)


@float64
def speed():
    poses, seconds = (
        pl.read_csv(TRACKER / "train.csv"),
        partial(best_seconds, clock=time.process_time),
    )
    peer, rows = seconds(textbook(poses), 2), []
    for name, columns in (("positions", poses.drop("qx", "qy", "qz", "qw")), ("full poses", poses)):
        own = seconds(partial(fit_geometry, *started(UR10.read_text(), FRAME, columns)))
        rows.append([name, peer, own, peer / own])
    print_table(["UR10's geometry, CPU s", "Textbook", "calibrate", "Ratio"], rows)

    truth, rows = TrueRobot(KR300, "flange", sag=1e-3), []
    model, poses = started(KR300, "flange", truth.measure(100_000))
    for count in (1000, 10_000, 100_000):
        some = poses.rows(slice(count))
        rows.append(
            [count, *(seconds(partial(f, model, some), 1) for f in (fit_geometry, calibrate_poses))]
        )
    print_table(["Simulated poses", "Geometry, CPU s", "With effects"], rows)


def error_bars(robots=25):
    """The robot differs only in the fitted parameters, so that each has one true value."""
    description, rows = parse_urdf(KR300, "kr300"), []
    run = partial(torquefit.calibrate, description, frame="flange")
    plain = TrueRobot(KR300, "flange").measure(40)
    fitted = list(run(plain, validate=plain).metrics["parameters"])

    def pull(q):
        return 2e-4 * np.sin(np.roll(q, 1, axis=-1) + 1)

    # The mean of an error over the workspace is a change of the joint's zero.
    mean = pull(TrueRobot(KR300, "flange").random(100_000)).mean(axis=0)
    extras = {
        "noise and sag": None,
        "and a slight gear error": lambda q, *_: 2e-5 * np.sin(q + 1),
        "and joints that pull on each other": lambda q, *_: pull(q) - mean,
    }
    for name, extra in extras.items():
        scores, doubted = [], 0
        for seed in range(robots):
            truth = TrueRobot(KR300, "flange", seed, sag=1e-3, extra=extra)
            names = np.array([[f"{joint}.{key}" for key in GEOMETRY] for joint in truth.joints])
            truth.place(truth.changes * np.isin(names, fitted))
            result = run(truth.measure(40), validate=truth.measure(20))
            found = result.metrics["parameters"]
            doubted += not result.verdict.startswith("Good")
            for key, value in zip(names.ravel(), truth.changes.ravel(), strict=True):
                if key in found:
                    scores.append(abs(found[key]["value"] - value) / found[key]["standard_error"])
        within = (100 * np.mean(np.array(scores) < width) for width in (1, 2, 3))
        rows.append([name, *within, max(scores), doubted])
    header = ["Simulated, 40 poses: % within", "1 standard error", "2", "3", "Worst", "Not good"]
    print_table(header, rows)


@float64
def best_possible(urdf, frame, count=30):
    """How many random poses no design of `count` can outdo, in the mean variance of a position.

    For any weights on the poses, with φ = tr(M⁻¹ A) and d = tr(J M⁻¹ A M⁻¹ Jᵀ), no design has a
    smaller φ than φ² / max d (the equivalence theorem). A multiplicative search tightens that.
    """
    truth = TrueRobot(urdf, frame)
    model, poses = started(urdf, frame, truth.measure(20_000))
    residual, space, _ = geometric_unknowns(register(model, poses)[0], poses)
    jacobian = residual.jacobian(residual.start, poses, space.free)[:, :3]
    flat, weights = jacobian.reshape(-1, jacobian.shape[2]), np.full(len(poses), 1 / len(poses))
    mean = flat.T @ flat / len(poses)
    for _ in range(200):
        inverse = np.linalg.inv(flat.T @ (flat * weights.repeat(3)[:, None]))
        gains = (flat @ (inverse @ mean @ inverse) * flat).reshape(len(poses), -1).sum(axis=1)
        weights *= gains / (weights @ gains)
    least = np.sum(inverse * mean) ** 2 / gains.max() / count

    def random(size):
        sets = (
            flat.reshape(jacobian.shape)[truth.rng.integers(len(poses), size=size)]
            for _ in range(200)
        )
        return np.mean(
            [np.sum(np.linalg.inv(np.tensordot(x, x, ((0, 1), (0, 1)))) * mean) for x in sets]
        )

    return next(size for size in range(count, 10 * count) if random(size) <= least)


def proposals(robots=30):
    rows, settings = [], {"collision": {"floor": False}, "poses": {"terms": []}}
    for name, urdf, frame in (("KR300", KR300, "flange"), ("UR10", UR10.read_text(), FRAME)):
        description = parse_urdf(urdf, name)
        proposed = torquefit.excite(description, poses=30, frame=frame, setup=settings)
        errors = []
        for seed in range(robots):
            truth = TrueRobot(urdf, frame, seed)
            run = partial(torquefit.calibrate, description, frame=frame, setup=settings)
            unseen = truth.measure(300, 0.0)
            errors.append(
                [
                    run(truth.measure(q, 1e-4), validate=unseen).metrics["mean_distance"]
                    for q in (proposed.q, 30, 60)
                ]
            )
        rows.append([name, *1e3 * np.mean(errors, axis=0), best_possible(urdf, frame)])
        print(proposed.summary)
    print_table(
        ["Simulated, mm", "30 proposed", "30 random", "60 random", "No 30 outdo so many"], rows
    )


if __name__ == "__main__":
    logging.getLogger("torquefit").setLevel(logging.ERROR)
    for part in (accuracy, speed, error_bars, proposals):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
