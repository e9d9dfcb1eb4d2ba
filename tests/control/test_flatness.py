from dataclasses import replace

import numpy as np
import pinocchio
import pytest

from tests.arms_in_motion import FRICTION, GEARBOX, arm, swing
from tests.robots import TWO_LINK
from torquefit.codegen import native
from torquefit.control.design import flexible_joint_model
from torquefit.control.feedforward import Feedforward
from torquefit.control.flatness import Flatness
from torquefit.models.base import Predictor
from torquefit.workflows.simulate import simulate

COUPLED = {"coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [0.3, 1]]}}


def open_loop_errors(cycle, **options):
    control = {"position_cycle": cycle, "velocity_cycle": cycle}
    plant = arm(control=control, simulation={"step": cycle}, **options)
    plant = replace(plant, model=replace(plant.model, ripple=np.full((2, 4), 0.3)))
    runs = simulate(plant, swing(), feedforward=("rigid", "flat"), feedback="none")
    return [max(run["joint_error"]["max"]) for run in runs.metrics["controllers"].values()]


def test_without_feedback_the_flat_error_is_the_integrators():
    thesis = {"elastic": GEARBOX | {"link_friction": 1.0}}
    (_, coarse), (rigid, fine) = (open_loop_errors(cycle, **thesis) for cycle in (4e-4, 2e-4))
    assert coarse / fine == pytest.approx(4, rel=0.15)
    assert rigid > 1000 * fine


@pytest.mark.parametrize(
    "options",
    [
        {"only": ["elbow"], **COUPLED},
        {"elastic": GEARBOX | {"damping": 10.0}},
        {
            "elastic": GEARBOX | {"link_friction": 0.5},
            "friction": FRICTION | {"memory": 1.0, "presliding": 0.02},
        },
    ],
    ids=["mixed and coupled", "damped", "friction with memory"],
)
def test_flat_stays_a_hundred_times_below_rigid(options):
    rigid, flat = open_loop_errors(5e-5, **options)
    assert rigid > 100 * flat


def references(motion, **options):
    stored = arm(elastic=GEARBOX | {"link_friction": 1.0})
    flatness = Flatness(flexible_joint_model(stored.model, stored.setup), **options)
    run = native.scan_rows(lambda _, state, row: flatness.step(state, row, 1e-3))
    return run(None, flatness.start(), motion)[1]


def test_the_frozen_form_holds_pinocchios_matrices_still():
    at = swing().at([0.7])
    q, qd, qdd, jerk, snap = (values[0] for values in at[:5])
    peer = pinocchio.buildModelFromXML(TWO_LINK)
    mass = pinocchio.crba(peer, peer.createData(), q)
    coriolis = pinocchio.computeCoriolisMatrix(peer, peer.createData(), q, qd)
    gravity = pinocchio.computeGeneralizedGravity(peer, peer.createData(), q)

    def deflection(t):
        speed, rate = qd + qdd * t + jerk * t**2 / 2, qdd + jerk * t + snap * t**2 / 2
        tau = mass @ rate + coriolis @ speed + gravity + 2 * speed + 1.5 * np.tanh(10 * speed)
        return tau / 2e4 + 8e-4 / (1 + np.exp(-0.5 * tau)) - 4e-4

    found, h = references(at, frozen=True), 1e-4
    assert found.q[0] - q == pytest.approx(deflection(0))
    assert found.qd[0] - qd == pytest.approx((deflection(h) - deflection(-h)) / (2 * h), rel=1e-4)
    assert found.qdd[0] - qdd == pytest.approx(
        (deflection(h) - 2 * deflection(0) + deflection(-h)) / h**2, rel=1e-4
    )


def test_capping_the_friction_slope_calms_the_reversals():
    motion = swing().motion
    free, capped = (references(motion, max_sharpness=cap).qdd - motion.qdd for cap in (np.inf, 2.0))
    assert np.abs(capped).max() < 0.5 * np.abs(free).max()


def test_the_lead_looks_ahead_and_the_ramp_fades_in():
    stored, motion = arm(elastic=None, control={"lead": 0.004, "ramp": 0.4}), swing()
    planner = Feedforward(
        flexible_joint_model(stored.model, stored.setup), "rigid", False, stored.setup.control
    )
    time = np.arange(2000) * 0.0008
    run = native.scan_rows(lambda _, state, row: planner.step(state, row))
    found = run(None, planner.start(), motion.at(time))[1]
    later = Predictor(stored.model)(motion.at(time + 0.004), np.zeros(2000))
    assert found.tau[500:] == pytest.approx(later[500:], abs=1e-4)
    assert found.tau[[0, 250]] == pytest.approx(later[[0, 250]] * [[0], [0.5]], abs=1e-4)
    assert found.position == pytest.approx(motion.at(time).q)
