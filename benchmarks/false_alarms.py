"""What the reader and the diagnosis say about simulated logs in which nothing is wrong.

Each log draws an arm, a rate from 10 Hz to 5 kHz, a kind of motion, a drive and its sensors. The
true masses differ from the description's, if it has any, and the payload is not stated.
Arguments: the number of logs, and the first seed.
"""

import logging
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.interpolate import PPoly
from scipy.signal import lfilter

from benchmarks.common import print_table
from torquefit.codegen import native
from torquefit.diagnosis.run import diagnose
from torquefit.logs.read import read_recording
from torquefit.mechanics.rigid_body import inverse_dynamics
from torquefit.models.nominal import nominal_model
from torquefit.robot.description import Link
from torquefit.robot.load import load_robot

# Standard DH rows: the kind of joint, a, alpha in degrees, d and the mass.
ARMS = {
    "turntable": "r .3 0 .1 4",
    "SCARA": "r .35 0 .3 6, r .3 180 0 4, p 0 0 .1 1.2, r .03 0 .05 .4",
    "desk arm": "r 0 90 .1 .3, r .15 0 0 .2, r .14 0 0 .15, r .08 0 0 .08",
    "polar arm": "r 0 -90 .4 9, r 0 90 .15 5, p 0 0 .5 4, r 0 -90 0 1.1, r .1 90 0 .6",
    "cobot": "r 0 90 .16 3.8, r -.43 0 0 8, r -.39 0 0 2.8, r 0 90 .13 1.4, r 0 -90 .1 1.3, "
    "r 0 0 .1 .37",
    "industrial": "r .15 -90 .45 45, r .8 0 0 28, r .12 -90 0 21, r 0 90 .75 9, r 0 -90 0 2.5, "
    "r 0 0 .1 .7",
    "seven joints": "r 0 -90 .34 4, r 0 90 0 4.2, r 0 90 .4 3, r 0 -90 0 2.7, r 0 -90 .4 1.7, "
    "r 0 90 0 1.8, r 0 0 .13 .3",
}
RATES = (10, 25, 50, 125, 250, 500, 1000, 2000, 5000)
MOTIONS = ("sines", "point to point", "trapezoids", "joint by joint")


@cache
def arm(name):
    """The robot, its setup, its model, and its torque for given inertias."""
    lines = ["convention = standard", "type,a,alpha [deg],d,mass,cx,cy,cz,ixx,iyy,izz"]
    for row in ARMS[name].split(", "):
        kind, *numbers = row.split()
        a, alpha, d, mass = map(float, numbers)
        centre = -0.45 * np.array([a, d * np.sin(np.radians(alpha)), d * np.cos(np.radians(alpha))])
        moments = mass * (a**2 + d**2 + 0.01) * np.array([0.04, 0.05, 0.06])
        lines.append(",".join(map(str, [kind, *numbers, *centre, *moments])))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arm.csv").write_text("\n".join(lines))
        robot, setup = load_robot(Path(folder, "arm.csv"))
    model = nominal_model(robot, setup)
    torque = native.map_rows(
        lambda inertia, row: inverse_dynamics(model.tree, inertia, model.gravity, *row)
    )
    return robot, setup, model, torque


def motion(kind, rng, times, joints):
    """q, qd and qdd, each (rows, joints), within about ±1."""
    if kind == "sines":
        rates = rng.uniform(0.3, 0.8) * np.arange(1, 5)[:, None, None]
        phase = rates * times[:, None] + rng.uniform(0, 2 * np.pi, (4, 1, joints))
        sizes = rng.uniform(0.2, 0.6, (4, 1, joints)) / np.arange(1, 5)[:, None, None]
        return [(sizes * rates**k * np.sin(phase + k * np.pi / 2)).sum(0) for k in range(3)]
    breaks, pieces, here = [0.0], [], np.zeros(joints)
    while breaks[-1] < times[-1]:
        step = np.where(here > 0, -1, 1) * rng.uniform(0.3, 1, joints) - here
        if kind == "joint by joint":
            step *= np.arange(joints) == len(pieces) // 2 % joints
        span = rng.uniform(1.2, 2.5)
        if kind == "trapezoids":
            ramp = rng.uniform(0.15, 0.3) * span
            peak = 1 / (ramp * (span - ramp))
            shapes = [(ramp, [peak]), (span - 2 * ramp, [0]), (ramp, [-peak])]
        else:
            shapes = [(span, np.array([0, 60, -180, 120]) / span ** np.arange(2, 6))]
        for length, powers in [*shapes, (rng.uniform(0.1, 1.5), [0])]:
            breaks.append(breaks[-1] + length)
            pieces.append(np.outer(np.pad(powers, (0, 4 - len(powers)))[::-1], step))
        here = here + step
    q = PPoly(np.stack(pieces, 1), breaks).antiderivative(2)
    return [q(times, order).round(11) for order in range(3)]


