"""`watch` on the simulated KR300: error through a restart, time per batch, memory over an hour."""

import logging
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.common import print_table
from torquefit import watch
from torquefit.logs.recording import Recording
from torquefit.monitoring.tracking import RealController, Tracker
from torquefit.robot.limits import joint_limits
from torquefit.workflows.live.simulated_robot import SimulatedRobot
from torquefit.workflows.sources import load_source

SHARES_OF_TOP_SPEED = np.array([-0.4, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4])[:, None]


def simulated():
    stored = load_source("kr300", None)
    return SimulatedRobot(stored.robot, stored.setup, stored.model)


def error(robot, model, now):
    """The worst error over joints and speeds, in % of the true friction at the time `now`."""
    cold = robot.stored
    speed = SHARES_OF_TOP_SPEED * joint_limits(cold.robot, cold.setup, model.joints).velocity
    first, found = (
        f.torque(speed, 0.0, f.steady_state(speed)) for f in (cold.model.friction, model.friction)
    )
    truth = robot.friction_share(now) * (first - cold.model.friction.offset)
    return 100 * float(np.abs((found - cold.model.friction.offset) / truth - 1).max())


def per_batch(closed):
    """Thirty batches in this process: the worst error, and the median and longest CPU time."""
    robot, errors, seconds = simulated(), [], []
    stored = robot.stored
    loop = RealController(stored.about["closed_loop"]["controller"], lambda motion, _: 0 * motion.q)
    tracker = Tracker(stored.model, stored.conditioning, stored.setup, loop if closed else None)
    for _ in range(30):
        chunks = [robot.advance() for _ in range(50)]
        channels = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
        times = channels.pop("time")
        began = time.process_time()
        tracker.update(Recording("", times, stored.model.joints, channels, times >= 0))
        seconds.append(time.process_time() - began)
        errors.append(error(robot, tracker.model, robot.time))
    name = "closed loop" if closed else "along the measured motion"
    return (
        name,
        int(tracker.free.sum()),
        max(errors),
        np.median(seconds[1:]),
        max(seconds[1:]),
        seconds[0],
    )


def server(port, *options):
    command = [sys.executable, "-m", "torquefit", "serve", "--port", str(port), *map(str, options)]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    return process, next(word for word in process.stdout.readline().split() if "://" in word)


def over_opcua(folder):
    """An hour. The server is killed at 120 s, and a new one goes on from 140 s."""
    robot, rows = simulated(), []
    first, url = server(0, "--speed", 10, "--duration", 600)
    port = url.rpartition(":")[2]

    def restart():
        first.kill()
        first.wait()
        server(port, "--speed", 10, "--since", 140, "--duration", 170)[0].wait()
        server(port, "--speed", 40, "--since", 310, "--duration", 3300)[0].wait()

    thread = threading.Thread(target=restart)

    def note(state):
        now = state.last["time"]
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append((now, error(robot, state.model.model, now), megabytes, time.process_time()))
        if now > 119 and thread.ident is None:
            thread.start()

    watch(robot.stored, source=url, out=folder, idle=60, on_batch=note)
    thread.join()
    now, errors, memory, cpu = np.array(rows).T
    print_table(
        ("Over OPC UA", "Measured"),
        [
            ("Batches", len(rows)),
            ("Worst error in the first five minutes, %", errors[now < 310].max()),
            ("Worst error after them, %", errors[now >= 310].max()),
            ("Error of the cold model at five minutes, %", error(robot, robot.stored.model, 300)),
            ("Median CPU seconds per batch, with reading and writing", np.median(np.diff(cpu))),
            *(
                (f"Peak memory after {m} minutes, MB", memory[now <= 60 * m][-1])
                for m in (10, 20, 40, 60)
            ),
        ],
    )


if __name__ == "__main__":
    logging.getLogger("torquefit").setLevel(logging.ERROR)
    with jax.enable_x64(True), tempfile.TemporaryDirectory() as scratch:
        header = (
            "Refit",
            "Parameters",
            "Worst error, %",
            "Median CPU s",
            "Longest",
            "First, with compiling",
        )
        print_table(header, [per_batch(closed) for closed in (False, True)])
        print()
        if "--quick" not in sys.argv:
            over_opcua(Path(scratch))
