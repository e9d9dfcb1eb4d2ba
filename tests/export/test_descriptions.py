"""Exported URDF and MJCF, read back by Pinocchio and MuJoCo."""

import codecs
import dataclasses

import mujoco
import numpy as np
import pinocchio
import pytest

from benchmarks.plain_files import write_mjcf, write_urdf
from tests.robots import TWO_LINK, random_urdf, two_link
from torquefit.codegen import native
from torquefit.mechanics.counterbalance import Counterbalance
from torquefit.mechanics.friction import FIELDS, Friction
from torquefit.models.nominal import nominal_model
from torquefit.robot import inertia
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.urdf import parse_urdf

PAYLOAD = inertia.from_central(1.5, np.array([0.02, 0, 0.1]), np.diag([0.01, 0.02, 0.025]))
KINDS = ("revolute", "prismatic", "fixed")


def refitted(robot, setup, seed=0):
    """The nominal model with unrelated but possible bodies, and a payload."""
    model = nominal_model(robot, setup)
    roots = np.random.default_rng(seed).normal(size=(len(model.inertia), 4, 6))
    roots[:, :3] /= 8
    bodies = inertia.from_pseudo_inertia(roots @ roots.mT)
    return dataclasses.replace(model, inertia=bodies, payload=PAYLOAD)


def link_torque(model, *motion):
    return native.function(model.link_torque)(*motion)


@pytest.mark.parametrize("seed", range(3))
def test_pinocchio_finds_the_model_in_the_urdf(seed, tmp_path):
    robot = parse_urdf(random_urdf(seed, 7, KINDS), "random.urdf")
    model = refitted(robot, load_setup({"joints": {robot.movable[1]: {"lock": 0.4}}}), seed)
    write_urdf(model, robot, tmp_path / "robot.urdf")
    peer = pinocchio.buildModelFromUrdf(str(tmp_path / "robot.urdf"))
    places = [peer.joints[peer.getJointId(name)].idx_q for name in model.joints]
    motion = np.outer([0.4, 0, 0], np.ones(peer.nq))
    motion[:, places] = np.random.default_rng(seed).normal(size=(3, len(places)))
    tau = pinocchio.rnea(peer, peer.createData(), *motion)[places]
    np.testing.assert_allclose(tau, link_torque(model, *motion[:, places]), atol=1e-9)
    for link in load_robot(tmp_path / "robot.urdf")[0].links.values():
        assert link.inertia is None or (link.inertia[0] > 0 and inertia.is_consistent(link.inertia))


DECORATED = (
    '<?xml version="1.0" encoding="{}"?>\n<!-- Müller: <link name="upper"><mass value="4"/> -->\n'
    + TWO_LINK.replace('<mass value="4"/>', "<mass note='a > b'  value = '4' />").replace(
        "</robot>", '<gazebo><link name="upper"/><![CDATA[<link>]]></gazebo></robot>'
    )
)


@pytest.mark.parametrize(
    ("encoding", "start", "newline"),
    [("UTF-8", b"", "\n"), ("UTF-8", codecs.BOM_UTF8, "\r\n"), ("ISO-8859-1", b"", "\r\n")],
)
def test_only_the_changed_values_differ(tmp_path, encoding, start, newline):
    original = start + DECORATED.format(encoding).replace("\n", newline).encode(encoding)
    (tmp_path / "in.urdf").write_bytes(original)
    robot, setup = load_robot(tmp_path / "in.urdf")
    model = nominal_model(robot, setup)
    assert write_urdf(model, robot, tmp_path / "out.urdf") == []
    assert (tmp_path / "out.urdf").read_bytes() == original
    model.inertia[0] = inertia.from_central(5, np.array([0.25, 0, 0]), np.diag([0.01, 0.09, 0.09]))
    write_urdf(model, robot, tmp_path / "out.urdf")
    assert (tmp_path / "out.urdf").read_bytes() == original.replace(b"= '4'", b"= '5'")


def test_missing_elements_are_added_and_the_rest_is_listed(tmp_path):
    text = TWO_LINK.replace('<link name="base"/>', "").replace('"base"', '"world"')
    robot = parse_urdf(text, "arm.urdf")
    friction = Friction.of(2, viscous=[2, 3], coulomb=1, memory=0.5, stribeck=[0, 0.25])
    model = dataclasses.replace(refitted(robot, Setup()), friction=friction, rotor=np.array([1, 0]))
    omitted = write_urdf(model, robot, tmp_path / "out.urdf")
    peer = pinocchio.buildModelFromUrdf(str(tmp_path / "out.urdf"))
    assert (list(peer.damping), list(peer.friction)) == ([2, 3], [1.5, 1.5])
    written = load_robot(tmp_path / "out.urdf")[0]
    np.testing.assert_allclose(written.links["tool"].inertia, PAYLOAD, atol=1e-12)
    assert "Stribeck friction [Nm]: elbow 0.25" in omitted
    assert "rotor inertia at the link [kg m²]: shoulder 1" in omitted


