"""Which assumption keeps the real KR300's closed loop from the thesis's Table 4.2.

First the position gain is read off the logs, with no plant at all. Then recording B's reference is
simulated with the elastic plant, both encoders and the thesis's cascade together. The plant is
fitted to recording A, and the controller knows the thesis's Table 5.
"""

import logging

import numpy as np
import polars as pl
from scipy.signal import savgol_filter

import torquefit
from benchmarks.common import DATA, print_table
from torquefit.logs.read import read_recording
from torquefit.robot.load import load_robot
from torquefit.workflows.sources import load_source

MAIN = ("a1", "a2", "a3")
FIRST, SECOND = (DATA / "kr300" / "fast" / f"{name}.csv" for name in "AB")
TABLE_5 = {"a1": 8.42e6, "a2": 8.94e6, "a3": 5.57e6}


def position_gains(log):
    """K_P and the share explained, in ė = −K_P e + a q̇_R + b q̈_R + c. e is the link's error.

    A stiff velocity loop makes the speed that of the reference plus K_P e.
    """

    def derivative(signal, order):
        return savgol_filter(signal, 101, 4, order, 1 / log.rate)[250:]

    for ref, link in zip(log.channels["ref"].T[:3], log.channels["link_q"].T, strict=False):
        error, change = (derivative(ref - link, order) for order in (0, 1))
        columns = np.c_[-error, derivative(ref, 1), derivative(ref, 2), np.ones(len(error))]
        values = np.linalg.lstsq(columns, change)[0]
        yield values[0], 1 - np.var(change - columns @ values) / np.var(change)


def simulated(model, log, gears, elastic, gain):
    """The motor torque's RMSE from 2 s on and up to 8 s, and the simulated and real lag in mrad."""
    control = {"link_encoders": list(MAIN) * elastic, "position_gain": gain}
    joints = {name: {"elastic": {"curve": "rigid"}} for name in log.joints}
    if elastic:
        joints |= {name: {"elastic": {"stiffness": value}} for name, value in TABLE_5.items()}
    setup = {"control": control, "joints": joints, "simulation": {"plants": 0}}
    trajectory = {"time": log.time, "q": log.channels["ref"]}
    kind = "flat" if elastic else "rigid"
    known = load_source("kr300", {"payload": {"mass": 150.0, "centre": (0, 0, 0.1)}})
    found = torquefit.simulate(model, trajectory, model=known, feedforward=kind, setup=setup).log
    torque, q = (
        np.column_stack([np.interp(log.time, found["time"], found[f"{x}_{j}"]) for j in MAIN])
        for x in ("tau", "q")
    )
    error, late = (torque - log.tau[:, :3]) / gears[:3], log.time >= 2
    sizes = [np.sqrt(np.mean(error[rows] ** 2, axis=0)) for rows in (late, late & (log.time < 8))]
    lags = (log.channels["ref"][:, :3] - each for each in (q, log.q[:, :3]))
    return *sizes[0], *sizes[1], *(1e3 * np.sqrt(np.mean(lag[late] ** 2)) for lag in lags)


def main():
    logging.disable(logging.WARNING)
    robot, setup = load_robot("kr300")
    first, second = (
        read_recording(pl.read_csv(x, infer_schema_length=None), robot, setup)
        for x in (FIRST, SECOND)
    )
    gains = [list(position_gains(log)) for log in (first, second)]
    rows = [(joint, *a, *b) for joint, a, b in zip(MAIN, *gains, strict=True)]
    print_table(("Joint", "K_P in A, 1/s", "Share explained", "K_P in B", "Share explained"), rows)

    model, gears = torquefit.fit("kr300", FIRST, validate=SECOND).model, setup.gears(second.joints)
    cases = {"Rigid, K_P = 20": (False, 20.0), "Elastic, K_P = 20": (True, 20.0)}
    cases["Elastic, K_P = 0.5"] = (True, 0.5)
    rows = [(name, *simulated(model, second, gears, *case)) for name, case in cases.items()]
    header = (*(f"{j}, Nm" for j in MAIN), *(f"{j} up to 8 s" for j in MAIN), "Lag, mrad", "Real")
    print_table(("Plant and gain", *header), rows)


if __name__ == "__main__":
    main()
