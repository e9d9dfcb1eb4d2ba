import re
from dataclasses import replace

import jax
import mujoco
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.arms_in_motion import GEARBOX, JOINTS, arm, swing
from tests.robots import random_urdf
from torquefit.codegen import native
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.logs.motion import Motion
from torquefit.models.base import Predictor, TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.robot.urdf import parse_urdf
from torquefit.simulation.plant import Inputs, Plant
from torquefit.workflows.simulate import simulate
from torquefit.workflows.sources import load_source

Q, QD = np.array([0.9, -0.4]), np.array([0.5, -1.0])
COUPLED = {"coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [0.3, 1]]}}


def runner(plant, output=lambda state: state.q):
    def step(dt, state, tau):
        state = plant.step(state, Inputs(tau), dt)
        return state, output(state)

    run = native.scan_rows(step)
    return lambda dt, taus, q=Q, qd=QD: run(dt, plant.start(q, qd), taus)[1]


@pytest.mark.parametrize(("integrator", "tolerance"), [("rk4", 1e-10), ("implicit", 2e-5)])
def test_the_rigid_plant_agrees_with_mujoco(integrator, tolerance):
    urdf = random_urdf(3, 4, ("revolute", "prismatic"), tree=False)
    if mujoco.__version__.startswith("3."):
        # MuJoCo 3.5 reads a URDF's inertia without the rotation of its frame.
        urdf = re.sub(r'(<inertial><origin [^>]*) rpy="[^"]*"', r"\1", urdf)
    model = load_source(parse_urdf(urdf, "random"), None).model
    peer = mujoco.MjModel.from_xml_string(urdf)
    peer.opt.timestep, peer.opt.integrator = 5e-4, mujoco.mjtIntegrator.mjINT_RK4
    peer.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data, (q, qd, tau) = mujoco.MjData(peer), np.random.default_rng(0).uniform(-1, 1, (3, 4))
    data.qpos[:], data.qvel[:], data.qfrc_applied[:] = q, qd, tau
    mujoco.mj_step(peer, data, 1000)
    found = runner(Plant(FlexibleJointModel(model), integrator))(
        5e-4, np.tile(tau, (1000, 1)), q, qd
    )[-1]
    assert np.abs(found - q).max() > 0.5
    assert found == pytest.approx(data.qpos, abs=tolerance)


@pytest.mark.parametrize(("integrator", "tolerance"), [("rk4", 1e-7), ("implicit", 1e-4)])
def test_an_elastic_arm_without_friction_keeps_its_energy(integrator, tolerance):
    model = replace(arm(friction={}, **COUPLED).model, ripple=np.arange(8).reshape(2, 4) / 8)
    gears = model.elasticity

    def energy(state):
        torque, half = gears.torque(state.deflection), gears.inverse_sharpness / 2
        log_cosh = jax.numpy.logaddexp(half * torque, -half * torque) - np.log(2)
        below = torque**2 / (2 * gears.stiffness) + gears.play * log_cosh / half
        motors = model.rotor @ (model.coupling @ state.qd + state.deflection_rate) ** 2 / 2
        links = state.qd @ model.link_mass_matrix(state.q) @ state.qd / 2
        springs = (torque * state.deflection - below).sum()
        return links + motors + springs + model.potential_energy(state.q), links + motors

    total, kinetic = runner(Plant(FlexibleJointModel(model, gears), integrator), energy)(
        2e-4, np.zeros((15000, 2))
    )
    assert np.ptp(kinetic) > 5
    assert np.ptp(total) < tolerance * np.ptp(kinetic)


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_a_mixed_arm_converges_to_the_thesis_equations_at_second_order(share):
    linear = {"stiffness": 3e3, "damping": 2.0, "link_friction": share}
    model, tau = arm(elastic=linear, only=["shoulder"]).model, np.array([5.0, -1.0])
    terms = native.function(
        lambda q, qd: (model.link_mass_matrix(q), model.link_torque(q, qd, 0 * q))
    )

    def slope(_, x):
        q, qd, (theta, speed) = x[:2], x[2:4], x[4:]
        friction = lambda v: 2 * v + 1.5 * np.tanh(10 * v)  # noqa: E731
        gear, (mass, bias) = 3e3 * (theta - q[0]) + 2 * (speed - qd[0]), terms(q, qd)
        drive = [gear - share * friction(qd[0]), tau[1] - friction(qd[1])]
        qdd = np.linalg.solve(mass + np.diag([0, 0.5]), drive - bias)
        return [*qd, *qdd, speed, (tau[0] - gear - (1 - share) * friction(speed)) / 0.5]

    exact = solve_ivp(slope, (0, 0.4), [*Q, *QD, Q[0], QD[0]], "DOP853", rtol=1e-12, atol=1e-12)
    run = runner(Plant(FlexibleJointModel(model, model.elasticity)))
    errors = [
        np.abs(run(0.4 / n, np.tile(tau, (n, 1)))[-1] - exact.y[:2, -1]).max() for n in (1000, 2000)
    ]
    assert errors[1] < 2e-6
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize(
    ("friction", "elastic"),
    [
        ({"coulomb": 30.0, "sharpness": 3e5}, None),
        ({"coulomb": 30.0, "sharpness": 3e5}, GEARBOX | {"link_friction": 1.0}),
        ({"memory": 30.0, "memory_load": 0.1, "presliding": 5e-6}, None),
    ],
)
def test_steep_friction_stops_the_arm_without_chatter_at_a_long_step(friction, elastic):
    model = arm(friction=friction, elastic=elastic, **COUPLED).model
    qd = runner(Plant(FlexibleJointModel(model, model.elasticity)), lambda x: x.qd)(
        2e-3, np.zeros((1000, 2))
    )
    assert np.abs(qd).max() < 1.5
    assert np.abs(qd[500:]).max() < 5e-4


class Dragged(TorqueModel):
    inner: PhysicalModel
    shown: bool

    joints = property(lambda self: self.inner.joints)
    physical = property(lambda self: self.inner if self.shown else None)

    def initial_state(self):
        return self.inner.initial_state()

    def step(self, state, motion, dt):
        state, tau = self.inner.step(state, motion, dt)
        return state, tau + 3 * jax.numpy.sin(4 * motion.q) + 0.02 * motion.qdd + motion.qd**3


class Sprung(Dragged):
    def step(self, state, motion, dt):
        state, tau = self.inner.step(state, motion, dt)
        return state, tau - 50 * (motion.ref - motion.q)


def test_a_simulated_model_reads_its_true_position_error():
    stored = arm(friction={"viscous": 10.0}, elastic=None, gravity=[0, 0, 0])
    plant = replace(stored, model=Sprung(stored.model, True))
    log = simulate(plant, swing(size=0.01), feedforward="none", feedback="none").log
    ref, q = (np.column_stack([log[f"{k}_{j}"] for j in JOINTS]) for k in ("ref", "q"))
    motion = Motion(q, *(np.gradient(x, log["time"], axis=0) for x in (q, q)))
    motion = motion._replace(qdd=np.gradient(motion.qd, log["time"], axis=0))
    needed = Predictor(stored.model)(motion, np.diff(log["time"], prepend=0))
    assert needed[5:-5] == pytest.approx(50 * (ref - q)[5:-5], abs=0.02 * np.abs(needed).max())
    assert np.abs(needed).max() > 0.05


@pytest.mark.parametrize("integrator", ["implicit", "linearly-implicit"])
def test_the_plant_is_differentiable(integrator):
    model = arm(friction={"viscous": 2.0, "coulomb": 1.0, "sharpness": 5.0}, elastic=None).model

    def end(rotor):
        plant = Plant(FlexibleJointModel(replace(model, rotor=rotor)), integrator)
        step = lambda _, state: plant.step(state, Inputs(np.ones(2)), 2e-3)  # noqa: E731
        return jax.lax.fori_loop(0, 100, step, plant.start(Q, QD)).q

    slopes = native.function(jax.jacfwd(end))(model.rotor)
    end, h = native.function(end), 1e-4 * np.eye(2)
    differences = [(end(model.rotor + each) - end(model.rotor - each)) / 2e-4 for each in h]
    assert slopes == pytest.approx(np.transpose(differences), rel=1e-3)


@pytest.mark.parametrize("shown", [True, False])
def test_any_model_moves_so_that_it_predicts_the_applied_torque(shown):
    friction = {"viscous": 1.0, "memory": 2.0, "memory_load": 0.05, "presliding": 0.02}
    model = Dragged(arm(friction=friction, elastic=None, **COUPLED).model, shown)
    tau = 8 * np.sin(np.arange(5000)[:, None] * [0.002, 0.003])
    q, qd, qdd = runner(Plant(FlexibleJointModel(model)), lambda state: state[:3])(2e-4, tau)
    middle = Motion(q - 1e-4 * qd, qd - 1e-4 * qdd, qdd)
    assert Predictor(model)(middle, np.full(5000, 2e-4))[10:] == pytest.approx(tau[10:], abs=0.02)
