"""A quadruped and a biped that MuJoCo simulates on a floor, with loads that the files lack."""

import mujoco
import numpy as np

DAMPING, FRICTION, ARMATURE = 0.08, 0.3, 0.015
IMU = (0.08, -0.03, 0.04)

_FILE = """<mujoco model="{name}"><compiler angle="radian"/>
<option timestep="0.001" integrator="implicitfast"/>
<default><joint axis="0 1 0" armature="{armature}" damping="{damping}" frictionloss="{friction}"
solreffriction="0.004 1" solimpfriction="0.99 0.99 0.001"/>
<geom type="capsule" size="0.02" contype="0" conaffinity="0"/></default>
<worldbody><geom type="plane" size="5 5 0.1" conaffinity="1"/>
<body name="trunk" pos="0 0 {height}">{free}{trunk}{load}
<site name="imu" pos="{imu}"/>{legs}</body></worldbody>
<sensor><gyro site="imu"/><accelerometer site="imu"/></sensor></mujoco>"""


def _file(name, height, trunk, legs, load, true, free):
    mass, place = load
    return _FILE.format(
        name=name,
        height=height + (not free),
        free="<freejoint/>" * free,
        trunk=trunk,
        legs=legs,
        imu=" ".join(map(str, IMU)),
        load=f'<geom type="sphere" size="0.04" mass="{mass}" pos="{place}"/>' * true,
        armature=ARMATURE if true else 0.005,
        damping=DAMPING if true else 0.02,
        friction=FRICTION if true else 0.1,
    )


def quadruped(true=False, free=True):
    """Three joints and a ball to a leg. The `true` one carries 2 kg."""
    legs = "".join(
        f'<body name="{leg}_hip" pos="{0.2 * x} {0.06 * y} 0">'
        f'<joint name="{leg}_roll" axis="1 0 0"/><geom fromto="0 0 0 0 {0.06 * y} 0" mass="0.6"/>'
        f'<body name="{leg}_thigh" pos="0 {0.06 * y} 0"><joint name="{leg}_pitch"/>'
        '<geom fromto="0 0 0 0 0 -0.2" mass="0.8"/>'
        f'<body name="{leg}_shank" pos="0 0 -0.2"><joint name="{leg}_knee"/>'
        '<geom fromto="0 0 0 0 0 -0.2" mass="0.2"/>'
        '<geom type="sphere" pos="0 0 -0.2" mass="0.04" contype="1"/>'
        f'<site name="{leg}" pos="0 0 -0.2"/></body></body></body>'
        for leg, x, y in (("fl", 1, 1), ("fr", 1, -1), ("rl", -1, 1), ("rr", -1, -1))
    )
    trunk = '<geom type="box" size="0.22 0.08 0.04" mass="6"/>'
    return _file("quadruped", 0.315, trunk, legs, (2, "0.06 0.03 0.08"), true, free)


def biped(true=False, free=True):
    """Six joints and a flat sole to a leg. The `true` one carries 1.5 kg."""
    legs = "".join(
        f'<body name="{leg}_thigh" pos="0 {0.05 * y} -0.08"><joint name="{leg}_yaw" axis="0 0 1"/>'
        f'<joint name="{leg}_roll" axis="1 0 0"/><joint name="{leg}_pitch"/>'
        '<geom fromto="0 0 0 0 0 -0.2" mass="1.2"/>'
        f'<body name="{leg}_shank" pos="0 0 -0.2"><joint name="{leg}_knee"/>'
        '<geom fromto="0 0 0 0 0 -0.2" mass="0.7"/>'
        f'<body name="{leg}" pos="0 0 -0.2"><joint name="{leg}_ankle"/>'
        f'<joint name="{leg}_tilt" axis="1 0 0"/>'
        '<geom type="box" size="0.14 0.13 0.01" pos="0 0 -0.03" mass="0.4" contype="1"/>'
        "</body></body></body>"
        for leg, y in (("left", 1), ("right", -1))
    )
    trunk = '<geom type="box" size="0.07 0.1 0.1" mass="6"/>'
    return _file("biped", 0.472, trunk, legs, (1.5, "-0.04 0.02 0.1"), true, free)


FEET = {quadruped: ("fl", "fr", "rl", "rr"), biped: ("left", "right")}


