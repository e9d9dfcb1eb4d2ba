"""Closed chains as MJCF, and what MuJoCo makes of them."""

import mujoco
import numpy as np

_HEAD = """<mujoco model="{name}"><compiler angle="radian"/><option timestep="0.0005"/>
<default><geom type="capsule" size="0.02" contype="0" conaffinity="0"/><joint axis="0 1 0" {pins}/>
<equality solref="0.002 1" solimp="0.9999 0.9999 0.001"/>
<default class="drive"><joint armature="{rotor}" damping="{damping}"/></default></default>
<worldbody>"""


def _mjcf(name, bodies, equalities, driven, rotor, damping, pins="", more=""):
    motors = "".join(f'<motor joint="{joint}"/>' for joint in driven)
    return (
        _HEAD.format(name=name, rotor=rotor, damping=damping, pins=pins)
        + f"{bodies}</worldbody>{more}<equality>{equalities}</equality>"
        + f"<actuator>{motors}</actuator></mujoco>"
    )


def five_bar(pins="", ranges='range="-0.5 0.5"'):
    """Upright and planar, so that one of its three equations is redundant."""
    bodies = "".join(
        f'<body name="{side}_arm" pos="{0.1 * x} 0 1">'
        f'<joint name="{side}" class="drive" {ranges}/>'
        f'<geom fromto="0 0 0 {0.2 * x} 0 -0.15" mass="1.2"/>'
        f'<body name="{side}_rod" pos="{0.2 * x} 0 -0.15"><joint name="{side}_elbow"/>'
        f'<geom fromto="0 0 0 {-0.3 * x} 0 -0.35" mass="{0.8 + 0.2 * x}"/>'
        f'<site name="{tip}" pos="{-0.3 * x} 0 -0.35"/></body></body>'
        for side, x, tip in (("left", -1, "pin"), ("right", 1, "tool"))
    )
    loop = '<connect name="tip" site1="pin" site2="tool"/>'
    return _mjcf("five-bar", bodies, loop, ("left", "right"), 0.02, 0.2, pins)


def palletiser(pins=""):
    bodies = """<body name="turret" pos="0 0 0.5">
<joint name="j1" class="drive" axis="0 0 1" range="-2.5 2.5"/>
<geom fromto="0 0 -0.3 0 0 0" mass="40"/>
<body name="lower"><joint name="j2" class="drive" range="-0.6 0.9"/>
<geom fromto="0 0 0 0 0 0.9" mass="25"/>
<body name="upper" pos="0 0 0.9"><joint name="elbow"/><geom fromto="-0.3 0 0 1 0 0" mass="18"/>
<geom type="sphere" pos="1 0 0" mass="20"/><site name="tool" pos="1 0 0"/></body></body>
<body name="crank"><joint name="j3" class="drive" range="-0.5 0.7"/>
<geom fromto="0 0 0 -0.3 0 0" mass="12"/>
<body name="rod" pos="-0.3 0 0"><joint name="pin"/><geom fromto="0 0 0 0 0 0.9" mass="5"/></body>
</body></body>"""
    loop = '<connect body1="rod" body2="upper" anchor="0 0 0.9"/>'
    return _mjcf("palletiser", bodies, loop, ("j1", "j2", "j3"), 6, 30, pins)


def delta(balls=False):
    """Three parallelograms of rods on universal or ball joints, and a platform that is free."""
    bodies, loops = "", ""
    for arm in range(3):
        rods = ""
        for side, y in (("a", 0.04), ("b", -0.04)):
            rod = f"rod{arm}{side}"
            joints = f'<joint name="{rod}_1"/><joint name="{rod}_2" axis="0.45 0 -0.3"/>'
            joints = f'<joint name="{rod}" type="ball"/>' if balls else joints
            rods += (
                f'<body name="{rod}" pos="0.2 {y} 0">{joints}'
                '<geom fromto="0 0 0 -0.3 0 -0.45" size="0.004" mass="0.1"/></body>'
            )
            loops += f'<connect body1="{rod}" body2="platform" anchor="-0.3 0 -0.45"/>'
        turn = 2 * np.pi * arm / 3
        bodies += (
            f'<body name="arm{arm}" pos="{0.15 * np.cos(turn)} {0.15 * np.sin(turn)} 1" '
            f'euler="0 0 {turn}"><joint name="m{arm}" class="drive" range="-0.5 0.9"/>'
            f'<geom fromto="0 0 0 0.2 0 0" mass="0.5"/>{rods}</body>'
        )
    bodies += (
        '<body name="platform" pos="0 0 0.55"><freejoint name="free"/>'
        '<geom type="cylinder" size="0.05 0.01" mass="0.8"/><site name="tool"/></body>'
    )
    return _mjcf("delta", bodies, loops, ("m0", "m1", "m2"), 0.02, 0.2)


