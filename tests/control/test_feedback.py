import numpy as np
import pytest
from scipy import signal

from tests.arms_in_motion import arm, swing
from torquefit.codegen import native
from torquefit.control.cascade import Cascade, Gains, Notch
from torquefit.control.design import Designer, flexible_joint_model, poses_along
from torquefit.control.margins import LinearPlant, margins
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.control import ControlSetup
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.plant import Plant
from torquefit.simulation.simulator import Simulator

ONE = np.ones(1)


def torques(cascade, errors, integral=0.0):
    def step(_, state, error):
        state, tau, _ = cascade.torque(state, error, 0.0, 0.0)
        return state, tau

    return native.scan_rows(step)(None, cascade.start(integral), errors[:, None])[1][:, 0]


def test_the_notch_is_the_bilinear_transform_and_starts_settled():
    notch, errors = Notch(50 * ONE, 0.7 * ONE, 0.1 * ONE), np.random.default_rng(0).normal(size=300)
    centre = 2000 * np.tan(np.pi * 0.05)
    b, a = signal.bilinear([1, 0.07 * centre, centre**2], [1, 0.7 * centre, centre**2], 1000)
    found = torques(Cascade(Gains(ONE, 3 * ONE, 0 * ONE), 1e-3, notch), errors, integral=5.0)
    assert found == pytest.approx(5 + signal.lfilter(b, a, 3 * errors))
    assert abs(signal.freqz(b, a, [50], fs=1000)[1][0]) == pytest.approx(0.1)


def test_limits_hold_and_the_integrator_does_not_wind_up():
    cascade = Cascade(Gains(ONE, ONE, 10 * ONE), 1e-3, None, 2 * ONE, 100 * ONE)
    tau = torques(cascade, np.repeat([1.0, -1.0], 2000))
    assert tau[49] == pytest.approx(1.5)
    assert np.abs(tau).max() == pytest.approx(2)
    assert np.abs(np.diff(tau)).max() == pytest.approx(0.1)
    assert tau[2030] < 0


def test_the_margins_of_a_mass_behind_a_delay_are_the_textbook_ones():
    mass, eye = 2 * np.eye(1), np.eye(1)
    settings = ControlSetup(delay=0.0018)
    found = margins(
        LinearPlant(mass, 0 * eye, 0 * eye, eye, eye, eye),
        Gains(0 * ONE, 400 * ONE, 0 * ONE),
        None,
        settings,
    )
    assert found.stable
    assert found.phase[0] == pytest.approx(90 - np.degrees(200 * 0.002), abs=0.1)
    assert found.gain[0] == pytest.approx(20 * np.log10(np.pi / 2 / 0.002 / 200), abs=0.05)


def designed(**control):
    stored = arm(
        friction={"viscous": 2.0}, elastic={"stiffness": 2e4, "damping": 5.0}, control=control
    )
    dynamics, motion = flexible_joint_model(stored.model, stored.setup), swing(size=0.01)
    limits = joint_limits(None, stored.setup, motion.joints)
    design = Designer(dynamics, dynamics, poses_along(motion), stored.setup, limits).design("rigid")
    return design, Simulator(ClosedLoop(Plant(dynamics), stored.setup), motion)


@pytest.mark.parametrize(("factor", "stable"), [(0.93, True), (1.07, False)])
def test_the_gain_margin_is_where_the_simulation_turns_unstable(factor, stable):
    control = {
        "delay": 0.0011,
        "filter": 500,
        "notch": 300,
        "integral_time": 0.2,
        "position_gain": 15,
    }
    design, _ = designed(**control)
    assert design.margins.modulus.min() >= 0.5
    shoulder, elbow = design.controller.cascade.gains.velocity
    raised = {"shoulder": shoulder, "elbow": elbow * factor * 10 ** (design.margins.gain[1] / 20)}
    design, simulator = designed(**control, velocity_gain=raised)
    ending = simulator.run(design).ending
    assert design.margins.stable == stable
    assert ending is None if stable else "unstable" in ending.cause


def test_a_stated_bandwidth_sets_the_gains_and_a_long_delay_lowers_the_default():
    gains = designed(bandwidth=5)[0].controller.cascade.gains
    assert gains.position == pytest.approx(2 * np.pi)
    assert gains.velocity[1] == pytest.approx(10 * np.pi * (0.5 + 0.03 + 2 * 0.2**2))
    slow = designed(delay=0.02, link_encoders=["shoulder", "elbow"])[0]
    assert slow.margins.stable
    assert slow.margins.modulus.min() >= 0.5
