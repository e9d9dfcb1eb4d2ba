"""Inverse kinematics: success and speed beside roboticstoolbox-python, and the recurrent network.

    python -m benchmarks.ik [solver] [loop] [network] [modes] [sweep]

Targets are made, and answers are judged, by Pinocchio.
"""

import logging
import sys
import time
from pathlib import Path

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

from benchmarks.common import DATA, best_seconds, print_table
from torquefit.motion.chain import Target, build_chain
from torquefit.motion.solver import Solver
from torquefit.robot.load import load_robot
from torquefit.workflows.dynamics import dynamics
from torquefit.workflows.ik import ik

ARM = Path(__file__).parents[1] / "examples" / "three_joint_arm.urdf"
ROBOTS = {
    "UR10e": (DATA / "ur10e" / "ur10e.urdf", "ee_link"),
    "KR300": ("kr300", "flange"),
    "LWR 4+": (DATA / "lwr4" / "kuka_lwr4.urdf", "lwr_7_link"),
}
TOLERANCE, POSES, SEED = 1e-5, 10_000, 2024
SINGLE_CALLS = 300


class Judge:
    """Random reachable poses, and the errors of answers."""

    def __init__(self, source, frame, count):
        self.robot, self.setup = load_robot(source)
        # Pinocchio would give a continuous joint two coordinates.
        limit = f'"revolute"><limit lower="{-np.pi}" upper="{np.pi}" effort="1" velocity="1"/>'
        self.model = pin.buildModelFromXML(self.robot.urdf.replace('"continuous">', limit))
        self.data, self.frame = self.model.createData(), self.model.getFrameId(frame)
        self.lower, self.upper = self.model.lowerPositionLimit, self.model.upperPositionLimit
        rng = np.random.default_rng(SEED)
        self.poses = self.forward(rng.uniform(self.lower, self.upper, (count, self.model.nq)))
        quaternions = Rotation.from_matrix(self.poses[:, :3, :3]).as_quat()
        self.table = np.hstack([self.poses[:, :3, 3], quaternions])

    def forward(self, postures):
        poses = []
        for q in postures:
            pin.framesForwardKinematics(self.model, self.data, q)
            poses.append(self.data.oMf[self.frame].homogeneous)
        return np.array(poses)

    def errors(self, postures):
        """The distances and the angles."""
        reached, wanted = self.forward(postures), self.poses[: len(postures)]
        turn = Rotation.from_matrix(reached[:, :3, :3] @ wanted[:, :3, :3].transpose(0, 2, 1))
        return np.linalg.norm(reached[:, :3, 3] - wanted[:, :3, 3], axis=1), turn.magnitude()

    def solved(self, postures):
        inside = ((postures >= self.lower) & (postures <= self.upper)).all(axis=1)
        return inside & (np.maximum(*self.errors(postures)) <= TOLERANCE)


def toolbox_chain(robot, frame):
    """The same chain as roboticstoolbox's sequence of elementary transforms."""
    import roboticstoolbox as rtb

    elements, fixed = [], np.eye(4)
    for joint in robot.chain(frame):
        fixed = fixed @ joint.origin
        if joint.kind == "fixed":
            continue
        axis = int(np.argmax(np.abs(joint.axis)))
        turn = (rtb.ET.Rx, rtb.ET.Ry, rtb.ET.Rz)[axis]
        flip, limits = bool(joint.axis[axis] < 0), [joint.lower, joint.upper]
        elements += [rtb.ET.SE3(fixed), turn(flip=flip, qlim=limits)]
        fixed = np.eye(4)
    return rtb.ETS([*elements, rtb.ET.SE3(fixed)])


def toolbox_rows(name, judge, frame):
    """`ik_LM` at its default damping, and at the fastest of a few others."""
    chain, middle = toolbox_chain(judge.robot, frame), (judge.lower + judge.upper) / 2
    assert np.allclose(chain.eval(middle), judge.forward([middle])[0])

    def run(count, method, k):
        # Its tolerance is on half the squared error.
        options = {"q0": middle, "tol": TOLERANCE**2 / 2, "method": method, "k": k}
        start = time.process_time()
        answers = [chain.ik_LM(pose, **options) for pose in judge.poses[:count]]
        return time.process_time() - start, answers

    others = [("chan", k) for k in (0.3, 0.1, 0.03, 0.01)]
    others += [(method, k) for method in ("sugihara", "wampler") for k in (1e-2, 1e-4, 1e-6)]
    for method, k in (("chan", 1.0), min(others, key=lambda setting: run(500, *setting)[0])):
        seconds, answers = min((run(POSES, method, k) for _ in range(2)), key=lambda r: r[0])
        claimed = np.array([answer.success for answer in answers])
        solved = judge.solved(np.array([answer.q for answer in answers]))
        yield score(name, f"roboticstoolbox ik_LM, {method}, k = {k:g}", claimed, solved, seconds)


def score(name, solver, claimed, solved, seconds):
    false = int((claimed & ~solved).sum())
    each = seconds / len(solved)
    return [name, solver, f"{solved.mean():.2%}", false, 1e6 * each, 1 / each]


def solver_rows(name, source, frame):
    judge = Judge(source, frame, POSES)
    chain = build_chain(judge.robot, judge.setup, frame)
    solver, starts = Solver(chain), np.tile(chain.middle, (POSES, 1))
    targets = Target(judge.poses[:, :3, 3], judge.poses[:, :3, :3])

    def batch():
        return solver.solve(targets, starts)

    def at_once():
        return [ik(source, judge.table, frame=frame)]

    def singly():
        return [ik(source, pose, frame=frame) for pose in judge.table[:SINGLE_CALLS]]

    seconds, answers = best_seconds(batch, 2, time.process_time), batch()
    claimed = answers.misses.max(axis=1) <= TOLERANCE
    yield score(name, "torquefit, the solver alone", claimed, judge.solved(answers.q), seconds)
    for label, work in (("all poses in one `ik()`", at_once), ("an `ik()` for each", singly)):
        seconds, results = best_seconds(work, 2, time.process_time), work()
        claimed = np.concatenate([each.solved for each in results])
        solved = judge.solved(np.vstack([each.q for each in results]))
        yield score(name, f"torquefit, {label}", claimed, solved, seconds)
    yield from toolbox_rows(name, judge, frame)


