"""Elastic gears from motor encoders, on a simulated arm, and ringing after a stop."""

from itertools import pairwise

import numpy as np
import pinocchio as pin
import pytest
from scipy.integrate import solve_ivp

import torquefit
from tests.robots import TWO_LINK, two_link
from torquefit.identify.closed_loop.start import open_loop_start
from torquefit.identify.physical.resonance import find_gears
from torquefit.identify.physical.ringing import rings_of
from torquefit.identify.physical.shaking import shake_of
from torquefit.identify.physical.start import starting_model
from torquefit.identify.prepare import prepare
from torquefit.logs.read import read_recording
from torquefit.mechanics.driven_links import DrivenLinks
from torquefit.models.nominal import nominal_model
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup

ROTOR, STIFFNESS, DAMPING = np.array([0.6, 0.15]), np.array([9e3, 2.5e3]), np.array([5.0, 0.8])
STEP = 2.5e-4


def recorded(trajectory, stiffness=STIFFNESS):
    """Heavier links than described, with sticking friction, under a PD loop. Logged at 500 Hz."""
    model = pin.buildModelFromXML(TWO_LINK)
    for body in model.inertias:
        body.mass *= 1.15
    data, rng, rows = model.createData(), np.random.default_rng(0), []
    motor, speed, rate = trajectory.motion.q[0], np.zeros(2), np.zeros(2)
    link = motor - pin.computeGeneralizedGravity(model, data, motor) / stiffness
    reference = trajectory.at(np.arange(0, trajectory.duration, STEP))
    for k, (wanted, pace) in enumerate(zip(reference.q, reference.qd, strict=True)):
        tau = 200 * ROTOR * (25 * (wanted - motor) + pace - speed)
        if k % 8 == 0:
            rows.append([k * STEP, *motor.round(6), *(tau + rng.normal(0, 0.1, 2))])
        gear = stiffness * (motor - link) + DAMPING * (speed - rate)
        free = speed + STEP * (tau - gear - 2 * speed) / ROTOR
        speed = np.sign(free) * np.maximum(np.abs(free) - STEP * 1.5 / ROTOR, 0)
        rate = rate + STEP * pin.aba(model, data, link, rate, gear)
        motor, link = motor + STEP * speed, link + STEP * rate
    time, *columns = np.transpose(rows)
    return {"time": time, "q": np.transpose(columns[:2]), "tau": np.transpose(columns[2:])}


@pytest.fixture(scope="module")
def sweep():
    limits = {"joints": {"elbow": {"acceleration": 10}}}
    return torquefit.excite(two_link(), criterion="sweep", duration=10, setup=limits).trajectory


def test_the_sweep_shakes_within_the_limits_and_ends_at_rest(sweep):
    jet = sweep.motion[:5]
    assert np.abs([each[[0, -1]] for each in jet[1:]]).max() < 1e-6
    assert 7 < np.abs(jet[2][:, 1]).max() <= 10
    for lower, higher in pairwise(jet):
        left = np.diff(lower, axis=0) * 1e3 - (higher[1:] + higher[:-1]) / 2
        assert np.abs(left).max() < 0.03 * np.abs(higher).max()


@float64
def test_links_ring_on_a_quick_motion_as_pinocchio_has_them():
    """The arm folds and opens meanwhile, which damps and pumps the ringing."""
    model, time = pin.buildModelFromXML(TWO_LINK), np.arange(0, 1.5, STEP)
    data, rates = model.createData(), np.array([[4.0, 5.0], [60.0, 45.0]])
    waves = np.array([[1.0], [0.002]]) * np.exp(1j * rates * time[:, None, None])
    jets = np.stack([(waves * (1j * rates) ** k).sum(axis=1).real for k in range(3)], axis=1)
    own = nominal_model(*load_robot(two_link()), ("shoulder", "elbow"))
    links = DrivenLinks(own.tree, own.inertia, own.gravity, own.coupling, ROTOR, STIFFNESS, DAMPING)
    load, slopes = links.rigid(jets)
    bent, rate, passed = (each[..., 0] for each in links.response(slopes, STEP)(load[..., None]))

    def flow(t, x):
        motor = [np.interp(t, time, each) for each in jets[:, :2].reshape(-1, 4).T] - x
        gear = STIFFNESS * motor[:2] + DAMPING * motor[2:]
        return np.append(x[2:], pin.aba(model, data, x[:2], x[2:], gear))

    start = np.append(jets[9, 0] - bent[9], jets[9, 1] - rate[9])
    found = solve_ivp(flow, time[[9, -1]], start, t_eval=time[9:], rtol=1e-8, atol=1e-10).y.T
    gear = STIFFNESS * (jets[9:, 0] - found[:, :2]) + DAMPING * (jets[9:, 1] - found[:, 2:])
    assert (np.std(passed[9:] - gear, axis=0) < 0.01 * np.std(gear - load[9:], axis=0)).all()


