"""Whatever the user's MJCF holds, plain MuJoCo finds the meant robot in the file that we write."""

import runpy
from dataclasses import replace

import mujoco
import numpy as np
import pytest

import torquefit
from tests.mujoco_versions import needs_mujoco_4
from torquefit.errors import JobError
from torquefit.estimation.runs import Run
from torquefit.exports import mjcf_patch, servo_mjcf, urdf_patch
from torquefit.exports.description import write_description
from torquefit.exports.file_score import file_torque
from torquefit.exports.identified import identified_robot
from torquefit.logs.motion import Motion
from torquefit.logs.read import read_recording
from torquefit.mechanics.friction import Friction
from torquefit.models.nominal import nominal_model
from torquefit.models.servo import Servos
from torquefit.robot.load import load_robot
from torquefit.servo.stated import stated_model

pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass")

JOINTS = ("a", "b")
ARM = """<mujoco><compiler angle="radian" {compiler}/>
<option {option}><flag {flags}/></option>{top}
<default><joint axis="0 1 0" range="-3 3" {joint}/>{defaults}
  <geom type="capsule" size="0.02" contype="0" conaffinity="0"/></default>
<worldbody><body name="upper" {body}><joint name="a"/>{extra}<geom {rod}/>
  <body name="fore" pos="0.2 0 0"><joint name="b"/><geom {rod}/>{hand}</body>
</body></worldbody>{end}</mujoco>"""
PLAIN = dict.fromkeys(["compiler", "option", "flags", "top", "joint", "defaults"], "")
PLAIN |= dict.fromkeys(["body", "extra", "hand", "end"], "") | {
    "rod": 'fromto="0 0 0 .2 0 0" mass=".4"'
}
PLUGIN = """<extension><plugin plugin="mujoco.pid"><instance name="{0}">
<config key="kp" value="20"/></instance></plugin></extension>"""
ACTUATORS = [
    "",
    '<motor name="{0}" joint="{0}" gear="40"/>',
    '<motor name="{0}" joint="{0}" armature="0.1" damping="2" group="3"/>',
    '<position name="{0}" joint="{0}" kp="30" gear="2" ctrlrange="-0.2 0.2"/>',
    '<position name="{0}" joint="{0}" kp="30" timeconst="0.05" delay="0.01" nsample="6"/>',
    '<velocity name="v{0}" joint="{0}" kv="3"/><position name="{0}" joint="{0}" kp="30"/>',
    '<pid name="{0}" joint="{0}" kp="9" ki="4" input="pos vel ff"/>',
    '<dcmotor name="{0}" joint="{0}" motorconst="0.9" resistance="2" lugre="90 1 1 2 0.1"/>',
    '<intvelocity name="{0}" joint="{0}" kp="30" actrange="-2 2"/>',
    '<general name="{0}" joint="{0}" dyntype="filter" dynprm="0.1"/>',
    '<position name="{0}" tendon="t{0}" kp="30" armature="0.05"/>',
    '<plugin name="{0}" joint="{0}" plugin="mujoco.pid" instance="{0}" ctrlrange="-1 1"/>',
]
DEFAULTS = [
    '<general gear="3" armature="0.02" damping="0.5"/>',
    '<position timeconst="0.04" dampratio="1"/>',
    '<position inheritrange="0.1"/>',
    '<motor ctrlrange="-900 900" group="3"/>',
]
CHOICES = {
    "compiler": [
        *('inertiafromgeom="true"', 'settotalmass="5"', 'fusestatic="true"'),
        *('boundmass="0.8" boundinertia="0.01"', 'balanceinertia="true"'),
    ],
    "option": [
        *('integrator="RK4"', 'integrator="implicitfast"', 'actuatorgroupdisable="0 3"'),
        'density="1000" viscosity="0.5"',
    ],
    "flags": [
        *('damper="disable" constraint="disable"', 'frictionloss="disable"', 'actuation="disable"'),
        *('spring="disable" damper="disable"', 'equality="disable"', 'invdiscrete="enable"'),
    ],
    "joint": ['springdamper="0.1 1"', 'damping="1 0.5 0.2"', 'armature="0.5" frictionloss="2"'],
    "defaults": DEFAULTS,
    "body": ['gravcomp="1"'],
    "extra": ['<joint name="play" range="-0.02 0.02" armature="0.01"/>'],
    "hand": ['<body pos="0.2 0 0"><geom type="sphere" mass="0.1"/></body>'],
}
TRUE = {"armature": 0.03, "damping": 0.4, "friction": 0.05}


