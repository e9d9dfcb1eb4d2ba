"""The flatness feed-forward against Pinocchio, and the simulator against MuJoCo, on the KR300."""

import logging
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pinocchio

from benchmarks.common import best_seconds, print_table
from benchmarks.control_accuracy import lemniscate
from benchmarks.plain_files import write_mjcf
from torquefit.codegen import native
from torquefit.control.design import Designer, flexible_joint_model, poses_along
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.exports.c_check import self_test
from torquefit.exports.controller import write_controller
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.motion.trajectory import Trajectory
from torquefit.numerics.precision import float64
from torquefit.robot.limits import joint_limits
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.plant import Inputs, Plant
from torquefit.simulation.simulator import Simulator
from torquefit.workflows.simulate import simulate
from torquefit.workflows.sources import load_source

STEP, STEPS = 2e-4, 10_000


def micros(work, count):
    return 1e6 * best_seconds(work, 9, time.process_time) / count


def feedforward(stored, design, reference, folder):
    pool = pinocchio.ModelPool(pinocchio.buildModelFromXML(stored.robot.urdf), 1)
    motion = reference.motion
    peer = micros(
        lambda: pinocchio.rneaInParallel(1, pool, *(x.T for x in motion[:3])), len(reference)
    )
    plan = native.scan_rows(lambda _, state, row: design.feedforward.step(state, row))
    own = micros(lambda: plan(None, design.feedforward.start(), motion), len(reference))
    write_controller(stored, folder)
    exported = 1e6 * min(self_test(folder)["feedforward"] for _ in range(3))
    return [
        ("Pinocchio, inverse dynamics", peer, "", ""),
        (
            "Flatness feed-forward, compiled for the simulator",
            own,
            f"{own / peer:.2f}× its cost",
            "≤ 2×",
        ),
        ("The same exported, `-O2`", exported, f"{exported / peer:.2f}× its cost", "≤ 2×"),
    ]


def rigid_plant(stored, folder):
    """A fall under gravity, with what both can hold: rotors and viscous friction."""
    friction = Friction.of(6, viscous=stored.model.friction.viscous)
    model = replace(stored.model, friction=friction, counterbalances=(), elasticity=None)
    write_mjcf(model, stored.robot, folder / "arm.xml")
    peer = mujoco.MjModel.from_xml_path(str(folder / "arm.xml"))
    peer.opt.timestep, peer.opt.integrator = STEP, mujoco.mjtIntegrator.mjINT_RK4
    peer.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data, q, qd = mujoco.MjData(peer), np.full(6, 0.3), np.full(6, 0.5)

    def theirs():
        data.qpos[:], data.qvel[:] = q, qd
        mujoco.mj_step(peer, data, STEPS)

    rows = [("MuJoCo, RK4 step without constraints", micros(theirs, STEPS), "", "")]
    for name in ("rk4", "implicit"):
        plant = Plant(FlexibleJointModel(model), name)
        run = native.scan_rows(
            lambda _, x, tau, plant=plant: (plant.step(x, Inputs(tau), STEP), None)
        )

        def ours(run=run, plant=plant):
            return run(None, plant.start(q, qd), np.zeros((STEPS, 6)))[0].q

        own, gap = micros(ours, STEPS), np.abs(ours() - data.qpos).max()
        result = f"{rows[0][1] / own:.1f}× as fast; {gap:.0e} rad apart after 2 s"
        rows.append((f"Rigid plant, {name} step", own, result, "≥ 3×"))
    return rows


def closed_loop(simulator, design, reference):
    own = micros(lambda: simulator.run(design), reference.duration / STEP)
    name = "Elastic closed loop at 0.2 ms, with feed-forward and monitor"
    return [(name, own, f"{1e6 * STEP / own:.0f}× real time", "40×")]


def reuse(model, reference):
    """Section 4.1.3: the most that holding M, C and g could save, and the error that it makes."""
    motion = reference.motion
    terms = native.map_rows(lambda _, x: (model.link_mass_matrix(x[0]), model.link_torque(*x)))
    cost, held, last = micros(lambda: terms(None, motion[:3]), len(reference)), [], 0
    for row in range(len(reference)):
        moved = max(np.abs(values[row] - values[last]).max() for values in motion[:2])
        held.append(last := row if moved > np.radians(2) else last)
    exact, stale = (terms(None, (motion.q[i], motion.qd[i], motion.qdd))[1] for i in (..., held))
    error = f"holding them over 2° and 2°/s errs by up to {np.abs(stale - exact).max():.0f} Nm"
    return [("M, C and g alone", cost, error, "")]


def long_runs(folder):
    rows = []
    for seconds in (60, 600):
        stamps = np.linspace(0, seconds, 5 * seconds + 1)
        waves = [0.3 * np.sin(stamps[:, None] + np.arange(6) + k * np.pi / 2) for k in range(5)]
        reference = Trajectory(stamps, tuple(f"a{i}" for i in range(1, 7)), Motion(*waves))
        start = time.process_time()
        simulate("kr300", reference, feedforward="flat", out=folder)
        spent = time.process_time() - start
        tracemalloc.start()
        simulate("kr300", reference, feedforward="flat", out=folder)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows.append((seconds, spent, peak, (folder / "log.csv").stat().st_size / 1e6))
    print_table(("Simulated s", "CPU s", "Peak of Python and NumPy, MB", "log.csv, MB"), rows)


@float64
def main():
    stored, reference = load_source("kr300", None), lemniscate()
    dynamics, limits = (
        flexible_joint_model(stored.model, stored.setup),
        joint_limits(stored.robot, stored.setup, reference.joints),
    )
    design = Designer(dynamics, dynamics, poses_along(reference), stored.setup, limits).design(
        "flat"
    )
    loop = ClosedLoop(Plant(dynamics), stored.setup, stored.model.tree, "flange")
    with tempfile.TemporaryDirectory() as folder:
        rows = feedforward(stored, design, reference, Path(folder))
        rows += rigid_plant(stored, Path(folder))
        rows += closed_loop(Simulator(loop, reference), design, reference)
        print_table(
            ("Work", "µs per call or step", "Result", "Target"),
            rows + reuse(stored.model, reference),
        )
        print()
        long_runs(Path(folder))


if __name__ == "__main__":
    logging.getLogger("torquefit").setLevel(logging.ERROR)
    main()