def loop_row(name, source, frame):
    """One pose at a time, each from a start 1 mrad away."""
    judge, arm = Judge(source, frame, 1), dynamics(source)
    peer = toolbox_chain(judge.robot, frame)
    starts = np.random.default_rng(SEED).uniform(
        0.9 * judge.lower, 0.9 * judge.upper, (2000, len(judge.lower))
    )
    pairs = list(zip(judge.forward(starts + 1e-3), starts, strict=True))
    calls = (
        lambda pose, q: arm.ik(pose, q, frame),
        lambda pose, q: pin.rnea(judge.model, judge.data, q, q, q),
        lambda pose, q: peer.ik_LM(pose, q0=q, tol=TOLERANCE**2 / 2, k=0.01),
    )
    solved = np.mean([calls[0](*pair)[1] for pair in pairs])
    seconds = [best_seconds(lambda f=f: [f(*x) for x in pairs], 5, time.thread_time) for f in calls]
    return [name, f"{solved:.2%}", *(1e6 * each / len(pairs) for each in seconds)]


def loop():
    header = ("Robot", "Solved", "`dynamics().ik`, µs", "Pinocchio's `rnea`", "roboticstoolbox")
    print_table(header, [loop_row(name, *robot) for name, robot in ROBOTS.items()])


def solver():
    rows = [row for name, robot in ROBOTS.items() for row in solver_rows(name, *robot)]
    print_table(("Robot", "Solver", "Solved", "False successes", "µs each", "Per second"), rows)


def network():
    methods = {
        "network, one start": {"method": "recurrent", "restarts": 0},
        "network": {"method": "recurrent"},
        "network, then finish": {"method": "recurrent", "finish": True},
        "numerical": {},
    }
    paper = [[-0.55, 0.45, 0.5], [0.55, -0.45, 0.5]]
    misses = {
        key: ik(ARM, paper, frame="tool", **how).position_error for key, how in methods.items()
    }
    rows = [["the paper", 54.2, 46.6], *([key, *1e3 * miss] for key, miss in misses.items())]
    print_table(("Method", "Target 1 [mm]", "Target 2 [mm]"), rows)
    print()
    rows = []
    for name, (source, frame) in {"The paper's arm": (ARM, "tool"), **ROBOTS}.items():
        judge = Judge(source, frame, 1000)
        table = judge.table[:, :3] if source == ARM else judge.table
        for label, how in methods.items():
            result = ik(source, table, frame=frame, **how)
            distance, angle = judge.errors(result.q)
            share = distance / np.linalg.norm(table[:, :3], axis=1)
            angle = np.zeros(1) if source == ARM else angle
            solved = np.maximum(distance, angle) <= TOLERANCE
            fractions = [f"{value:.1%}" for value in (np.mean(share <= 0.05), solved.mean())]
            worst = [1e3 * distance.max(), np.degrees(angle.max())]
            rows.append([name, label, *fractions, *worst, result.iterations.mean()])
    header = ("Robot", "Method", "Within 5%", "Solved", "Worst [mm]", "Worst [deg]", "Iterations")
    print_table(header, rows)


def modes():
    """The paper's equation as printed, with the Jacobian's transpose, and that without layers."""
    paper, rows = [[-0.55, 0.45, 0.5], [0.55, -0.45, 0.5]], []
    for name, (source, frame) in {
        "The paper's arm": (ARM, "tool"),
        "KR300": ROBOTS["KR300"],
    }.items():
        judge = Judge(source, frame, 200)
        table = judge.table[:, :3]
        for mode in ("literal", "jacobian", "no-layers"):
            how = {"frame": frame, "method": "recurrent", "restarts": 0, "network": {"mode": mode}}
            result = ik(source, table, **how)
            distance = judge.errors(result.q)[0]
            near = distance <= 0.05 * np.linalg.norm(table, axis=1)
            shares = [f"{np.mean(each):.1%}" for each in (distance <= TOLERANCE, near)]
            misses = 1e3 * ik(ARM, paper, **how).position_error if source == ARM else [None] * 2
            rows.append([name, mode, *shares, result.iterations.mean(), *misses])
    print_table(
        ("Robot", "Mode", "Solved", "Within 5%", "Iterations", "Target 1", "Target 2"), rows
    )


def sweep():
    """The default network with one setting changed at a time."""
    targets, rows = Judge(ARM, "tool", 100).table[:, :3], []
    values = {
        "neurons": [2, 8, 32],
        "teaching_gain": [0, 0.1, 0.3, 1, 27.1],
        "error_gain": [0.5, 2.5, 4],
        "delay": [2, 8],
    }
    for key, tried in values.items():
        table = ik(ARM, targets, frame="tool", method="recurrent", network={key: tried}).tables[1]
        column = table.header.index(key.replace("_", " "))
        ordered = sorted(table.rows, key=lambda row, column=column: row[column])
        rows += [[f"{key} = {row[column]:g}", *row[-4:]] for row in ordered]
    print_table(("Setting", *table.header[-4:]), rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in sys.argv[1:] or ("solver", "loop", "network", "modes", "sweep"):
        {"solver": solver, "loop": loop, "network": network, "modes": modes, "sweep": sweep}[part]()
        print()
