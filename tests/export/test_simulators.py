"""The whole model in other simulators: the MuJoCo plugin, the batched drives and a servo's FMU."""

import ctypes
import json
import runpy
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import fmpy
import jax
import mujoco
import numpy as np
import pytest
from mujoco import rollout
from scipy.linalg import block_diag

import torquefit
from benchmarks.exports import mujoco_torque
from tests.export.test_written_mjcf import JOINTS, commands, plain, replay, servo_model
from tests.mujoco_versions import needs_mujoco_4
from torquefit import files
from torquefit.estimation.posterior import Posterior
from torquefit.estimation.runs import Run
from torquefit.exports import servo_mjcf
from torquefit.exports.plugin import LIBRARY
from torquefit.exports.servo_isaac import isaac_configuration, isaac_values
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot
from torquefit.servo.replay import Replay

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

TERMS = {"delay": 0.011, "load_friction": 0.3, "dead_band": 0.01, "target_speed": 2.0, "ki": 8.0}
TERMS |= {"torque_limit": 1.8, "gravity_compensation": 0.5, "zero": 0.1, "back_emf": 0.1}
DT = 0.002


@pytest.fixture(scope="module")
@float64
def servos(tmp_path_factory):
    """A model file with terms that no MJCF has, its folder, and its own motion for `commands`."""
    folder = tmp_path_factory.mktemp("servos")
    model, robot, run = servo_model(plain(folder), **TERMS)
    model = replace(model, step=0.001)
    stored = torquefit.ModelFile(model, "servo", robot)
    return stored, folder, Replay(model).predict(model, [run])[0]


def with_plugin(stored, folder):
    assert torquefit.export(stored, to="mujoco", out=folder) == []
    mujoco.mj_loadPluginLibrary(str(folder / LIBRARY))
    return mujoco.MjModel.from_xml_path(str(folder / "robot.xml"))


@pytest.fixture(scope="module")
def plugged(servos):
    return with_plugin(servos[0], servos[1] / "plugin")


@needs_mujoco_4
def test_the_plugin_moves_servos_as_the_model_does(servos, plugged):
    stored, folder, expected = servos
    torquefit.export(stored, to="mjcf", out=folder / "robot.xml")
    without = replay(mujoco.MjModel.from_xml_path(str(folder / "robot.xml")))
    assert (
        np.abs(replay(plugged) - expected).mean() < 1.5e-3 < np.abs(without - expected).mean() / 10
    )


@needs_mujoco_4
def test_the_plugins_file_has_no_stop_that_the_logs_disprove(servos, tmp_path):
    stored = servos[0]
    wider = replace(stored, model=replace(stored.model, ranges=(("a", -3.5, 3.0),)))
    np.testing.assert_allclose(with_plugin(wider, tmp_path).jnt_range, [[-3.5, 3], [-3, 3]])


@needs_mujoco_4
def test_the_plugins_state_is_mujocos(plugged):
    """So a rollout can go on from the middle of another, and `mj_forward` changes nothing."""
    data, kind = mujoco.MjData(plugged), mujoco.mjtState.mjSTATE_FULLPHYSICS
    start, ref = (
        np.zeros(mujoco.mj_stateSize(plugged, kind)),
        np.repeat(commands(20)[1], 10, axis=0),
    )
    whole = rollout.rollout(plugged, data, start, ref)[0][0]
    rest = rollout.rollout(plugged, mujoco.MjData(plugged), whole[99], ref[100:])[0][0]
    np.testing.assert_allclose(rest[-1, :5], whole[-1, :5], atol=1e-7)
    mujoco.mj_resetData(plugged, data)
    for data.ctrl in ref:
        mujoco.mj_forward(plugged, data)
        mujoco.mj_step(plugged, data)
    np.testing.assert_allclose(data.qpos, whole[-1, 1:3], atol=1e-7)


