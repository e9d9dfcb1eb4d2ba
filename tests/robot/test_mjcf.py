"""MJCF descriptions, read and patched, against MuJoCo itself."""

import dataclasses

import jax
import mujoco
import numpy as np
import pinocchio
import pytest
from scipy.spatial.transform import Rotation

import torquefit
from benchmarks.plain_files import write_mjcf
from tests.mjcf_models import in_mujoco, write_random_mjcf, write_random_scene
from tests.mujoco_versions import needs_mujoco_4
from torquefit.errors import InputError
from torquefit.exports.description import write_description
from torquefit.mechanics.kinematics import frame_pose
from torquefit.models.nominal import nominal_model
from torquefit.robot import inertia
from torquefit.robot.description import Actuator, Drive
from torquefit.robot.load import load_robot

ARM = """<mujoco>{top}<worldbody>{world}
  <body name="base" pos="0 0 1">{base}<geom size=".1"/>
    <body name="upper"><joint name="a" axis="0 1 0" damping="1"/><geom size=".1" pos=".3 0 0"/>
      <body pos=".5 0 0"><joint name="b" axis="0 1 0" ref="10" armature=".2" stiffness="3"/>{hand}
</body></body></body></worldbody>{end}</mujoco>"""
TETRAHEDRON = "v 0 0 0\nv .2 0 0\nv 0 .1 0\nv 0 0 .3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def arm(folder, hand='<geom size=".05" pos=".2 0 0"/>', **parts):
    text = ARM.format(**dict.fromkeys(("top", "world", "base", "end"), "") | parts, hand=hand)
    (folder / "arm.xml").write_text(text)
    return folder / "arm.xml"


def torque(model, q, qd, qdd):
    """Without dry friction, which is a constraint in MuJoCo."""

    def whole(q, qd, qdd):
        return model.link_torque(q, qd, qdd) + model.rotor * qdd + model.friction.viscous * qd

    with jax.disable_jit():
        return whole(q, qd, qdd)