def welded():
    """A crank and rocker whose coupler is cut in the middle. The crank turns on and on."""
    bodies = """<body name="crank"><joint name="motor" class="drive" ref="0.3"/>
<geom fromto="0 0 0 0 0 0.1" mass="1"/>
<body name="near" pos="0 0 0.1"><joint name="a"/><geom fromto="0 0 0 0.2 0 0.1" mass="0.5"/></body>
</body><body name="rocker" pos="0.4 0 0"><joint name="c"/><geom fromto="0 0 0 0 0 0.3" mass="2"/>
<body name="far" pos="0 0 0.3" euler="0.3 0 0.2"><joint name="b" axis="0.1898 0.9363 -0.2955"/>
<geom type="sphere" mass="0.5"/><site name="tool" pos="0.1 0 0"/></body></body>"""
    bodies = bodies.replace(
        "0.1898 0.9363 -0.2955",
        f"{np.cos(0.3) * np.sin(0.2)} {np.cos(0.3) * np.cos(0.2)} {-np.sin(0.3)}",
    )
    loop = '<weld body1="near" body2="far" anchor="-0.1 0 0"/>'
    return _mjcf("four-bar", bodies, loop, ("motor",), 0.02, 0.2)


def gantry():
    """Two slides, tied to a telescope that cannot get shorter than 0.1 m about (-0.11, -0.11)."""
    bodies = """<body name="bridge" pos="0 0 1">
<joint name="x" class="drive" type="slide" axis="1 0 0" range="-1 1"/><geom type="sphere"/>
<body name="carriage"><joint name="y" class="drive" type="slide" range="-1 1"/>
<geom type="sphere"/><site name="tool"/></body></body>
<body name="tube" pos="-0.11 -0.11 1"><joint name="swing" axis="0 0 1"/><geom type="sphere"/>
<body name="rod" pos="0.11 0.11 0"><joint name="out" type="slide" axis="1 1 0" range="-0.0556 2"/>
<geom type="sphere"/></body></body>"""
    loop = '<connect body1="rod" body2="carriage" anchor="0 0 0"/>'
    return _mjcf("gantry", bodies, loop, ("x", "y"), 0.02, 0.2)


def crank_and_rocker(limits=""):
    """Drawn where its passive joints turn fastest."""
    bodies = f"""<body name="crank"><joint name="motor" class="drive" {limits}/>
<geom fromto="0 0 0 0.1 0 0"/><body name="coupler" pos="0.1 0 0"><joint name="a"/>
<geom fromto="0 0 0 0.32 0 0.24"/><site name="tool" pos="0.32 0 0.24"/></body></body>
<body name="rocker" pos="0.35 0 0"><joint name="b"/><geom fromto="0 0 0 0.07 0 0.24"/></body>"""
    loop = '<connect body1="coupler" body2="rocker" anchor="0.32 0 0.24"/>'
    return _mjcf("crank and rocker", bodies, loop, ("motor",), 0.02, 0.2)


