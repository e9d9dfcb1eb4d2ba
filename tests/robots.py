"""Made-up robots for tests."""

import numpy as np

from torquefit.robot.urdf import parse_urdf


def _text(values):
    return " ".join(repr(float(value)) for value in values)


def random_urdf(seed, bodies=6, kinds=("revolute", "continuous", "prismatic", "fixed"), tree=True):
    """A random tree or chain with consistent inertias and arbitrary axes."""
    rng = np.random.default_rng(seed)
    parts = ['<robot name="random"><link name="l0"/>']
    for i in range(1, bodies + 1):
        mass, (x, y, z) = rng.uniform(0.5, 5), rng.uniform(0.002, 0.02, 3)
        kind = kinds[0] if i == 1 else rng.choice(kinds)
        parent = rng.integers(max(0, i - 3), i) if tree else i - 1
        origins = [
            f'<origin xyz="{_text(rng.uniform(-size, size, 3))}" '
            f'rpy="{_text(rng.uniform(-3, 3, 3))}"/>'
            for size in (0.15, 0.3)
        ]
        axis = rng.normal(size=3)
        parts.append(
            f'<link name="l{i}"><inertial>{origins[0]}<mass value="{mass}"/>'
            f'<inertia ixx="{mass * (y + z)}" iyy="{mass * (x + z)}" izz="{mass * (x + y)}" '
            'ixy="0" ixz="0" iyz="0"/></inertial></link>'
            f'<joint name="j{i}" type="{kind}"><parent link="l{parent}"/><child link="l{i}"/>'
            f'{origins[1]}<axis xyz="{_text(axis / np.linalg.norm(axis))}"/>'
            '<limit lower="-2.5" upper="2.5" velocity="3" effort="200"/></joint>'
        )
    return "\n".join([*parts, "</robot>"])


TWO_LINK = """<robot name="two_link">
  <link name="base"/>
  <link name="upper"><inertial><origin xyz="0.25 0 0"/><mass value="4"/>
    <inertia ixx="0.01" ixy="0" ixz="0" iyy="0.09" iyz="0" izz="0.09"/></inertial></link>
  <link name="lower"><inertial><origin xyz="0.2 0 0"/><mass value="2"/>
    <inertia ixx="0.004" ixy="0" ixz="0" iyy="0.03" iyz="0" izz="0.03"/></inertial></link>
  <link name="tool"/>
  <joint name="shoulder" type="revolute"><parent link="base"/><child link="upper"/>
    <origin xyz="0 0 1"/><axis xyz="0 1 0"/>
    <limit lower="-2.5" upper="2.5" velocity="3" effort="150"/></joint>
  <joint name="elbow" type="revolute"><parent link="upper"/><child link="lower"/>
    <origin xyz="0.5 0 0"/><axis xyz="0 1 0"/>
    <limit lower="-2.5" upper="2.5" velocity="3" effort="80"/></joint>
  <joint name="mount" type="fixed"><parent link="lower"/><child link="tool"/>
    <origin xyz="0.4 0 0"/></joint>
</robot>
"""


def two_link():
    """A planar arm under gravity, with joints `shoulder` and `elbow` and the link `tool`."""
    return parse_urdf(TWO_LINK, "two_link.urdf")