@pytest.mark.parametrize("kind", ["plugin", "loop"])
@needs_mujoco_4
def test_a_contact_counts_in_the_load(kind, servos, plugged):
    """The forearm presses on a stop, and friction grows with what the first gear transmits."""
    stored, folder, _ = servos
    if kind == "loop":
        torquefit.export(stored, to="c", out=folder / "c")
        torquefit.export(stored, to="mjcf", out=folder / "loop.xml")
    spec = mujoco.MjSpec.from_file(
        str(folder / ("loop.xml" if kind == "loop" else "plugin/robot.xml"))
    )
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.02] * 3, conaffinity=1, pos=[0.25, 0, 0.05]
    )
    spec.body("fore").geoms[0].contype, spec.option.gravity = 1, [0, 0, 0]
    data = mujoco.MjData(model := spec.compile())
    data.ctrl = -0.5, 0
    servo = (
        runpy.run_path(str(folder / "c/mujoco_servo.py"))["attach"](model, data)
        if kind == "loop"
        else id
    )
    for _ in range(1000):
        servo(data.ctrl)
        mujoco.mj_step(model, data)
    pressing = data.qfrc_constraint[0] - data.efc_force[0]
    assert data.ncon and pressing > 0.5
    assert data.efc_frictionloss[0] == pytest.approx(0.05 + 0.3 * pressing, rel=0.1)


@pytest.fixture(scope="module")
@float64
def geared(tmp_path_factory):
    """A torque model with coupled drives and much that no MJCF has, and a run with its torque."""
    folder = tmp_path_factory.mktemp("geared")
    robot, setup = load_robot(plain(folder))
    friction = Friction.of(
        2,
        viscous=0.2,
        coulomb=0.1,
        load=0.2,
        memory=0.1,
        presliding=0.01,
        degressive=0.2,
        offset=0.3,
    )
    changes = {"coupling": np.array([[1, 0], [0.5, 1]]), "ripple": np.full((2, 4), 0.05)}
    model = replace(
        nominal_model(robot, setup), friction=friction, rotor=np.full(2, 0.03), **changes
    )
    time = np.arange(400) / 100
    motion = Motion(
        *(np.sin(time[:, None] * (2, 3) + k * np.pi / 2) * np.power((2, 3), k) for k in range(3))
    )
    dt = np.diff(time, prepend=0)
    tau = Predictor(model).outputs(motion, dt)["tau"]
    run = Run(time, dt, motion, tau, time > 0.2, np.zeros(400, int))
    return torquefit.ModelFile(model, "physical", robot, setup), folder, run


def error_of(torque, run):
    return np.sqrt(np.square(torque - run.tau[run.use]).mean(axis=0)) / run.tau.std(axis=0)


@needs_mujoco_4
def test_the_plugin_takes_a_torque_models_torque(geared):
    stored, folder, run = geared
    with_plugin(stored, folder / "plugin")
    torquefit.export(stored, to="mjcf", out=folder / "robot.xml")
    whole, part = (
        mujoco_torque(folder / x, JOINTS, None, run) for x in ("plugin/robot.xml", "robot.xml")
    )
    assert (error_of(whole, run) < 0.04).all() and error_of(part, run).mean() > 0.08


def batched(stored, folder, library):
    """The exported module, and a function from NumPy's arrays to its own."""
    convert = pytest.importorskip("torch").tensor if library == "torch" else jax.numpy.asarray
    torquefit.export(stored, to=library, out=folder / f"{library}_drives.py")
    assert "import torquefit" not in (folder / f"{library}_drives.py").read_text()
    return runpy.run_path(str(folder / f"{library}_drives.py")), convert


@pytest.mark.parametrize("library", ["jax", "torch"])
@float64
def test_batched_servos_equal_the_c(library, servos):
    stored, folder, _ = servos
    module, convert = batched(stored, folder, library)
    torquefit.export(stored, to="c", out=folder / library)
    c, memory = runpy.run_path(str(folder / library / "mujoco_servo.py"))["build"](), np.zeros(999)
    signals = np.random.default_rng(0).uniform(0.2, 1, (30, 7, 3, 2))
    dtype = {"dtype": convert(signals).dtype}
    values, state = module["fitted"](3, **dtype), module["initial_state"](3, DT, **dtype)
    step = jax.jit(module["step"]) if library == "jax" else module["step"]
    for row, given in enumerate(signals):
        if row in (0, 12):  # The second robot alone starts again.
            c.torquefit_init(ctypes.c_void_p(memory.ctypes.data))
            state = module["reset"](state, convert(np.array([False, True, False])))
        state, effort = step(values, state, *map(convert, given[:4]), DT, *map(convert, given[4:]))
        arrays = np.vstack([given[:, 1], np.zeros((4, 2))])
        own = [ctypes.c_void_p(each.ctypes.data) for each in (memory, *arrays)]
        assert c.torquefit_step(*own[:8], ctypes.c_double(DT), *own[8:]) == 0
        found = [
            np.asarray(effort[key][1]) for key in ("torque", "damping", "friction", "position")
        ]
        np.testing.assert_allclose(found, arrays[7:], rtol=1e-9, atol=1e-9)