def test_no_term_is_dropped_in_silence(tmp_path):
    robot = two_link()
    plain = dataclasses.replace(nominal_model(robot, Setup()), thermal=True)
    terms = [key for key, each in FIELDS.items() if each.linear]
    changes = [{"friction": Friction.of(2, **{term: 1.0})} for term in terms]
    changes += [{name: getattr(plain, name) + 1} for name in ("rotor", "spring", "ripple")]
    for change in changes:
        omitted = write_urdf(dataclasses.replace(plain, **change), robot, tmp_path / "out.urdf")
        assert omitted or (tmp_path / "out.urdf").read_text() != robot.urdf, change


def loaded_in_mujoco(model, robot, path):
    omitted = write_mjcf(model, robot, path)
    peer = mujoco.MjModel.from_xml_path(str(path))
    peer.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    return peer, mujoco.MjData(peer), omitted


def test_mujoco_finds_the_model_with_coupled_drives(tmp_path):
    robot = two_link()
    model = dataclasses.replace(
        refitted(robot, load_setup({"gravity": [1, 0, -9]})),
        coupling=np.array([[1, 0], [0.5, 1]]),
        rotor=np.array([0.7, 0.3]),
        spring=np.array([4.0, 0]),
        spring_rest=np.array([0.2, 0]),
        friction=Friction.of(2, viscous=[2, 3], coulomb=[5, 6]),
    )
    peer, data, omitted = loaded_in_mujoco(model, robot, tmp_path / "arm.xml")
    data.qpos, data.qvel, data.qacc = q, qd, qdd = np.random.default_rng(0).normal(size=(3, 2))
    mujoco.mj_inverse(peer, data)
    viscous = model.coupling.T @ ([2, 3] * (model.coupling @ qd))
    expected = link_torque(model, q, qd, qdd) + model.rotor_matrix() @ qdd + viscous
    np.testing.assert_allclose(data.qfrc_inverse, expected, atol=1e-9)
    assert (peer.dof_frictionloss[0], peer.tendon_frictionloss[0], omitted) == (5, 6, [])


@pytest.mark.parametrize("patched", [False, True])
def test_tendons_give_mujoco_the_offset_the_ripple_and_a_counterbalance(patched, tmp_path):
    robot = two_link()
    gas = Counterbalance(0, *map(np.array, (0.8, 0.2, 1.7e-3, 1e5, 1e-3, -0.1)))
    ripple = np.array([[0, 0, 0, 0], [1, -2, 0.5, 0.7]])
    changes = {
        "ripple": ripple,
        "counterbalances": (gas,),
        "friction": Friction.of(2, offset=[-7, 3]),
    }
    model = dataclasses.replace(nominal_model(robot, Setup()), **changes)
    if patched:  # The tendons of the first file make way for those of the second.
        write_mjcf(dataclasses.replace(model, ripple=-ripple), robot, tmp_path / "first.xml")
        robot = load_robot(tmp_path / "first.xml")[0]
        described = nominal_model(robot, Setup())
        model = dataclasses.replace(described, **changes)
    peer, data, omitted = loaded_in_mujoco(model, robot, tmp_path / "arm.xml")
    for data.qpos in np.random.default_rng(0).uniform(-2, 2, (20, 2)):
        mujoco.mj_forward(peer, data)
        expected = native.function(model.spring_torque)(data.qpos) + model.friction.offset
        np.testing.assert_allclose(-data.qfrc_passive, expected, atol=0.07, rtol=0.01)
    assert (omitted, peer.ntendon) == ([], 10)


def test_mujoco_finds_a_tree_with_a_mimic_joint(tmp_path):
    plain = parse_urdf(random_urdf(1, 6, KINDS), "random.urdf")
    leader, follower = plain.movable[0], plain.movable[-1]
    start = f'<joint name="{follower}" type="{plain.joints[follower].kind}">'
    mimic = f'<mimic joint="{leader}" multiplier="-0.5" offset="0.1"/>'
    robot = parse_urdf(plain.urdf.replace(start, start + mimic), "random.urdf")
    model = refitted(robot, Setup())
    peer, data, _ = loaded_in_mujoco(model, robot, tmp_path / "arm.xml")
    spread, offset = np.zeros((peer.nv, len(model.joints))), np.zeros(peer.nv)
    for i, name in enumerate(model.joints):
        spread[peer.joint(name).id, i] = 1
    offset[peer.eq_obj1id[0]] = peer.eq_data[0, 0]
    spread[peer.eq_obj1id[0]] = peer.eq_data[0, 1] * spread[peer.eq_obj2id[0]]
    motion = np.random.default_rng(0).normal(size=(3, len(model.joints)))
    data.qpos, data.qvel, data.qacc = motion @ spread.T
    data.qpos += offset
    mujoco.mj_inverse(peer, data)
    np.testing.assert_allclose(data.qfrc_inverse @ spread, link_torque(model, *motion), atol=1e-9)


def test_mujoco_loads_massless_and_impossible_bodies(tmp_path):
    robot = two_link()
    model = nominal_model(robot, Setup())
    model.inertia[:] = np.zeros(10), inertia.from_central(1, np.zeros(3), np.diag([1, 1, 5.0]))
    _, _, omitted = loaded_in_mujoco(model, robot, tmp_path / "arm.xml")
    assert ["lower" in line for line in omitted] == [True]
