"""Servo identification on real robots and on MuJoCo's, and its cost beside MuJoCo's own toolbox.

    python -m benchmarks.servo [PART ...]

The parts are so101, go2, xl330, simulated, drives, lacking, humanoid and peer.

Without names all parts run. `peer` takes six minutes, and needs mujoco[sysid].
"""

import json
import logging
import os
import re
import resource
import subprocess
import sys
import tempfile
import time as clock
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import polars as pl

import torquefit
from benchmarks.common import DATA, print_table
from benchmarks.humanoid import JOINTS, KD, KP, humanoid_xml
from tests import servo_arms as arms
from tests.servo_drives import CONTROLLERS, LACKING
from torquefit.exports.plugin import LIBRARY

PEER = DATA.parent / "tools" / "servo_baseline.py"
ARMS = 10
SETS = {
    "so101": ("so101/so101.xml", "so101/train/*", "so101/test/*", "", 6.0),
    "go2": ("go2/go2.xml", "go2/train.csv", "go2/test.csv", "[servo]\nkp = 20\nkd = 1.5\n", 3.5),
    "xl330": (None, "xl330/kp[128]00_*", "xl330/kp400_*", "", 28),
}


def child(*command, **environment):
    """The output, the CPU seconds with all compilers, and the peak memory in MB so far."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, command)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, sum(after[:2]) - sum(before[:2]), after.ru_maxrss / 1e3


def measured(path):
    """The joints, the time, the commands and the positions, read without torquefit."""
    if path.suffix == ".json":
        entries = json.loads(path.read_text())["entries"]
        keys = ("timestamp", "goal_position", "position")
        time, ref, q = np.array([[entry[key] for key in keys] for entry in entries]).T
        return None, time, ref[:, None], q[:, None]
    table = pl.read_csv(path)
    names = [name[2:] for name in table.columns if name.startswith("q_")]
    return names, table["time"].to_numpy(), arms.columns(table, "ref"), arms.columns(table, "q")


def in_mujoco(path):
    """The written file on a fixed base, without the meshes that the recordings lack."""
    root = ElementTree.parse(path).getroot()
    for parent in list(root.iter()):
        parent[:] = [c for c in parent if c.tag not in ("geom", "asset", "freejoint", "keyframe")]
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))


def real(name, folder):
    robot, train, test, setup, target = SETS[name]
    train, test, out = sorted(DATA.glob(train)), sorted(DATA.glob(test)), folder / name
    (settings := folder / "setup.toml").write_text(setup)
    held = [word for log in test for word in ("--validate", log)]
    arguments = (
        DATA / robot if robot else "none",
        *train,
        *held,
        "--setup",
        settings,
        "--out",
        out,
    )
    cold = {"TORQUEFIT_CACHE": str(folder / "cache"), "JAX_COMPILATION_CACHE_DIR": ""}
    _, seconds, memory = child("-m", "torquefit", "fit", *arguments, **cold)
    stated, errors = json.loads((out / "metrics.json").read_text())["exports"], []
    torquefit.export(out / "model.tqf", to="mujoco", out=out / "plugin")
    mujoco.mj_loadPluginLibrary(str(out / "plugin" / LIBRARY))
    for log in test:
        joints, time, ref, q = measured(log)
        own = arms.columns(torquefit.predict(out / "model.tqf", log, warmup=1), "q")
        files = [
            arms.replay(in_mujoco(out / each), time, ref, q[0], joints) if robot else q * np.nan
            for each in ("plugin/robot.xml", "robot.xml")
        ]
        errors.append([np.abs(each - q).mean() for each in (ref, own, *files)])
    full = "robot_full.xml" if "robot_full.xml" in stated else "robot.xml"
    files = ("robot.xml", full, "c/mujoco_servo.py", "isaac_lab.json")
    said = [stated[key]["mean_position_error"] for key in files]
    return (name, target, *1e3 * np.mean(errors, axis=0), *1e3 * np.array(said), seconds, memory)


def simulated(seed, folder):
    """One random arm: each value's error, relative and in standard errors, and the gain."""
    rng = np.random.default_rng(seed)
    joints, scale, rate = (
        rng.integers(2, 6),
        rng.choice([1.0, 2.0, 4.0]),
        rng.choice([50, 100, 250]),
    )
    true, described = arms.random_servos(rng, joints, scale)
    true["delay"] = np.full(joints, rng.choice([0, 0.008, 0.02]))
    integrator = rng.choice(["Euler", "implicitfast"])
    plant = arms.arm_xml(true, scale, integrator=integrator)
    (robot := folder / "arm.xml").write_text(arms.arm_xml(described, scale, integrator=integrator))
    logs = [
        arms.log_of(plant, *arms.wander(rng, joints, s, rate), rng.choice([12, 14]))
        for s in (40, 8)
    ]
    gains = {key: {f"j{i}": x for i, x in enumerate(true[key].tolist())} for key in ("kp", "kd")}
    result = torquefit.fit(robot, logs[0], validate=logs[1], model="servo", setup={"servo": gains})
    found, file = result.metrics["parameters"], result.model.model.reduced
    file = file.get("mujoco_full", file["mujoco"])
    shares, sigmas, written = [], [], []
    for term, key in zip(arms.TERMS, ("armature", "damping", "friction"), strict=True):
        written += list(getattr(file, key) / true[term] - 1)
        for i, truth in enumerate(true[term]):
            value, error = (found[f"j{i}.{key}"][each] for each in ("value", "standard_error"))
            shares.append(value / truth - 1)
            sigmas.append((value - truth) / (error or np.nan))
    time, wanted = arms.wander(rng, joints, 8, rate, top=1.0)
    trajectory = {"time": time} | {f"q_j{i}": column for i, column in enumerate(wanted.T)}
    commands = arms.columns(torquefit.compensate(result.model, trajectory).commands, "ref")
    before, after = (
        np.abs(arms.replay(plant, time, x, wanted[0]) - wanted).mean() for x in (wanted, commands)
    )
    return shares, written, sigmas, [before / after]