def bare(path):
    """MuJoCo's links and rotors of a written file, without anything that the drives add."""
    model = mujoco.MjModel.from_xml_path(str(path))
    for name in ("DAMPER", "FRICTIONLOSS", "ACTUATION", "SPRING"):
        model.opt.disableflags |= getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")
    return model, mujoco.MjData(model)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_one_torque_in_single_precision_moves_servos_as_the_model_does(library, servos):
    stored, folder, expected = servos
    module, convert = batched(stored, folder, library)
    torquefit.export(stored, to="mjcf", out=folder / f"{library}.xml")
    model, data = bare(folder / f"{library}_full.xml")
    data.qpos, rows = expected[0] + TERMS["zero"], []
    if library == "torch":
        drives = module["Drives"](1, DT)
        drives.reset([0], randomise=False)
    else:
        values, state = module["fitted"](1, "float32"), module["initial_state"](1, DT, "float32")
        apply = jax.jit(module["apply"])
    for command in np.repeat(commands()[1], 10, axis=0):
        rows.append(data.qpos - TERMS["zero"])
        given = (convert(x[None].astype("float32")) for x in (command, data.qpos, data.qvel))
        if library == "torch":
            torque = drives(*given)
        else:
            state, torque = apply(values, state, *given, DT)
        data.qfrc_applied = np.asarray(torque)[0]
        mujoco.mj_step(model, data)
    assert np.abs(rows[::10] - expected).mean() < 2e-3


@float64
def test_batched_drives_take_a_torque_models_friction(geared):
    stored, folder, run = geared
    module, _ = batched(stored, folder, "jax")
    torquefit.export(stored, to="mjcf", out=folder / "links.xml")
    model, data = bare(folder / "links.xml")
    values, state, rows = module["fitted"](1), module["initial_state"](1, DT), []
    apply, time = jax.jit(module["apply"]), np.arange(2000) * DT
    data.qpos, data.qvel = run.motion.q[0], run.motion.qd[0]
    for phase in time[:, None] * (2, 3):
        wanted = 1e4 * (np.sin(phase) - data.qpos) + 200 * ((2, 3) * np.cos(phase - DT) - data.qvel)
        mujoco.mj_forward(model, data)
        mujoco.mj_mulM(model, data, command := np.zeros(2), wanted - (4, 9) * np.sin(phase))
        rows.append(command + data.qfrc_bias)
        state, torque = apply(
            values, state, *(np.array([x]) for x in (rows[-1], data.qpos, data.qvel)), DT
        )
        data.qfrc_applied = np.asarray(torque)[0]
        mujoco.mj_step(model, data)
    assert (error_of(np.array(rows)[::5][run.use], run) < 0.06).all()


def test_a_servos_fmu_moves_as_the_model_does(servos):
    stored, folder, expected = servos
    torquefit.export(stored, to="fmu", out=folder / "arm.fmu")
    described = fmpy.read_model_description(folder / "arm.fmu", validate=True)
    fmu = fmpy.instantiate_fmu(fmpy.extract(folder / "arm.fmu", folder / "fmu"), described)
    numbers = {each.name: each.valueReference for each in described.modelVariables}
    ref, q = ([numbers[f"{kind}_{j}"] for j in JOINTS] for kind in ("ref", "q"))
    fmu.enterInitializationMode()
    fmu.setFloat64(ref, commands()[1][0].tolist())
    fmu.exitInitializationMode()
    rows = []
    for time, command in zip(*commands(), strict=True):
        rows.append(fmu.getFloat64(q))
        fmu.setFloat64(ref, command.tolist())
        fmu.doStep(time, 0.02)
    assert np.abs(rows - expected).mean() < 5e-4


