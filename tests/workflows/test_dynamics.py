import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import torquefit
from tests.robots import TWO_LINK, random_urdf
from torquefit.models import base

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests" / "compatibility" / "models"
MOTION = np.random.default_rng(0).normal(size=(3, 11, 2))


@pytest.fixture(scope="module")
def urdf(tmp_path_factory):
    path = tmp_path_factory.mktemp("dynamics") / "arm.urdf"
    path.write_text(TWO_LINK)
    return path


@pytest.fixture(scope="module")
def arm(urdf):
    return torquefit.dynamics(urdf)


def test_a_tree_with_rotors_and_a_locked_joint_agrees_with_pinocchio(tmp_path):
    text = random_urdf(1, 5, ("revolute", "prismatic"))
    (tmp_path / "tree.urdf").write_text(text)
    full = pin.buildModelFromXML(text)
    peer = pin.buildReducedModel(full, [full.getJointId("j2")], pin.neutral(full))
    peer.armature[:] = 0.3
    order, data, frame = [2, 0, 3, 1], peer.createData(), peer.getFrameId("l5")
    names = [peer.names[i + 1] for i in order]
    setup = {"joints": {name: {"rotor_inertia": 0.003, "gear": 10} for name in names}}
    tree = torquefit.dynamics(tmp_path / "tree.urdf", names, setup=setup)
    motion = np.random.default_rng(0).normal(size=(3, 6, 4))
    q, qd, x = rows = motion[..., order]
    sample, square = motion[:, -1], np.ix_(order, order)

    def check(ours, theirs):
        assert_allclose(ours[-1], theirs, atol=1e-9)

    check(tree.inverse_dynamics(*rows), pin.rnea(peer, data, *sample)[order])
    check(tree.forward_dynamics(*rows), pin.aba(peer, data, *sample)[order])
    check(tree.gravity(q), pin.computeGeneralizedGravity(peer, data, sample[0])[order])
    check(tree.mass_matrix(q), pin.crba(peer, data, sample[0])[square])
    regressor = pin.computeJointTorqueRegressor(peer, data, *sample).reshape(4, 4, 10)
    check(tree.regressor(*rows), regressor[square].reshape(4, 40))
    links = tree.regressor(*rows) @ tree.inertial_parameters
    assert_allclose(links + 0.3 * x, tree.inverse_dynamics(q, qd, x))
    for ours, theirs in (
        (tree.inverse_dynamics_derivatives, pin.computeRNEADerivatives),
        (tree.forward_dynamics_derivatives, pin.computeABADerivatives),
    ):
        for own, expected in zip(ours(*rows), theirs(peer, data, *sample), strict=True):
            check(own, expected[square])
    jacobian = pin.computeFrameJacobian(peer, data, sample[0], frame, pin.LOCAL_WORLD_ALIGNED)
    check(tree.jacobian(q, "l5"), jacobian[:, order])
    pin.framesForwardKinematics(peer, data, sample[0])
    check(tree.pose(q, "l5"), data.oMf[frame].homogeneous)


def test_samples_rows_and_threads_give_the_same_bits(arm, urdf):
    rows = np.random.default_rng(0).normal(size=(3, 30_001, 2))
    tau = arm.inverse_dynamics(*rows)
    for threads in (1, 3):
        other = pickle.loads(pickle.dumps(torquefit.dynamics(urdf, threads=threads)))
        assert_array_equal(other.inverse_dynamics(*rows), tau)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(arm.inverse_dynamics, *rows[:, :3000])), tau[:3000])
    q, qd, qdd = rows[:, :5]
    assert_array_equal(arm.inverse_dynamics(q[0].tolist(), qd, np.asfortranarray(qdd))[0], tau[0])
    assert_array_equal(arm.inverse_dynamics([1, 2], (0, 0), [0, 0]), arm.gravity(np.array([1, 2])))
    assert arm.inverse_dynamics(*rows[:, :0]).shape == (0, 2)


@pytest.mark.parametrize("compiler", ["cc", "none"])
def test_single_precision(arm, urdf, compiler, monkeypatch):
    expected = arm.inverse_dynamics(*MOTION)
    monkeypatch.setenv("TORQUEFIT_CC", compiler)
    single = torquefit.dynamics(urdf, dtype="float32")
    for rows in (slice(None), 3):
        tau = single.inverse_dynamics(*MOTION[:, rows])
        assert_allclose(tau, expected[rows].astype(np.float32), atol=1e-4, strict=True)