def leg_fit(leg, rate, folder, seed=0):
    """The fit, its test log, and each main value's error: relative, and in standard errors."""
    (robot := folder / "leg.xml").write_text(leg.description)
    train, test = leg.log(2 * seed, 20, rate), leg.log(2 * seed + 1, 10, rate)
    result = torquefit.fit(robot, train, validate=test, model="servo", setup=leg.gains)
    found = result.model.posterior
    names = [f"{j}.{key}" for key in ("armature", "damping", "friction") for j in ("hip", "knee")]
    places = [found.place[name] for name in (*names, "hip.delay")]
    truth = np.array([getattr(leg, found.names[place].partition(".")[2]) for place in places])
    error = np.abs(found.values[places] - truth)
    return result, test, error / truth, error / found.errors[places]


def drives(folder):
    rows = []
    for name, leg in CONTROLLERS.items():
        fits = [leg_fit(leg, rate, folder) for rate in (50, 200)]
        errors = [1e3 * fit[0].metrics["mean_position_error"] for fit in fits]
        rows.append((name, *errors, 100 * max(fit[2].max() for fit in fits)))
    print_table(("Controller", "mrad at 50 Hz", "At 200 Hz", "The worst value is off by, %"), rows)


def lacking(folder):
    rows, all_sigmas = [], []
    for name, leg in LACKING.items():
        result, test, _, sigmas = leg_fit(leg, 100, folder, seed=1)
        table = torquefit.predict(result.model, test, warmup=1, details=True)
        lower, upper = (arms.columns(table, key) for key in ("lower", "upper"))
        inside = (lower <= arms.columns(test, "q")) & (arms.columns(test, "q") <= upper)
        error = 1e3 * result.metrics["mean_position_error"]
        rows.append((name, error, result.verdict.split()[0], sigmas.max(), 100 * inside.mean()))
        all_sigmas += list(sigmas)
    header = ("mrad", "Verdict", "The worst value, in standard errors", "In the 90% interval, %")
    print_table(("The model lacks", *header), rows)
    print(f"Within two standard errors: {np.mean(np.array(all_sigmas) < 2):.0%}.")