def test_an_ordinary_fit_of_a_sweep_gives_the_gears(sweep, tmp_path):
    log = recorded(sweep)
    result = torquefit.fit(two_link(), log, validate=log, out=tmp_path)
    found = result.metrics["elasticity"].values()
    for key, true, share in (
        ("stiffness", STIFFNESS, 0.04),
        ("rotor", ROTOR, 0.04),
        ("damping", DAMPING, 0.3),
    ):
        assert [each[key] for each in found] == pytest.approx(true, rel=share)
    stored = torquefit.load(tmp_path / "model.tqf")
    assert stored.model.rotor == pytest.approx(ROTOR, rel=0.04)
    assert stored.model.elasticity.damping == pytest.approx(DAMPING, rel=0.3)
    left = torquefit.predict(stored, log).drop("time").to_numpy() - log["tau"]
    assert (left.std(axis=0) < 0.2 * log["tau"].std(axis=0)).all()
    assert "ring on their gears" in result.verdict
    assert "Frequency response" in (tmp_path / "report.html").read_text()


def test_with_a_stated_cutoff_the_note_says_that_no_resonance_was_sought(sweep):
    log = recorded(sweep)
    notes = torquefit.fit(two_link(), log, validate=log, setup={"fit": {"cutoff": 8}}).metrics
    (note,) = [each for each in notes["notes"] if "resonance" in each]
    assert "[fit] states a cutoff" in note


@float64
def test_the_start_of_a_closed_loop_fit_keeps_the_rotors_of_the_resonances(sweep):
    log = recorded(sweep)
    log = read_recording(log | {"ref": sweep.at(log["time"]).q}, two_link(), Setup())
    problem = prepare(two_link(), Setup(), [log])
    model, _ = open_loop_start(problem, starting_model(problem), 2.0, use_positions=True)
    assert model.rotor == pytest.approx(ROTOR, rel=0.04)


@float64
def test_neither_stiff_gears_nor_a_slow_motion_give_a_stiffness(sweep):
    stiff = read_recording(recorded(sweep, 120 * STIFFNESS), two_link(), Setup())
    assert shake_of(stiff).hertz > 50
    assert find_gears(nominal_model(two_link(), Setup()), [stiff]) is None
    time = np.arange(5000)[:, None] / 500
    noise = np.random.default_rng(0).normal(0, 1e-4, (5000, 2))
    slow = {
        "time": time[:, 0],
        "q": np.sin(time * [2, 5]) + noise,
        "tau": np.cos(time) - 1e4 * noise,
    }
    assert shake_of(read_recording(slow, two_link(), Setup())).hertz == 0


@pytest.mark.parametrize("damping", [0.02, 0.0])
def test_a_decay_after_a_stop_is_named_and_a_hum_is_not(damping):
    time = np.arange(1500) / 250
    wave = np.exp(-damping * 40 * time) * np.sin(40 * time) + np.random.default_rng(0).normal(
        0, 0.02, 1500
    )
    log = {"time": time, "q": np.outer(time.clip(0, 1), [1, 1]), "tau": 9 + np.outer(wave, [1, 2])}
    rings = [*rings_of(read_recording(log, two_link(), Setup()))]
    expected = [pytest.approx((40 / 2 / np.pi, 0.02), abs=3e-3)] * bool(damping)
    assert [(each.frequency, each.damping_ratio) for each in rings] == expected


@pytest.mark.parametrize(("name", "rate"), [("T1_0.44s", 19.06), ("T2_0.46s", 18.43)])
def test_the_real_pandas_strip_rings_as_published(name, rate, data):
    layout = {"time": "duration", "time_unit": "ms", "columns": {"q": "3-9", "tau": "31-37"}}
    robot, setup = load_robot(data / "panda_beam" / "setup_descr_beam.urdf", {"log": layout})
    (ring,) = rings_of(read_recording(data / "panda_beam" / f"aOCP_{name}.csv.gz", robot, setup))
    assert 2 * np.pi * ring.frequency == pytest.approx(rate, rel=0.005)