@pytest.mark.parametrize(
    ("terms", "kind"),
    [
        ({"ki": 30, "integral_limit": 0.5, "target_speed": 1.5}, "<pid"),
        ({"saturation_torque": 3, "no_load_speed": 4, "torque_limit": 2.5}, "<dcmotor"),
        ({"gravity_compensation": 1}, "gravcomp"),
        ({"friction": 0.3, "friction_cos": -0.3, "friction_sin": 0.4}, "<spatial"),
        (
            {"command_offset": 0.03, "back_emf": 0.5, "torque_limit": 2, "target_speed": 2},
            "<general",
        ),
    ],
)
@float64
@needs_mujoco_4
def test_the_full_mjcf_holds_what_mujocos_actuators_can(terms, kind, tmp_path):
    model, robot, run = servo_model(plain(tmp_path), delay=0.01, **terms)
    servo_mjcf.write_servo_files(model, robot, tmp_path / "robot.xml")
    loader, expected = (
        runpy.run_path(str(tmp_path / "robot_full.py")),
        Replay(model).predict(model, [run])[0],
    )
    assert kind in (tmp_path / "robot_full.xml").read_text()
    assert np.abs(replay(loader["load"]()[0], loader["start"]) - expected).mean() < 3e-3


def test_a_joint_that_was_not_logged_gets_its_twins_servo(tmp_path):
    model, robot, _ = servo_model(plain(tmp_path), ("a",))
    servo_mjcf.write_servo_files(replace(model, copies=(("b", "a"),)), robot, tmp_path / "out.xml")
    peer = mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))
    found = peer.actuator_gainprm[:, 0], peer.dof_armature, peer.body_mass[1:]
    np.testing.assert_allclose(found, [[10, 10], [0.03, 0.03], [0.48, 0.48]])


def test_draws_keep_their_correlations_and_stay_out_of_danger(tmp_path, monkeypatch):
    """The logs show only the ratio of a's gain and damping, and hardly its torque limit."""
    model, robot, _ = servo_model(plain(tmp_path), torque_limit=4, delay=0.01)
    model = replace(model, reduced={"isaac": model.servos})
    values, errors = np.array([[10, 0.4, 4, 0.2], [8, 0.32, 1.8, 0.05]])
    covariance = np.outer(errors, errors) * block_diag([[1, 0.999], [0.999, 1]], 1, 1)
    names = ("a.kp", "a.damping", "a.torque_limit", "b.mass")
    posterior = Posterior(
        names, ("",) * 4, values, values, 0 * values, np.full(4, np.inf), covariance, covariance
    )
    isaac = json.loads(json.dumps(files.plain(isaac_values(model, posterior))))
    drawn = isaac["draws"]["actuators"]["a"]
    assert np.corrcoef(drawn["stiffness"], drawn["viscous_friction"])[0, 1] > 0.98
    lowest, highest = isaac["ranges"]["a"]["actuator_effort_limit"]
    assert 2.79 < lowest < 3.5 and 4.5 < highest < 5.21
    assert np.std(isaac["draws"]["mass_scale"]["fore"]) == pytest.approx(0.05, rel=0.4)

    monkeypatch.setitem(
        sys.modules,
        "isaaclab.actuators",
        SimpleNamespace(DCMotorCfg=None, DelayedPDActuatorCfg=dict),
    )
    exec(isaac_configuration(isaac), pasted := {})
    first = pasted["actuators"](0.005)["servo1"]
    assert (first["joint_names_expr"], first["stiffness"], first["max_delay"]) == (["a"], 10, 2)

    stored = torquefit.ModelFile(model, "servo", robot, about=files.plain(posterior.facts()))
    own = batched(stored, tmp_path, "jax")[0]["draw"](jax.random.key(0), 500)
    assert np.corrcoef(own["kp"][:, 0], own["damping"][:, 0])[0, 1] > 0.8
    assert 2.79 < own["torque_limit"].min() < 3.3 and np.ptp(own["friction"]) > 0.008