def _trot(time, rng, stepping):
    waves = np.sin(time[:, None, None] * rng.uniform(2, 9, (4, 2)) + rng.uniform(0, 7, (4, 2)))
    squat, lean, sway, tilt = waves.sum(axis=2).T[..., None] * [
        [[0.06]],
        [[0.04]],
        [[0.03]],
        [[0.03]],
    ]
    gait = 2 * np.pi * rng.uniform(2.3, 2.6) * time[:, None] + [0, np.pi, np.pi, 0]
    bend = squat + tilt * [1, 1, -1, -1] + stepping * 0.25 * np.maximum(np.sin(gait), 0)
    swing = lean + stepping * 0.1 * np.cos(gait)
    roll = sway + stepping * 0.05 * np.sin(2 * gait) * (np.sin(gait) > 0)
    return np.stack([roll, bend + swing, -2 * bend], axis=2), [0, 0.85, -1.5], (60, 1.5)


def _march(time, rng, stepping):
    waves = np.sin(time[:, None, None] * rng.uniform(2, 6, (3, 2)) + rng.uniform(0, 7, (3, 2)))
    squat, bow, turn = waves.sum(axis=2).T[..., None] * [[[0.06]], [[0.05]], [[0.05]]]
    phase = 2 * np.pi * rng.uniform(0.36, 0.4) * time[:, None]
    sway = 0.07 * np.sin(phase) * np.ones(2) * (1 if stepping else 0.4)
    lift = stepping * np.clip((np.sin(phase) * [-1, 1] - 0.6) / 0.4, 0, 1) ** 2
    bend, wag = squat + 0.3 * lift, 0.08 * lift * np.sin(12 * phase)
    parts = [turn + wag, sway, bow - bend, 2 * bend, -bend, -sway + wag]
    return np.stack(parts, axis=2), [0, 0, -0.5, 1, -0.5, 0], (400, 12)


def walked(robot, seed, seconds=10.0, stepping=True, free=True, lead=0.008, every=2):
    """A log with every column, noise and a biased IMU. The torque is a command that leads."""
    model, rng = mujoco.MjModel.from_xml_string(robot(True, free)), np.random.default_rng(seed)
    data, time = mujoco.MjData(model), np.arange(round(1000 * (seconds + 2))) / 1000
    moves, rest, (kp, kd) = (_trot if robot is quadruped else _march)(time, rng, stepping)
    targets = (rest + moves * np.minimum(time, 1)[:, None, None]).reshape(len(time), -1)
    count, rows = targets.shape[1], []
    bodies = [
        model.site(x).bodyid[0] if robot is quadruped else model.body(x).id for x in FEET[robot]
    ]
    data.qpos[-count:] = targets[0]
    for target in targets:
        q, qd = data.qpos.copy(), data.qvel[-count:].copy()
        data.qfrc_applied[-count:] = tau = kp * (target - q[-count:]) - kd * qd
        mujoco.mj_step(model, data)
        down = np.isin(bodies, model.geom_bodyid[data.contact.geom])
        pose = q[[0, 1, 2, 4, 5, 6, 3]]
        rows.append(np.concatenate([q[-count:], qd, tau, data.sensordata, pose, down]))
    assert not free or data.qpos[2] > 0.6 * model.qpos0[2], "it fell"
    rows = np.array(rows)
    rows[:, 2 * count : 3 * count] = np.roll(rows[:, 2 * count : 3 * count], -round(1000 * lead), 0)
    noise = np.repeat(
        [1e-4, 0.02, 0.05, 0.005, 0.05, 2e-4, 0], [count] * 3 + [3, 3, 7, len(bodies)]
    )
    rows += noise * rng.normal(size=rows.shape)
    rows[:, 3 * count : 3 * count + 6] += [0.01, -0.01, 0.005, 0.1, -0.08, 0.12]
    joints = [model.joint(i).name for i in range(free, model.njnt)]
    names = [f"{kind}_{joint}" for kind in ("q", "qd", "tau") for joint in joints]
    names += [f"{kind}_{axis}" for kind in ("gyro", "accel", "base") for axis in "xyz"]
    names += [f"base_q{axis}" for axis in "xyzw"] + [f"contact_{foot}" for foot in FEET[robot]]
    kept = slice(2000, -50, every)
    return {"time": time[kept]} | dict(zip(names, rows[kept].T, strict=True))


def only(log, *kinds):
    """The joints' columns, and those of the `kinds`: "gyro", "accel", "base" or "contact"."""
    kinds = ("time", "q", "qd", "tau", *kinds)
    return {name: values for name, values in log.items() if name.split("_")[0] in kinds}


def whole_body(text):
    """The mass, and its centre in the trunk's frame with all joints at zero."""
    model = mujoco.MjModel.from_xml_string(text)
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    return model.body("trunk").subtreemass[0], data.subtree_com[1] - data.xpos[1]
