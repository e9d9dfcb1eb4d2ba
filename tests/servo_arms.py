"""Servo-driven arms simulated in MuJoCo, a plant that shares none of our code."""

import mujoco
import numpy as np

TERMS = ("armature", "damping", "frictionloss")
AXES = ("0 0 1", "0 1 0", "0 1 0", "0 1 0", "1 0 0", "0 1 0")


def arm_xml(values, scale=1.0, step=0.002, integrator="Euler"):
    """An arm with links `scale` times a desk arm's. `values` has a list by joint for each key."""
    bodies, actuators, count = "", "", len(values["kp"])
    for i in range(count):
        own = {key: each[i] for key, each in values.items()}
        mass, length = 0.12 * scale**3 * own.get("mass", 1.0), 0.11 * scale
        inertia = " ".join(f"{mass * length**2 * share:.9g}" for share in (0.02, 0.1, 0.1))
        drive = " ".join(f'{key}="{own[key]:.9g}"' for key in TERMS)
        bodies += (
            f'<body name="link{i}" pos="{length * (i > 0):.6g} 0 {0.5 * scale * (i == 0):.6g}">\n'
            f'<joint name="j{i}" axis="{AXES[i]}" range="-1.6 1.6" {drive}/>\n'
            f'<inertial pos="{0.7 * length:.6g} 0 0" mass="{mass:.9g}" diaginertia="{inertia}"/>\n'
        )
        delay = f' delay="{own["delay"]}" nsample="60" interp="linear"' if own.get("delay") else ""
        actuators += (
            f'<position name="j{i}" joint="j{i}" kp="{own["kp"]}" kv="{own["kd"]}"{delay}/>\n'
        )
    return (
        f'<mujoco model="arm">\n<compiler angle="radian"/>\n<!-- kept as it is -->\n'
        f'<option timestep="{step}" integrator="{integrator}"/>\n'
        f"<worldbody>\n{bodies}{'</body>' * count}\n</worldbody>\n"
        f"<actuator>\n{actuators}</actuator>\n</mujoco>\n"
    )


def random_servos(rng, joints, scale=1.0):
    """The true values, and those of a description that is off by a factor of two or three."""
    size = scale**4.5

    def about(value, spread=1.5):
        return value * spread ** rng.uniform(-1, 1, joints)

    gains = {"kp": np.round(about(18 * size), 2), "kd": np.round(about(0.4 * size), 3)}
    true = dict(zip(TERMS, map(about, (0.03 * size, 0.5 * size, 0.09 * size)), strict=True))
    usual = dict(zip(TERMS, size * np.outer([0.012, 1.0, 0.03], np.ones(joints)), strict=True))
    return gains | true | {"mass": about(1.0, 1.25)}, gains | usual


def wander(rng, joints, seconds, rate=50.0, top=2.5, size=0.6):
    """The time and a smooth motion from rest at zero, with frequencies up to `top` Hz."""
    time = np.arange(round(seconds * rate)) / rate
    hertz = np.geomspace(0.1, top, 10)[:, None] * rng.uniform(0.9, 1.1, (10, joints))
    waves = np.sin(2 * np.pi * hertz * time[:, None, None] + rng.uniform(0, 7, hertz.shape))
    motion = (waves * hertz**-0.8).sum(axis=1) * np.sin(np.minimum(time, 2.0) * np.pi / 4)[
        :, None
    ] ** 2
    return time, size * motion / np.abs(motion).max(axis=0)


def replay(xml, time, commands, start=None, names=None, push=None):
    """The positions at each row, when each command holds until the next row."""
    model = mujoco.MjModel.from_xml_string(xml) if isinstance(xml, str) else xml
    data, names = mujoco.MjData(model), names or [f"j{i}" for i in range(commands.shape[1])]
    places = [model.joint(name).qposadr[0] for name in names]
    motors = [model.actuator_trnid[:, 0].tolist().index(model.joint(name).id) for name in names]
    data.qpos[places] = commands[0] if start is None else start
    steps = np.arange(0, time[-1] - time[0] + model.opt.timestep, model.opt.timestep)
    seen = np.empty((len(steps), len(names)))
    for step, row in enumerate(np.searchsorted(time - time[0], steps + 1e-9, "right") - 1):
        seen[step], data.ctrl[motors] = data.qpos[places], commands[row]
        if push:
            data.qfrc_applied[:] = push(steps[step])
        mujoco.mj_step(model, data)
    return np.column_stack([np.interp(time - time[0], steps, column) for column in seen.T])


def log_of(xml, time, commands, bits=12, **more):
    """A native log, with the encoders' counts."""
    count = 2 * np.pi / 2**bits
    q = count * np.round(replay(xml, time, commands, **more) / count)
    channels = {"ref": commands, "q": q}
    return {"time": time} | {
        f"{name}_j{i}": column
        for name, values in channels.items()
        for i, column in enumerate(values.T)
    }


def columns(table, prefix):
    """(rows, n) from a log or a data frame."""
    names = getattr(table, "columns", table)
    return np.column_stack([table[name] for name in names if name.startswith(prefix + "_")])
