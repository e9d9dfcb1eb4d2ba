"""Random MJCF files that use the format's many ways to say a thing, and MuJoCo's view of one."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation


def _text(values):
    return " ".join(repr(float(value)) for value in np.atleast_1d(values))


def write_random_mjcf(folder, seed, bodies=5):
    """A tree in three files, with classes, frames, offset and doubled joints, and no mesh."""
    rng = np.random.default_rng(seed)
    unit = 1.0 if seed % 2 else 180 / np.pi
    joints = []

    def pose(size=0.3):
        turn = Rotation.random(rng=rng)
        x, y, z = turn.as_matrix().T
        form = rng.choice(
            [
                f'quat="{_text(2 * turn.as_quat(scalar_first=True))}"',
                f'euler="{_text(unit * rng.uniform(-3, 3, 3))}"',
                f'axisangle="{_text(x)} {unit * rng.uniform(-3, 3)}"',
                f'xyaxes="{_text(x)} {_text(y)}"',
                f'zaxis="{_text(z)}"',
            ]
        )
        return f'pos="{_text(rng.uniform(-size, size, 3))}" {form}'

    def joint():
        joints.append(f"j{len(joints)}")
        kind, scale = ("slide", 1.0) if rng.random() < 0.25 else ("hinge", unit)
        extras = [
            f'pos="{_text(rng.uniform(-0.1, 0.1, 3))}"',
            f'ref="{scale * rng.uniform(-0.5, 0.5)}"',
            f'stiffness="{rng.uniform(1, 5)}" springref="{scale * rng.uniform(-1, 1)}"',
            f'range="{-9 * scale} {9 * scale}"',
            'class="stiff"',
        ]
        stated = " ".join(extra for extra in extras if rng.random() < 0.5)
        axis = _text(rng.normal(size=3))
        return f'<joint name="{joints[-1]}" type="{kind}" axis="{axis}" {stated}/>'

    def body(index):
        parts = [joint() for _ in range(1 if index == 0 else rng.choice([0, 1, 1, 2]))]
        geoms = f'<geom type="box" size=".1 .05 .02" {pose(0.1)}/><geom size=".04" mass=".3"/>'
        moments = 'diaginertia=".02 .03 .04"'
        full = 'pos=".1 0 .02" fullinertia=".02 .03 .04 .001 .002 .003"'
        mesh = '<geom type="mesh" mesh="absent" material="paint"/>'
        parts.append(
            rng.choice(
                [
                    geoms,
                    f'<inertial {pose(0.1)} mass="2" {moments}/>{mesh}',
                    f'<inertial {full} mass="1.5"/>',
                ]
            )
        )
        parts.append(f'<site name="s{index}" {pose()}/>')
        parts += [body(child) for child in range(1, bodies) if parents[child] == index]
        text = f'<body name="b{index}" {pose()}>\n' + "\n".join(parts) + "\n</body>"
        return f"<frame {pose()}>{text}</frame>" if rng.random() < 0.3 else text

    parents = [None, *(rng.integers(max(0, i - 2), i) for i in range(1, bodies))]
    (folder / "parts").mkdir(exist_ok=True)
    (folder / "parts/arm.xml").write_text(
        f"<mujoco>\n<!-- the arm -->\n<worldbody>{body(0)}</worldbody>\n</mujoco>\n"
    )
    (folder / "classes.xml").write_text(
        '<mujocoinclude><default><joint armature=".01" damping=".2" frictionloss=".1"/>'
        '<position kp="30" kv="2"/><default class="stiff"><joint armature=".05" damping="1"/>'
        '</default></default><asset><mesh file="absent.stl"/><texture name="t" type="2d" '
        'file="absent.png"/><material name="paint" texture="t"/></asset></mujocoinclude>'
    )
    (folder / "scene.xml").write_text(
        f"""<mujoco model="random">
  <compiler angle="{"radian" if unit == 1 else "degree"}"
    eulerseq="{"zyx" if seed % 3 else "XYZ"}"/>
  <option gravity="{_text(rng.normal(size=3) * 5)}"/>
  <include file="classes.xml"/>
  <include file="parts/arm.xml"/>
  <actuator>
    <position name="servo" joint="j0" gear="2" forcerange="-3 4" ctrlrange="-2 2"/>
    <motor name="motor" joint="{joints[-1]}" gear="5" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
"""
    )
    return folder / "scene.xml"


def in_mujoco(path):
    """MuJoCo's model of a file of `write_random_mjcf`, from its own parser, without constraints."""
    spec = mujoco.MjSpec.from_file(str(path))
    meshes = [geom for geom in spec.geoms if geom.meshname]
    for element in (*meshes, *spec.meshes, *spec.materials, *spec.textures):
        spec.delete(element)
    model = spec.compile()
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    return model


def write_random_scene(folder, seed):
    """A model of mostly unnamed bodies, attached twice, with actuators of every width."""
    rng = np.random.default_rng(seed)
    joints = []

    def body(depth):
        name = f'name="b{rng.integers(10**6)}"' * (rng.random() < 0.3)
        geom = f'<geom size=".04" pos="{_text(rng.normal(size=3) / 9)}" mass="{rng.random() + 1}"/>'
        joint = ""
        if not joints or rng.random() < 0.6:
            named = not joints or rng.random() < 0.6
            joints.extend([f"j{len(joints)}"] * named)
            joint = f'name="{joints[-1]}" ' * named + f'type="{rng.choice(["hinge", "slide"])}"'
            joint = f'<joint {joint} axis="{_text(rng.normal(size=3))}"/>'
        below = "".join(body(depth - 1) for _ in range(rng.integers(1, 3) if depth else 0))
        return f'<body {name} pos="{_text(rng.normal(size=3) / 5)}">{joint}{geom}{below}</body>'

    def actuator(joint):
        gear, limit, kp = rng.uniform(-3, 3), rng.uniform(0.5, 2), rng.uniform(1, 9)
        kind = rng.choice(
            [
                "motor",
                f'position kp="{kp}" kv=".3"',
                f'pid kp="{kp}" kv=".3" input="{rng.choice(["pos", "pos vel", "pos vel ff"])}"',
                f'general gainprm=".5" biastype="affine" biasprm="0 {-kp} -.2"',
            ]
        )
        target = f'{rng.choice(["joint", "tendon"])}="{joint}" gear="{gear}"'
        ranges = f'ctrlrange="{-limit} {limit / 2}" forcerange="{-3 * limit} {2 * limit}"'
        return f'<{kind} name="{joint}" {target} {ranges} armature="{rng.random() / 50}"/>'

    tree = body(2)
    tendon = '<fixed name="{0}"><joint joint="{0}" coef="-.7"/></fixed>'.format
    (folder / "arm.xml").write_text(
        f'<mujoco><worldbody><body name="base">{tree}</body></worldbody>'
        f"<tendon>{''.join(map(tendon, joints))}</tendon>"
        f"<actuator>{''.join(map(actuator, rng.permutation(joints)))}</actuator></mujoco>"
    )
    mount = '<body euler="{}"><attach model="arm" body="base" prefix="{}"/></body>'.format
    (folder / "scene.xml").write_text(
        '<mujoco><actuator><orientation joint="neck" kp="1"/></actuator>'
        '<asset><model name="arm" file="arm.xml"/></asset><worldbody>'
        f"{mount('0 20 0', 'l_')}{mount('70 0 10', 'r_')}"
        '<body><joint name="neck" type="ball"/><geom size=".1"/></body></worldbody></mujoco>'
    )
    return folder / "scene.xml"