def tied():
    """Two drives, and three joints that follow: by a cam, by a belt and by a push rod."""
    bodies = "".join(
        f'<body name="{name}_link" pos="{0.3 * i} 0 0">'
        f'<joint name="{name}" {"class=" + chr(34) + "drive" + chr(34) if i < 2 else ""}/>'
        f'<geom fromto="0 0 0 0.1 0 0.2" mass="{1 + i}"/>'
        f'<site name="{"tool" if i == 4 else name}" pos="0 0 {0.1 + 0.05 * i}"/></body>'
        for i, name in enumerate(("one", "two", "cam", "belt", "lever"))
    )
    tendons = """<tendon><fixed name="sum"><joint joint="one" coef="1"/>
<joint joint="two" coef="-0.5"/></fixed><fixed name="out"><joint joint="belt" coef="2"/></fixed>
<spatial name="rod"><site site="two"/><site site="tool"/></spatial></tendon>"""
    ties = """<joint joint1="cam" joint2="one" polycoef="0 0.5 0.3 0 0"/>
<tendon tendon1="out" tendon2="sum" polycoef="0 1.5 0 0 0"/><tendon tendon1="rod"/>"""
    return _mjcf("ties", bodies, ties, ("one", "two"), 0.02, 0.2, more=tendons)


class Reference:
    """MuJoCo's model with its own constraints solved exactly."""

    def __init__(self, text):
        self.model = model = mujoco.MjModel.from_xml_string(text)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self.data = mujoco.MjData(model)
        joints = model.actuator_trnid[:, 0]
        self.joints = [model.joint(each).name for each in joints]
        self.places, self.driven = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self.passive = np.setdiff1d(range(model.nv), self.driven)

    def _jacobian(self):
        mujoco.mj_fwdPosition(self.model, self.data)
        return self.data.efc_J.reshape(-1, self.model.nv)[: self.data.ne]

    def place(self, q, steps=30):
        """Move there in small steps, and return the velocity of all joints for each drive's."""
        data = self.data
        for target in [*np.linspace(data.qpos[self.places], q, steps), *[q] * 5]:
            data.qpos[self.places], step = target, np.zeros(self.model.nv)
            inverse = np.linalg.pinv(self._jacobian()[:, self.passive], 1e-7)
            step[self.passive] = -inverse @ data.efc_pos[: data.ne]
            mujoco.mj_integratePos(self.model, data.qpos, step, 1)
        ratios = np.eye(self.model.nv)[:, self.driven]
        ratios[self.passive] = -inverse @ self._jacobian()[:, self.driven]
        return ratios

    def torque(self, q, qd=0.0, qdd=0.0, passive=False):
        """Of the bodies and rotors, and with `passive` of damping and springs too."""
        qd, qdd, dt = qd + 0 * q, qdd + 0 * q, 1e-5
        before, after = (self.place(q + t * qd) @ (qd + t * qdd) for t in (-dt, dt))
        ratios, force = self.place(q, 1), np.zeros(self.model.nv)
        self.data.qvel, self.data.qacc = ratios @ qd, (after - before) / (2 * dt)
        mujoco.mj_fwdVelocity(self.model, self.data)
        mujoco.mj_rne(self.model, self.data, 1, force)
        force += self.model.dof_armature * self.data.qacc - passive * self.data.qfrc_passive
        return force @ ratios


def recorded(text, seed, seconds=8.0, travel=0.15, noise=0.01):
    """A log at 200 Hz of the drives, as MuJoCo simulates them. `noise` is a share of the torque."""
    plant, rng = Reference(text), np.random.default_rng(seed)
    model, data, count = plant.model, plant.data, len(plant.joints)
    rates, rows = rng.uniform([1, 3.5], [2.5, 6], (count, 2)), []
    stiffness = 1e4 * model.dof_armature[plant.driven]
    for step in range(round((seconds + 1.5) / model.opt.timestep)):
        target = travel * np.sin(rates * data.time).sum(axis=1) * min(data.time, 1)
        lag = model.qpos0[plant.places] + target - data.qpos[plant.places]
        data.ctrl = stiffness * (lag - 0.04 * data.qvel[plant.driven])
        if step % 10 == 0 and data.time > 1.5:
            rows.append([data.time, *data.qpos[plant.places], *data.ctrl])
        mujoco.mj_step(model, data)
    rows = np.array(rows)
    rows[:, -count:] += noise * rows[:, -count:].std(axis=0) * rng.normal(size=(len(rows), count))
    names = ["time", *(f"{kind}_{joint}" for kind in ("q", "tau") for joint in plant.joints)]
    return dict(zip(names, rows.T, strict=True))