def varied(folder, seed):
    """Every kind of actuator comes up within six seeds, among other things drawn by chance."""
    rng = np.random.default_rng(seed)
    parts = PLAIN | {key: rng.choice(x) for key, x in CHOICES.items() if rng.random() < 0.5}
    own = [ACTUATORS[(2 * seed + i + seed // 6) % len(ACTUATORS)] for i in range(2)]
    if "inheritrange" in parts["defaults"] and any(x in str(own) for x in ("range", "tendon")):
        parts["defaults"] = ""
    pairs = list(zip(own, JOINTS, strict=True))
    parts["top"] = "".join(PLUGIN.format(j) for x, j in pairs if "plugin" in x)
    loss = rng.choice(["", 'damping="0.3" stiffness="2"'])
    tendons = (f'<fixed name="t{j}" {loss}><joint joint="{j}" coef="2"/></fixed>' for j in JOINTS)
    names = [name for x, j in pairs for name in (j, f"v{j}") if f'name="{name}"' in x]
    sensors = "".join(f'<actuatorfrc actuator="{name}"/>' for name in names)
    pose = "0.3 0 -0.4" if parts["extra"] else "0.3 -0.4"
    parts["end"] = f"""<tendon>{"".join(tendons)}</tendon><sensor>{sensors}</sensor>
        <actuator>{"".join(x.format(j) for x, j in pairs)}</actuator>
        <keyframe><key qpos="{pose}"/></keyframe>"""
    if seed % 2:
        (folder / "drives.xml").write_text(f"<mujoco>{parts['end']}</mujoco>")
        parts["end"] = '<include file="drives.xml"/>'
    (folder / "arm.xml").write_text(ARM.format(**parts))
    return folder / "arm.xml"


def true_arm(described, actuators="", firm=""):
    """Nothing but the true values, with links a fifth heavier than MuJoCo finds `described`."""
    stated = mujoco.MjSpec.from_file(str(described))
    stated.compiler.fusestatic = False
    stated = stated.compile()
    parts = PLAIN | {"joint": f'armature="0.03" damping="0.4" frictionloss="0.05" {firm}'}
    parts |= {"end": f"<actuator>{actuators}</actuator>"}
    parts |= {"hand": CHOICES["hand"][0] * (stated.nbody > 3)}
    model = mujoco.MjModel.from_xml_string(ARM.format(**parts))
    model.body_mass[:], model.body_inertia[:] = 1.2 * stated.body_mass, 1.2 * stated.body_inertia
    model.opt.integrator = stated.opt.integrator
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def inverse(model, motion):
    data, own, rows = mujoco.MjData(model), [model.joint(j).id for j in JOINTS], []
    for data.qpos[own], data.qvel[own], data.qacc[own] in zip(*motion, strict=True):
        mujoco.mj_inverse(model, data)
        rows.append(data.qfrc_inverse[own])
    return np.array(rows)


@pytest.mark.parametrize("seed", range(24))
@needs_mujoco_4
def test_a_torque_models_file_gives_the_stated_torque(seed, tmp_path, caplog):
    robot, setup = load_robot(path := varied(tmp_path, seed))
    model = nominal_model(robot, setup, JOINTS)
    friction = Friction.of(2, viscous=0.4, coulomb=0.05)
    values = {"rotor": np.full(2, 0.03), "spring": np.zeros(2), "friction": friction}
    model = replace(model, inertia=1.2 * model.inertia, **values)
    write_description(identified_robot(model, robot), tmp_path / "out.xml", tree=model.tree)
    assert "cannot be patched" not in caplog.text

    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    motion = np.random.default_rng(seed).uniform(0.5, 1.5, (3, 20, 2))
    rows = np.arange(20)
    run = Run(rows * 0.01, np.full(20, 0.01), Motion(*motion), motion[0], rows >= 0, 0 * rows)
    found = inverse(peer, motion)
    np.testing.assert_allclose(file_torque(model, robot, "mjcf", [run]), found, atol=1e-9)
    np.testing.assert_allclose(found, inverse(true_arm(path), motion), atol=1e-5)
    assert (peer.nu, peer.na, peer.nhistory) == (2, 0, 0)


def commands(rows=100):
    time = np.arange(rows) / 50
    return time, (0.3, -0.4) + 0.5 * np.sin(time[:, None] * (3, 5))


def servo_model(path, joints=JOINTS, **values):
    robot, setup = load_robot(path)
    time, ref = commands()
    ref = ref[:, : len(joints)]
    columns = {
        f"{kind}_{j}": x for kind in ("ref", "q") for j, x in zip(joints, ref.T, strict=True)
    }
    run = read_recording({"time": time} | columns, robot, setup, need=("ref", "q"), joints=joints)
    servos = Servos.of(len(joints), **{"kp": 10, "kd": 0.1, "mass": 0.2, **TRUE, **values})
    model = stated_model(robot, setup, [run])
    model = replace(model, described=replace(model.described, spring=np.zeros(len(joints))))
    return replace(model, servos=servos, reduced={"mujoco": servos}), robot, run


def replay(model, start=None):
    """As the manual says: a usual reset, the first posture, and angles in `ctrl`."""
    data, own, rows = mujoco.MjData(model), [model.joint(j).id for j in JOINTS], []
    first = getattr(model, "actuator_ctrladr", range(model.nu))  # MuJoCo 3 has one control each.
    controls = [first[model.actuator(j).id] for j in JOINTS]
    data.qpos[own] = data.ctrl[controls] = commands()[1][0]
    if start:
        start(model, data)
    for data.ctrl[controls] in commands()[1]:
        rows.append(data.qpos[own])
        mujoco.mj_step(model, data, round(0.02 / model.opt.timestep))
    return np.array(rows)


SERVOS = "".join(f'<position name="{j}" joint="{j}" kp="10" kv="0.1"/>' for j in JOINTS)


@pytest.mark.parametrize("seed", range(24))
@needs_mujoco_4
def test_a_servos_file_moves_as_stated(seed, tmp_path, caplog):
    model, robot, run = servo_model(path := varied(tmp_path, seed))
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    assert "cannot be patched" not in caplog.text

    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    stated = servo_mjcf.replayed(model, model.servos, robot, [run], full=False)[0]
    np.testing.assert_allclose(stated, replay(peer), atol=1e-9)
    firm = 'solimpfriction="0.9999 0.9999" solreffriction="0.004 1"'
    np.testing.assert_allclose(stated, replay(true_arm(path, SERVOS, firm)), atol=2e-4)
    assert (peer.nu, peer.na, peer.nhistory) == (2, 0, 0)
    np.testing.assert_allclose(sorted(peer.key_ctrl[0]), [-0.4, 0.3])


def plain(folder, **parts):
    (folder / "arm.xml").write_text(ARM.format(**PLAIN | parts))
    return folder / "arm.xml"


@pytest.fixture
def delayed(tmp_path):
    model, robot, run = servo_model(plain(tmp_path, option='gravity="0 0 0"'), delay=0.011)
    servo_mjcf.write_servo_files(model, robot, tmp_path / "robot.xml")
    stated = servo_mjcf.replayed(model, model.servos, robot, [run], full=True)[0]
    return runpy.run_path(str(tmp_path / "robot_full.py")), stated


def test_no_file_jerks_after_a_reset(delayed, tmp_path):
    loader, stated = delayed
    portable = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    for model, start in ((portable, lambda *_: None), (loader["load"]()[0], loader["start"])):
        data = mujoco.MjData(model)
        data.qpos[:] = data.ctrl[:] = 0.75, -1.5
        start(model, data)
        mujoco.mj_step(model, data, 50)
        np.testing.assert_allclose(data.qpos, (0.75, -1.5), atol=1e-12)
    np.testing.assert_allclose(replay(model, start), stated, atol=1e-9)
    assert np.abs(replay(portable) - stated).mean() < 5e-3 < 0.011 * 1.5


def test_mjx_moves_both_files_as_mujoco_does(delayed, tmp_path):
    mjx = pytest.importorskip("mujoco.mjx")
    import jax

    (loader, stated), ref = delayed, commands()[1]
    portable = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))

    @jax.jit
    def run(model, data, buffered):
        def step(carry, command):
            buffer, late = loader["delayed"](carry[1], command, 0.002)
            after = mjx.step(model, carry[0].replace(ctrl=jax.numpy.where(buffered, late, command)))
            return (after, buffer), carry[0].qpos

        start = data, loader["new_buffer"](data.qpos, 0.002)
        return jax.lax.scan(step, start, np.repeat(ref, 10, axis=0).astype(data.qpos.dtype))[1][
            ::10
        ]

    for model, buffered, expected in (
        (portable, 0, replay(portable)),
        (loader["load"]()[0], 1, stated),
    ):
        data = mjx.make_data(model)
        found = run(mjx.put_model(model), data.replace(qpos=data.qpos + ref[0]), buffered)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_grippers_tendon_gets_the_gain(tmp_path):
    end = """<tendon><fixed name="both"><joint joint="a" coef="0.25"/><joint joint="b" coef="0.25"/>
        </fixed></tendon><equality><joint joint1="a" joint2="b"/></equality>
        <actuator><position name="grip" tendon="both" kp="100"/></actuator>"""
    model, robot, _ = servo_model(plain(tmp_path, end=end), ("a",))
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    data = mujoco.MjData(peer := mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml")))
    data.qpos[:], data.actuator("grip").ctrl = 0.1, 0.3
    mujoco.mj_forward(peer, data)
    np.testing.assert_allclose(data.qfrc_actuator, [1, 1])


def test_another_mechanism_stays_free(tmp_path):
    finger = '<body><joint name="{}" armature="0.01"/><geom type="sphere" mass="0.001"/>{}</body>'
    hand = finger.format("knuckle", finger.format("tip", ""))
    end = '<actuator><position name="grip" joint="knuckle" ctrlrange="0 1"/></actuator>'
    model, robot, run = servo_model(plain(tmp_path, hand=hand, end=end))
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    assert ([peer.actuator(i).name for i in range(peer.nu)], peer.neq) == (["grip", "a", "b"], 0)
    stated = servo_mjcf.replayed(model, model.servos, robot, [run], full=False)[0]
    peer.dof_frictionloss[2:] = 1.0  # The fit took the gripper to stand still.
    np.testing.assert_allclose(stated, replay(peer), atol=2e-5)


def assert_freed_by_one_exclude(tmp_path):
    model, robot, run = servo_model(tmp_path / "arm.xml")
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    stated = servo_mjcf.replayed(model, model.servos, robot, [run], full=False)[0]
    np.testing.assert_allclose(stated, replay(peer), atol=1e-9)
    assert peer.nexclude == 1


@pytest.mark.parametrize("base", ["{}", "<body>{}</body>"])
def test_a_base_that_overlaps_the_first_link_does_not_jam_it(base, tmp_path):
    base = base.format('<geom type="sphere" size="0.05" pos="0 0 -0.03"/>')
    text = plain(tmp_path).read_text().replace('contype="0" conaffinity="0"', "")
    (tmp_path / "arm.xml").write_text(text.replace("<worldbody>", f"<worldbody>{base}"))
    assert_freed_by_one_exclude(tmp_path)


def test_a_floor_that_the_first_link_always_touches_does_not_jam_it(tmp_path):
    text = plain(tmp_path).read_text().replace('contype="0" conaffinity="0"', "")
    floor = '<worldbody><geom type="plane" size="1 1 1"/>'
    text = text.replace("<worldbody>", floor).replace('name="a"/>', 'name="a" axis="0 0 1"/>')
    text = text.replace('pos="0.2 0 0"', 'pos="0.2 0 0.3"')
    (tmp_path / "arm.xml").write_text(text)
    assert_freed_by_one_exclude(tmp_path)


@pytest.mark.parametrize("gear", ["0 0 1 0 0 0", "1 0 0 0 0 0"])
def test_an_actuator_on_a_site_does_not_stay_beside_the_servos(gear, tmp_path):
    end = f'<actuator><velocity name="brake" site="tip" gear="{gear}" kv="50"/>{SERVOS}</actuator>'
    path = plain(tmp_path, hand='<site name="tip" pos="0.2 0 0"/>', end=end)
    model, robot, _ = servo_model(path)
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    assert [peer.actuator(i).name for i in range(peer.nu)] == [*JOINTS]
    firm = 'solimpfriction="0.9999 0.9999" solreffriction="0.004 1"'
    np.testing.assert_allclose(replay(peer), replay(true_arm(path, SERVOS, firm)), atol=2e-4)


@needs_mujoco_4
def test_a_keyframe_commands_its_posture_to_servos_with_a_torque_speed_line(tmp_path):
    path = plain(tmp_path, end='<keyframe><key qpos="0.3 -0.4"/></keyframe>')
    model, robot, _ = servo_model(path, saturation_torque=5.0, no_load_speed=6.0)
    model = replace(model, reduced=model.reduced | {servo_mjcf.FULL: model.servos})
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    full = tmp_path / "out_full.xml"
    assert "<dcmotor" in full.read_text()
    np.testing.assert_allclose(mujoco.MjModel.from_xml_path(str(full)).key_ctrl[0], [0.3, -0.4])


@pytest.mark.parametrize("stated", [{}, {"gravity": [0, 0, -9.81]}])
def test_gravity_acts_though_the_file_switched_it_off(tmp_path, stated):
    path = plain(tmp_path, flags='gravity="disable"')
    robot, setup = load_robot(path, stated)
    model = nominal_model(robot, setup)
    write_description(identified_robot(model, robot), tmp_path / "out.xml", tree=model.tree)
    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    holding = -9.81 * 0.4 * np.array([0.1 + 0.3, 0.1])
    np.testing.assert_allclose(inverse(peer, np.zeros((3, 1, 2)))[0], holding)


def test_a_base_that_is_welded_to_the_world_stands_as_still_as_scored(tmp_path):
    text = plain(tmp_path, end='<equality><weld body1="base"/></equality>').read_text()
    base = '<worldbody><body name="base"><freejoint/><geom type="sphere" size="0.05" mass="3"/>'
    text = text.replace("<worldbody>", base).replace("</worldbody>", "</body></worldbody>")
    (tmp_path / "arm.xml").write_text(text)
    model, robot, _ = servo_model(tmp_path / "arm.xml")
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    data = mujoco.MjData(peer := mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml")))
    data.ctrl = 0.5, -0.5
    mujoco.mj_step(peer, data, 100)
    np.testing.assert_allclose(data.qpos[:7], peer.qpos0[:7], atol=1e-4)


def test_assets_outside_the_descriptions_folder_come_along(tmp_path):
    for name in ("meshes", "mjcf"):
        (tmp_path / name).mkdir()
    faces = "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (tmp_path / "meshes/hand.obj").write_text(f"v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\n{faces}")
    parts = {"compiler": 'meshdir="../meshes"', "top": '<asset><mesh file="hand.obj"/></asset>'}
    path = plain(tmp_path / "mjcf", **parts, hand='<body><geom type="mesh" mesh="hand"/></body>')
    torquefit.export(path, to="mjcf", out=tmp_path / "far/away/robot.xml")
    first, second = (
        mujoco.MjModel.from_xml_path(str(x)) for x in (path, tmp_path / "far/away/robot.xml")
    )
    np.testing.assert_allclose(second.body_mass, first.body_mass)
    assert second.nmesh == 1


def test_a_step_too_coarse_for_the_servos_is_refined(tmp_path):
    path = plain(tmp_path, option='timestep="0.02"')
    model, robot, _ = servo_model(path, kp=2000, kd=30)
    servo_mjcf.write_servo_files(model, robot, tmp_path / "out.xml")
    found = replay(mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml")))
    assert np.abs(found - commands()[1]).max() < 0.1


def test_a_file_that_differs_from_what_was_meant_is_not_delivered(tmp_path, monkeypatch, caplog):
    robot, setup = load_robot(plain(tmp_path))
    model = nominal_model(robot, setup)
    meant = identified_robot(replace(model, inertia=1.01 * model.inertia), robot)
    monkeypatch.setattr(mjcf_patch, "_set_inertias", lambda *_: None)
    write_description(meant, tmp_path / "out.xml", tree=model.tree)
    assert "cannot be patched, as the static torque of a" in caplog.text
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml")).body_mass[1] == pytest.approx(
        0.404
    )

    torquefit.export(robot, to="urdf", out=tmp_path / "arm.urdf")
    robot = load_robot(tmp_path / "arm.urdf")[0]
    monkeypatch.setattr(urdf_patch, "_set_inertial", lambda *_: None)
    with pytest.raises(JobError, match="not delivered, as the inertia of upper"):
        write_description(
            robot.edited(inertias={"upper": 1.01 * model.inertia[0]}), tmp_path / "b.urdf"
        )
    assert not (tmp_path / "b.urdf").exists()


def test_a_torque_limit_that_the_logs_disprove_does_not_overrule_the_fit(tmp_path):
    weak = SERVOS.replace("/>", ' forcerange="-0.8 0.8"/>')
    path = plain(tmp_path, end=f"<actuator>{weak}</actuator>")
    (time, ref), q = commands(), replay(true_arm(path, SERVOS))
    log = {f"{k}_{j}": x[:, i] for k, x in (("ref", ref), ("q", q)) for i, j in enumerate(JOINTS)}
    torquefit.fit(path, {"time": time} | log, out=tmp_path / "out")
    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out/robot.xml"))
    assert np.abs(replay(peer) - q).mean() < 1e-3