def clean_log(seed):
    """The facts drawn, the robot, its setup and the log's columns."""
    rng = np.random.default_rng(seed)
    name, rate, kind = (rng.choice(each).item() for each in (list(ARMS), RATES, MOTIONS))
    geared, noise = rng.random() < 0.7, rng.choice([0, 0.005, 0.02, 0.05])
    rounded, lagging = rng.random(2) < 0.5
    robot, setup, model, torque = arm(name)
    count, stroke = len(model.joints), np.where(model.tree.prismatic, 0.12, 1.0)
    every = -(-500 // rate)  # The drive's filter runs at 500 Hz at least.
    times = np.arange(int(rng.uniform(30, 45) * rate) * every) / (rate * every)
    q, qd, qdd = (stroke * each for each in motion(kind, rng, times, count))
    q = q + stroke * rng.uniform(-1.5, 1.5, count)

    inertia = model.inertia * rng.uniform(0.8, 1.25, (len(model.inertia), 1))
    payload = rng.choice([0, 0.05, 0.15]) * model.inertia[:, 0].sum()
    x, y, z = rng.normal(0, 0.02, 3) + np.array([0, 0, 0.05])
    point = [1, x, y, z, y * y + z * z, -x * y, x * x + z * z, -x * z, -y * z, x * x + y * y]
    tau = torque(inertia + payload * model.payload_map @ point, (q, qd, qdd))
    size = np.abs(tau).max(0)
    size = np.maximum(size, 0.15 * np.maximum.reduce([np.roll(size, 1), np.roll(size, -1)]))
    size = np.maximum(size, 0.03 * size.max())
    coulomb, viscous, rotor = rng.uniform(0.05, 0.25, (3, count)) * size * (1 if geared else 0.03)
    speed = qd / stroke
    sliding = np.tanh(speed / rng.choice([1e-3, 0.02])) * (1 + 0.2 * np.exp(-np.abs(speed) / 0.05))
    tau = tau + (coulomb + 0.04 * geared * np.abs(tau)) * sliding
    tau += viscous * speed + 0.3 * rotor * qdd / stroke
    if lagging:
        keep = np.exp(-times[1] / 0.004)
        tau, qd = (x[0] + lfilter([1 - keep], [1, -keep], x - x[0], axis=0) for x in (tau, qd))
    tau = tau + noise * tau.std(0) * rng.normal(size=tau.shape)
    if rounded:
        tick = stroke * 2 * np.pi / 2 ** rng.choice([12, 17, 20])
        q, tau = np.round(q / tick) * tick, np.round(tau / size * 200) * size / 200
    held, bare = rate >= 500 and rng.random() < 0.2, rng.random() < 0.15
    if held:  # The logger is faster than the controller's cycle.
        cycle = int(rate * rng.choice([0.004, 0.012]))
        q, qd, tau = (x[np.arange(len(x)) // cycle * cycle] for x in (q, qd, tau))
    if bare:
        robot = replace(robot, links={key: Link(key, None) for key in robot.links})
    columns = {"time": times, "q": q, "qd": qd, "tau": tau}
    facts = (name, rate, kind, "geared" if geared else "direct", f"noise {noise:g}")
    flags = {"rounded": rounded, "lagging": lagging, "held": held, "no masses": bare}
    facts += tuple(key for key, flag in flags.items() if flag)
    return facts, robot, setup, {key: values[::every] for key, values in columns.items()}


def alarms(seed):
    """The facts of one log, its findings, and the CPU seconds that the diagnosis took."""
    facts, robot, setup, columns = clean_log(seed)
    recording = read_recording(columns, robot, setup)
    start = time.process_time()
    found = diagnose(robot, setup, [recording])
    seconds = time.process_time() - start
    true = "placeholder-inertia" if "no masses" in facts else None
    return facts, [each for each in found if each.level != "note" and each.kind != true], seconds


def main(count=200, first=0):
    logging.disable(logging.WARNING)
    by_rate = {rate: [] for rate in RATES}
    for seed in range(int(first), int(first) + int(count)):
        facts, found, seconds = alarms(seed)
        by_rate[facts[1]].append((found, seconds))
        for each in found:
            print(seed, *facts, each.kind, each.evidence, sep=" | ", file=sys.stderr)
    rows = []
    for rate, results in (pair for pair in by_rate.items() if pair[1]):
        kinds = Counter(kind for found, _ in results for kind in {each.kind for each in found})
        listed = ", ".join(f"{kind} {number}" for kind, number in kinds.items()) or "none"
        alarmed = sum(bool(found) for found, _ in results)
        rows.append((rate, len(results), alarmed, listed, np.median([s for _, s in results])))
    print_table(["Hz", "Simulated logs", "With a finding", "Findings", "Median CPU s"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