def test_methods_are_pure_functions_in_the_users_float32_jax(arm):
    assert not jax.config.jax_enable_x64
    q, qd, qdd = MOTION
    for function in (jax.jit(arm.inverse_dynamics), jax.vmap(arm.inverse_dynamics)):
        assert_allclose(function(*MOTION), arm.inverse_dynamics(*MOTION), atol=1e-4)

    def torque(mass):
        return arm.with_parameters({"lower.mass": mass}).inverse_dynamics(q, qd[0], qdd)

    column = arm.regressor(q, qd[0], qdd)[..., 10]
    assert_allclose(jax.jit(jax.jacfwd(torque))(2.0), column, atol=1e-4)
    assert_allclose(torque(3.0) - arm.inverse_dynamics(q, qd[0], qdd), column)
    assert arm.parameters["lower.mass"] == 2


def test_tracing_in_float32_leaves_the_compiled_code_exact(arm, urdf):
    other = torquefit.dynamics(urdf)
    held = jax.make_jaxpr(other.inverse_dynamics)(*MOTION)
    assert held.out_avals[0].dtype == np.float32
    assert_array_equal(other.inverse_dynamics(*MOTION), arm.inverse_dynamics(*MOTION))


def test_memory_is_settled_or_follows_the_time(urdf):
    friction = {"memory": 2.0, "presliding": 0.05}
    arm = torquefit.dynamics(urdf, setup={"joints": {"elbow": {"friction": friction}}})
    time, q, qd, qdd = np.arange(11) / 10, MOTION[0], np.array([0.0, -0.2]), np.zeros(2)
    rigid = arm.inverse_dynamics(q, qd, qdd)
    assert_allclose(arm.torque(q, qd, qdd) - rigid, np.tile([0, -2], (11, 1)), atol=1e-12)
    along = arm.torque(q, qd, qdd, time=time)
    assert_allclose((along - rigid)[:, 1], -2 * (1 - np.exp(-0.2 * time / 0.05)), atol=1e-12)
    assert_allclose(jax.jit(lambda q: arm.torque(q, qd, qdd, time=time))(q), along, atol=1e-4)
    state = arm.initial_state()
    for row, dt in enumerate(np.diff(time, prepend=0)):
        state, tau = arm.step(state, q[row], qd, qdd, dt)
        assert_allclose(tau, along[row])


@pytest.mark.parametrize("name", ["physical", "hybrid"])
def test_a_fitted_model_gives_what_predict_does(name, monkeypatch):
    stored = torquefit.load(MODELS / f"{name}.tqf")
    assert len(repr(stored)) + len(repr(stored.model)) < 200
    time, (q, qd, qdd) = np.arange(11) / 100, 0.3 * MOTION
    extra = {"qddd": 0 * q, "qdddd": 0 * q}
    log = {"time": time, "q": q, "qd": qd, "qdd": qdd, **extra}
    expected = torquefit.predict(stored, log).to_numpy()[:, 1:]
    backwards = torquefit.dynamics(stored, stored.model.joints[::-1])
    tau = backwards.torque(q[:, ::-1], qd[:, ::-1], qdd[:, ::-1], time=time)
    assert_allclose(tau[:, ::-1], expected, atol=1e-9)
    monkeypatch.setattr(base, "_LONG_LOG", 0)
    monkeypatch.setattr(base, "_STATE_CELLS", 30)
    assert_allclose(torquefit.predict(stored, log).to_numpy()[:, 1:], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda arm, _: arm.gravity(np.ones(3)), r"q has the shape \(3,\)"),
        (lambda arm, _: arm.gravity(np.ones((2, 5))), r"rows, \(rows, 2\)"),
        (lambda arm, _: arm.gravity(["a", "b"]), "q is not an array"),
        (lambda arm, _: arm.inverse_dynamics(*MOTION[:2], MOTION[2, :4]), "qdd has 4"),
        (lambda arm, _: arm.pose(np.ones(2), "tol"), "Did you mean 'tool'"),
        (lambda arm, _: arm.torque(*MOTION, temp=MOTION[0]), "unknown signal"),
        (lambda arm, _: arm.torque(*MOTION, time=-np.arange(11)), "never fall"),
        (lambda arm, _: arm.with_parameters({"lower.mas": 1}), "'lower.mass'"),
        (lambda _, urdf: torquefit.dynamics(urdf, ["elbow", "elbow"]), "only once"),
        (lambda _, urdf: torquefit.dynamics(urdf, threads=0), "threads"),
        (lambda *_: torquefit.dynamics(MODELS / "learn-mlp.tqf"), "has no robot"),
    ],
)
def test_bad_input_is_named(arm, urdf, call, words):
    with pytest.raises(torquefit.InputError, match=words):
        call(arm, urdf)


def test_the_examples_in_the_manual_run():
    page = (ROOT / "docs" / "dynamics.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert_allclose(names["recovered"], names["qdd"], atol=1e-8)
    assert names["slope"] != 0
