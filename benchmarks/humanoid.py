"""A humanoid of 29 joints in a fixture, with position servos, for MuJoCo."""

import numpy as np

_LEG = (
    ("y", 0.03, 1.3),
    ("x", 0.05, 1.5),
    ("z", 0.2, 1.7),
    ("y", 0.3, 1.9),
    ("y", 0.02, 0.1),
    ("x", 0.04, 0.6),
)
_WAIST = (("z", -0.04, 0.2), ("x", -0.02, 0.1), ("y", -0.25, 8.0))
_ARM = (
    ("y", 0.04, 0.7),
    ("x", 0.1, 0.6),
    ("z", 0.08, 0.7),
    ("y", 0.1, 0.6),
    ("z", 0.04, 0.1),
    ("y", 0.05, 0.5),
    ("x", 0.08, 0.25),
)
_AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
JOINTS = 29
KP = np.array([*[100.0] * 12, *[150.0] * 3, *[40.0] * 14])
KD = KP / 40


def humanoid_xml(armature, damping, friction, delay=0.0, step=0.002):
    """Each of the first three has a value for each joint, j0 to j28."""
    count = 0

    def chain(links, side, inner=lambda: ""):
        nonlocal count
        text, place = "", f"0 {side} 0"
        for axis, length, mass in links:
            drive = f'armature="{armature[count]}" damping="{damping[count]}"'
            text += (
                f'<body name="link{count}" pos="{place}"><joint name="j{count}" {drive} '
                f'frictionloss="{friction[count]}" axis="{_AXES[axis]}" range="-1.5 1.5"/>'
                f'<geom type="capsule" size="0.03" fromto="0 0 0 0.01 0 {-length}" mass="{mass}" '
                'contype="0" conaffinity="0"/>'
            )
            count, place = count + 1, f"0 0 {-length}"
        return text + inner() + "</body>" * len(links)

    bodies = chain(_LEG, 0.1) + chain(_LEG, -0.1)
    bodies += chain(_WAIST, 0, lambda: chain(_ARM, 0.15) + chain(_ARM, -0.15))
    late = f' delay="{delay}" nsample="30" interp="linear"' * (delay > 0)
    servos = "".join(
        f'<position name="j{i}" joint="j{i}" kp="{KP[i]}" kv="{KD[i]}"{late}/>'
        for i in range(count)
    )
    return (
        f'<mujoco model="humanoid"><compiler angle="radian"/><option timestep="{step}" '
        f'integrator="implicitfast"/><worldbody>{bodies}</worldbody><actuator>{servos}</actuator>'
        "</mujoco>"
    )