def humanoid(folder):
    rng, ones = np.random.default_rng(0), np.ones(JOINTS)
    true = np.outer([2e-4, 3e-3, 5e-3], KP) * rng.uniform(0.7, 1.4, (3, JOINTS))
    (folder / "humanoid.xml").write_text(humanoid_xml(0.01 * ones, 0.1 * ones, 0.1 * ones))
    plant = humanoid_xml(*true, delay=0.01, step=0.001)
    for name, seconds in (("train", 60), ("check", 10)):
        log = arms.log_of(plant, *arms.wander(rng, JOINTS, seconds, 200.0, size=0.4), 14)
        pl.DataFrame(log).write_csv(folder / f"{name}.csv")
    gains = [", ".join(f"j{i} = {x}" for i, x in enumerate(each)) for each in (KP, KD)]
    (folder / "gains.toml").write_text("[servo]\nkp = {{{}}}\nkd = {{{}}}\n".format(*gains))
    files = [folder / name for name in ("humanoid.xml", "train.csv", "check.csv", "gains.toml")]
    arguments = (*files[:2], "--validate", files[2], "--setup", files[3], "--out", folder / "out")
    began = clock.perf_counter()
    _, cpu, memory = child("-m", "torquefit", "fit", *arguments, TORQUEFIT_CACHE=str(folder / "c"))
    seconds, found = (
        clock.perf_counter() - began,
        json.loads((folder / "out/metrics.json").read_text()),
    )
    keys = ("armature", "damping", "friction")
    values = [[found["parameters"][f"j{i}.{key}"]["value"] for i in range(JOINTS)] for key in keys]
    row = (
        seconds,
        cpu,
        memory,
        1e3 * found["mean_position_error"],
        100 * abs(values / true - 1).max(),
    )
    print_table(("Humanoid, s", "CPU s, cold", "MB", "mrad", "The worst value is off by, %"), [row])


def peer(name):
    robot, train, test, setup, _ = SETS[name]
    logs = ("--train", *sorted(DATA.glob(train)), "--test", *sorted(DATA.glob(test)))
    output = child(PEER, DATA / robot, *logs, *("--kp", 20, "--kv", 1.5) * bool(setup))[0]
    return name, *map(float, re.search(r"mean ([\d.]+) mrad.* (\d+) s of CPU", output).groups())


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        if rows := [real(name, Path(scratch)) for name in SETS if name in parts]:
            header = ("Set", "Target", "The command", "predict", "Plugin", "robot.xml in MuJoCo")
            print_table(
                (*header, "as stated", "Full", "C loop", "Isaac", "CPU s, cold", "MB"), rows
            )
        if "simulated" in parts:
            results = [simulated(seed, Path(scratch)) for seed in range(ARMS)]
            shares, written, sigmas, gains = (
                np.abs(np.concatenate(x)) for x in zip(*results, strict=True)
            )
            rows = [
                ("Values of the model within 10%, %", 100 * np.mean(shares < 0.1)),
                ("Their largest error, %", 100 * shares.max()),
                ("Values in the fullest MJCF within 10%, %", 100 * np.mean(written < 0.1)),
                ("Their largest error, %", 100 * written.max()),
                ("Within two standard errors, %", 100 * np.mean(sigmas[np.isfinite(sigmas)] < 2)),
                ("Without a standard error, %", 100 * np.mean(np.isnan(sigmas))),
                ("compensate divides the error by, at least", gains.min()),
                ("The same, median", np.median(gains)),
            ]
            print_table((f"{ARMS} simulated arms, {len(shares)} values", "Result"), rows)
        for part in (drives, lacking, humanoid):
            if part.__name__ in parts:
                part(Path(scratch))
    if "peer" in parts:
        print_table(
            ("MuJoCo's toolbox", "mrad", "CPU s"), [peer(name) for name in ("go2", "so101")]
        )


if __name__ == "__main__":
    logging.getLogger("torquefit").setLevel(logging.ERROR)
    main(sys.argv[1:] or [*SETS, "simulated", "drives", "lacking", "humanoid", "peer"])