def assert_agrees(robot, setup, peer, atol=1e-9):
    model, data = nominal_model(robot, setup), mujoco.MjData(peer)
    assert model.joints == tuple(peer.joint(i).name for i in range(peer.njnt))
    data.qpos, data.qvel, data.qacc = motion = np.random.default_rng(0).normal(size=(3, peer.nv))
    mujoco.mj_inverse(peer, data)
    np.testing.assert_allclose(torque(model, *motion), data.qfrc_inverse, rtol=0, atol=atol)
    np.testing.assert_allclose(model.friction.coulomb, peer.dof_frictionloss, atol=1e-12)
    for site in (data.site(i) for i in range(peer.nsite)[-2:]):
        rotation, position = frame_pose(model.tree, motion[0], site.name)
        np.testing.assert_allclose(position, site.xpos, rtol=0, atol=1e-9)
        np.testing.assert_allclose(rotation.ravel(), site.xmat, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_the_mechanics_are_mujocos(seed, tmp_path):
    path = write_random_mjcf(tmp_path, seed)
    robot, setup = load_robot(path)
    assert_agrees(robot, setup, in_mujoco(path))
    assert robot.joints["j0"].drive.actuator == Actuator("position", 120, 8, (-6, 8), (-1, 1))
    assert robot.joints[robot.movable[-1]].effort == 5


@pytest.mark.parametrize("seed", range(6))
@needs_mujoco_4
def test_mass_gravity_and_actuation_of_attached_models_are_mujocos(seed, tmp_path):
    path, rng = write_random_scene(tmp_path, seed), np.random.default_rng(seed)
    robot, setup = load_robot(path)
    model, data = nominal_model(robot, setup), mujoco.MjData(peer := in_mujoco(path))
    n = peer.nv - 3  # The ball joint comes last.
    data.qpos[:n] = q = rng.normal(size=n) / 3
    mujoco.mj_forward(peer, data)
    mass = np.zeros((peer.nv, peer.nv))
    for column, unit in zip(mass, np.eye(peer.nv), strict=True):
        mujoco.mj_mulM(peer, data, column, unit)
    with jax.disable_jit():
        ours = model.link_mass_matrix(q) + np.diag(model.rotor)
    np.testing.assert_allclose(ours, mass[:n, :n], atol=1e-9)
    np.testing.assert_allclose(torque(model, q, 0 * q, 0 * q), data.qfrc_bias[:n], atol=1e-9)

    # Each control at one end of its range gives that end of the command's range.
    data.qvel[:n], forces = rng.normal(size=n), []
    for end in (-99, 99):
        data.ctrl[peer.actuator_ctrladr[1:]] = end
        mujoco.mj_forward(peer, data)
        forces.append(data.qfrc_actuator[:n].copy())
    for index, name in enumerate(model.joints):
        law = robot.joints[name].drive.actuator or Actuator("motor", command=(0, 0))
        wanted = np.array(law.command)
        if law.kind == "position":
            wanted = law.kp * (wanted - q[index]) - law.kd * data.qvel[index]
        expected = np.sort(forces, axis=0)[:, index]
        np.testing.assert_allclose(np.clip(wanted, *law.torque), expected, atol=1e-9)


def test_a_tendon_over_tied_fingers_drives_the_first(tmp_path):
    end = (
        '<tendon><fixed name="both"><joint joint="a" coef=".5"/><joint joint="b" coef="-1"/>'
        '</fixed></tendon><equality><joint joint1="a" joint2="b" polycoef="0 -.5 0 0 0"/>'
        '</equality><actuator><position tendon="both" kp="100"/></actuator>'
    )
    robot, _ = load_robot(arm(tmp_path, end=end))
    assert robot.movable == ("a",)
    assert robot.joints["a"].drive.actuator.kp == pytest.approx(100 * 2.5**2)


def test_a_joint_with_a_follower_keeps_its_firm_friction(tmp_path):
    robot, _ = load_robot(arm(tmp_path, end='<equality><joint joint1="b" joint2="a"/></equality>'))
    robot = robot.edited(drives={"a": Drive(friction=1, firm=True), "b": Drive(friction=2)})
    assert robot.total_drive("a") == Drive(friction=3, firm=True)


def edited_at_random(robot, seed):
    rng, origins = np.random.default_rng(seed), {}
    for name, joint in robot.joints.items():
        step = np.eye(4)
        step[:3, :3], step[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.normal(size=3) / 9
        origins[name] = joint.origin @ step
    bodies = [link for link in robot.links.values() if link.inertia is not None]
    roots = rng.normal(size=(len(bodies), 4, 6)) * np.array([0.1, 0.1, 0.1, 1])[:, None]
    inertias = inertia.from_pseudo_inertia(roots @ roots.mT)
    return robot.edited(
        origins=origins,
        inertias={link.name: values for link, values in zip(bodies, inertias, strict=True)},
        drives={name: Drive(*rng.uniform(0.1, 1, 5)) for name in robot.movable},
    )


@pytest.mark.parametrize("seed", range(6))
def test_every_edit_reaches_mujoco_through_the_model_file(seed, tmp_path):
    robot, setup = load_robot(write_random_mjcf(tmp_path, seed))
    robot = edited_at_random(robot, seed)
    stored = torquefit.ModelFile(nominal_model(robot, setup), "physical", robot, setup)
    torquefit.save(stored, tmp_path / "model.tqf")
    write_description(
        torquefit.load(tmp_path / "model.tqf").robot, tmp_path / "robot.xml", tree=stored.model.tree
    )
    # MuJoCo finds the principal axes of a full tensor to about 1e-6.
    assert_agrees(robot, setup, peer := in_mujoco(tmp_path / "robot.xml"), atol=1e-4)
    assert [peer.actuator(i).name for i in range(2)] == ["servo", "motor"]
    assert peer.nu == len(robot.movable)
    text = (tmp_path / "robot.xml").read_text()
    assert '<default class="stiff">' in text and "<!-- the arm -->" in text


def test_only_the_changed_values_differ(tmp_path):
    motors = '<actuator><motor joint="a" gear="9"/><position joint="b"/></actuator>'
    original = arm(tmp_path, end=motors).read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "arm.xml").write_bytes(original)
    torquefit.export(tmp_path / "arm.xml", to="mjcf", out=tmp_path / "same.xml")
    assert (tmp_path / "same.xml").read_bytes() == original
    robot, setup = load_robot(tmp_path / "arm.xml")
    robot = robot.edited(drives={"a": Drive(damping=2, friction=3)})
    write_description(robot, tmp_path / "out.xml", tree=nominal_model(robot, setup).tree)
    expected = original.replace(b'damping="1"', b'damping="2" frictionloss="3"')
    assert (tmp_path / "out.xml").read_bytes() == expected


@pytest.mark.parametrize("setting", ['inertiafromgeom="true"', 'settotalmass="7"'])
def test_compiler_settings_do_not_overrule_the_patch(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    robot, setup = load_robot(arm(tmp_path, top=f"<compiler {setting}/>"))
    robot = robot.edited(inertias={"upper": 2 * robot.links["upper"].inertia})
    write_description(robot, tmp_path / "out.xml")
    assert {path.name for path in tmp_path.iterdir()} == {"arm.xml", "out.xml"}
    assert_agrees(robot, setup, in_mujoco(tmp_path / "out.xml"))


def test_a_result_folder_loads_with_its_meshes_and_includes(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/hand.obj").write_text(TETRAHEDRON)
    (tmp_path / "sub/hand.xml").write_text(
        '<mujoco><asset><mesh file="hand.obj" scale="2 1 1"/></asset></mujoco>'
    )
    hand = '<geom type="mesh" mesh="hand" pos=".1 0 0"/>'
    path = arm(tmp_path, hand, top='<include file="sub/hand.xml"/>')
    robot, setup = load_robot(path)
    (shape,) = robot.links["body3"].shapes
    assert (shape.file, *shape.size) == ("sub/hand.obj", 2, 1, 1)
    np.testing.assert_allclose(shape.origin[:3], np.c_[np.eye(3), [0.1, 0, 0]], atol=1e-9)
    write_description(robot, tmp_path / "out/robot.xml", out=tmp_path / "out")
    write_description(robot, tmp_path / "elsewhere/exported.xml")
    (tmp_path / "sub/hand.xml").unlink()
    write_description(robot, tmp_path / "alone.xml")
    for written in ("out/robot.xml", "alone.xml", "elsewhere/exported.xml"):
        assert_agrees(robot, setup, mujoco.MjModel.from_xml_path(str(tmp_path / written)))
    (tmp_path / "sub/hand.obj").unlink()
    with pytest.raises(InputError, match=r"body 'body3' takes its mass from meshes.*hand\.obj"):
        load_robot(tmp_path / "alone.xml")


@pytest.mark.parametrize("driven", ["a", "b"])
def test_a_joint_equality_is_a_mimic_of_the_driven_joint(driven, tmp_path):
    end = '<equality><joint joint1="b" joint2="a" polycoef=".1 -2 0 0 0"/></equality>'
    path = arm(tmp_path, end=f'{end}<actuator><motor joint="{driven}"/></actuator>')
    model = nominal_model(*load_robot(path))
    assert model.joints == (driven,)
    data, spread = mujoco.MjData(peer := in_mujoco(path)), np.array([1, -2.0])
    data.qpos, data.qvel, data.qacc = np.outer([0.3, -0.7, 1.1], spread)
    data.qpos[1] += np.radians(10) + 0.1
    mujoco.mj_inverse(peer, data)
    own = "ab".index(driven)
    motion = (np.array([each[own]]) for each in (data.qpos, data.qvel, data.qacc))
    assert torque(model, *motion)[0] == pytest.approx(data.qfrc_inverse @ spread / spread[own])


def test_what_is_left_out_is_listed_with_its_joints(tmp_path):
    end = (
        '<tendon><fixed name="cable" stiffness="2"><joint joint="a" coef="1"/></fixed></tendon>'
        '<actuator><velocity name="wheel" joint="b"/></actuator>'
    )
    floor = '<geom type="plane" size="1 1 1" pos="0 0 -.2"/>'
    robot, setup = load_robot(arm(tmp_path, base="<freejoint/>", world=floor, end=end))
    assert (robot.movable, setup.collision.floor) == (("a", "b"), -0.2)
    found = [(each.kind, each.joints) for each in robot.omissions]
    assert found == [("force", ("a",)), ("note", ())]


def test_coupled_drives_become_tendons_in_the_users_file(tmp_path):
    robot, setup = load_robot(arm(tmp_path))
    coupling, rotor = np.array([[1, 0], [0.5, 1]]), np.array([0.7, 0.3])
    model = dataclasses.replace(nominal_model(robot, setup), coupling=coupling, rotor=rotor)
    write_mjcf(dataclasses.replace(model, rotor=2 * rotor), robot, tmp_path / "old.xml")
    write_mjcf(model, load_robot(tmp_path / "old.xml")[0], tmp_path / "out.xml")
    data = mujoco.MjData(peer := in_mujoco(tmp_path / "out.xml"))
    data.qacc = [1, 2]
    mujoco.mj_inverse(peer, data)
    expected = model.link_torque(data.qpos, data.qvel, data.qacc) + model.rotor_matrix() @ data.qacc
    np.testing.assert_allclose(data.qfrc_inverse, expected, atol=1e-9)


@needs_mujoco_4
def test_generated_bodies_are_written_out_with_their_geoms_and_meshes(tmp_path, caplog):
    (tmp_path / "tool/assets").mkdir(parents=True)
    (tmp_path / "tool/assets/tip.obj").write_text(TETRAHEDRON)
    (tmp_path / "tool/tool.xml").write_text(
        '<mujoco><compiler angle="radian" meshdir="assets"/><asset><mesh file="tip.obj"/></asset>'
        '<worldbody><body name="tip" euler="0 1 0"><joint/><geom type="mesh" mesh="tip"/></body>'
        "</worldbody></mujoco>"
    )
    finger = '<body name="f"><joint name="k" axis="1 0 0"/><geom size=".02" pos="0 .1 0"/></body>'
    hand = f'<geom size=".05"/><replicate count="2" offset=".1 0 0">{finger}</replicate>'
    hand += '<attach model="tool" body="tip" prefix="tool/"/>'
    top = '<asset><model name="tool" file="tool/tool.xml"/></asset>'
    robot, setup = load_robot(path := arm(tmp_path, hand, top=top))
    robot = robot.edited(drives={"k1": Drive(damping=4.0)})
    write_description(robot, tmp_path / "far/out.xml", tree=nominal_model(robot, setup).tree)
    before, after = (mujoco.MjModel.from_xml_path(str(x)) for x in (path, tmp_path / "far/out.xml"))
    assert "cannot be patched" not in caplog.text
    assert (after.ngeom, after.nmesh, after.joint("k1").damping) == (before.ngeom, 1, 4)
    assert_agrees(robot, setup, after, atol=1e-5)


def test_pinocchio_finds_an_mjcf_in_its_urdf(tmp_path):
    path = write_random_mjcf(tmp_path, 1)
    torquefit.export(path, to="urdf", out=tmp_path / "robot.urdf")
    model = nominal_model(*load_robot(path))
    peer = pinocchio.buildModelFromUrdf(str(tmp_path / "robot.urdf"))
    places = [peer.joints[peer.getJointId(name)].idx_v for name in model.joints]
    q = np.zeros(peer.nv)
    q[places] = own = np.random.default_rng(0).normal(size=peer.nv)
    mass = pinocchio.crba(
        peer, peer.createData(), pinocchio.integrate(peer, pinocchio.neutral(peer), q)
    )
    np.testing.assert_allclose(mass[np.ix_(places, places)], model.link_mass_matrix(own), atol=1e-9)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": '<include file="gone.xml"/>'}, "includes 'gone.xml', which is missing"),
        ({"top": '<include file="arm.xml"/>'}, "includes arm.xml twice"),
        ({"base": '<joint dampng="1"/>'}, "MuJoCo refuses it.*dampng"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(parts, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_robot(arm(tmp_path, **parts))


@pytest.mark.parametrize(("name", "joints"), [("so101/so101.xml", 6), ("go2/go2.xml", 12)])
def test_published_files_are_read_without_their_meshes_and_come_back_whole(
    name, joints, data, tmp_path
):
    assert len(load_robot(data / name)[0].movable) == joints
    torquefit.export(data / name, to="mjcf", out=tmp_path / "robot.xml")
    assert (tmp_path / "robot.xml").read_bytes() == (data / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "count", "unnamed"), [("", 2, 11), ("", 3, 21), ('name="body"', 4, 3)]
)
def test_no_unnamed_body_takes_the_name_of_a_replicated_one(tmp_path, name, count, unnamed):
    body = '<body {} pos=".1 0 0"><joint axis="0 1 0"/><geom size="{}" pos=".05 0 0"/>'.format
    world = f'<replicate count="{count}" offset="0 .1 0">{body(name, 0.04)}</body></replicate>'
    world += "".join(body("", 0.02 + k / 500) for k in range(unnamed)) + "</body>" * unnamed
    (path := tmp_path / "a.xml").write_text(f"<mujoco><worldbody>{world}</worldbody></mujoco>")
    model, data = nominal_model(*load_robot(path)), mujoco.MjData(peer := in_mujoco(path))
    data.qpos, data.qvel, data.qacc = motion = np.random.default_rng(0).normal(size=(3, peer.nv))
    mujoco.mj_inverse(peer, data)
    np.testing.assert_allclose(torque(model, *motion), data.qfrc_inverse, rtol=1e-4, atol=1e-5)


def test_equalities_of_followers_tie_and_hold_their_leaders(tmp_path):
    body = '<body><joint name="{}"/><geom size=".1"/></body>'.format
    laws = [("a", "b", ".1 2"), ("c", "d", ".2 -3"), ("a", "c", ".3 .5")]
    ties = "".join(f'<joint joint1="{y}" joint2="{x}" polycoef="{p} 0 0 0"/>' for y, x, p in laws)
    (path := tmp_path / "a.xml").write_text(
        f"<mujoco><worldbody>{''.join(map(body, 'abcde'))}</worldbody>"
        f'<equality>{ties}<joint joint1="a" polycoef=".7 0 0 0 0"/></equality></mujoco>'
    )
    robot, setup = load_robot(path)
    assert robot.movable == ("d", "e")
    laws = [robot.leader(robot.joints[name]) for name in "abcd"]
    held = [law.multiplier * setup.joint(law.joint).lock + law.offset for law in laws]
    assert held == pytest.approx([0.7, 0.3, 0.8, -0.2])
