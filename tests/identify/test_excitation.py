from dataclasses import replace

import numpy as np
import pytest

from tests.robots import two_link
from torquefit.excitation.condition import Condition
from torquefit.excitation.design import design
from torquefit.excitation.envelope import Envelope
from torquefit.excitation.information import LogDetCriterion
from torquefit.excitation.search import MotionSearch
from torquefit.models.nominal import nominal_model
from torquefit.motion.fourier import RestBasis
from torquefit.motion.limits import planning_limits
from torquefit.robot.setup.root import load_setup

SETUP = {
    "joints": {"shoulder": {"torque": 27.0, "friction": {"coulomb": 1.0}}},
    "collision": {"floor": 0.4},
}


@pytest.fixture(scope="module")
def envelope():
    robot, setup = two_link(), load_setup(SETUP)
    model = nominal_model(robot, setup)
    limits = planning_limits(robot, setup, model.joints)
    return Envelope(robot, setup, limits, model, model, 4.0)


@pytest.fixture(scope="module")
def jets(envelope):
    search = MotionSearch(envelope, RestBasis(8.0, 8), np.zeros(2))
    return search.jets(1.3 * search.draw(np.random.default_rng(0)))


def textbook_regressor(q, qd, qdd, sharpness):
    """The planar arm's 13 base parameters, from the closed form of its equations."""
    (q1, q2), (v1, v2), (a1, a2), zero = q.T, qd.T, qdd.T, 0 * q[:, 0]
    c, s, both, swing = np.cos(q2), np.sin(q2), q1 + q2, v2 * (2 * v1 + v2)
    g, length = 9.81, 0.5
    columns = [
        (a1, zero),
        (a1 + a2, a1 + a2),
        (zero, a2),
        (np.cos(q1), zero),
        (np.sin(q1), zero),
        (
            length * (c * (2 * a1 + a2) - s * swing) - g * np.cos(both),
            length * (c * a1 + s * v1**2) - g * np.cos(both),
        ),
        (
            length * (s * (2 * a1 + a2) + c * swing) - g * np.sin(both),
            length * (s * a1 - c * v1**2) - g * np.sin(both),
        ),
    ]
    columns += [(x, zero) for x in (zero + 1, v1, np.tanh(sharpness * v1))]
    columns += [(zero, x) for x in (zero + 1, v2, np.tanh(sharpness * v2))]
    return np.array(columns).transpose(2, 1, 0)


def test_the_variance_is_that_of_the_textbook_regressor(envelope, jets):
    equal_noise = {"names": LogDetCriterion(envelope.physical, envelope.states, 8.0).names}
    equal_noise |= {"matrix": np.eye(len(equal_noise["names"])), "seconds": 0.0}
    information = LogDetCriterion(envelope.physical, envelope.states, 8.0, equal_noise)
    sharpness = envelope.physical.friction.sharpness[0]
    motion, states = (textbook_regressor(*x[:3], sharpness) for x in (jets, envelope.states))
    moments = [np.einsum("kja,kjb->ab", y, y) / len(y) for y in (motion, states)]
    assert information.rank == 13
    assert information.variance(jets) == pytest.approx(
        np.trace(np.linalg.solve(*moments)) / 13, 1e-4
    )


def test_a_ripple_counts_where_an_earlier_fit_found_one(envelope):
    names = [*LogDetCriterion(envelope.physical, envelope.states, 8.0).names, "elbow.ripple_sin4"]
    model = replace(envelope.physical, ripple=np.array([[0, 0, 0, 0], [0, 0, 0.3, 0]]))
    information = LogDetCriterion(
        model, envelope.states, 8.0, {"names": names, "matrix": np.eye(len(names))}
    )
    assert (information.names, information.rank) == (names, 14)


@pytest.mark.parametrize("term", ["information", "condition", "penalty"])
def test_gradients_match_finite_differences(envelope, jets, term):
    function = {
        "information": lambda: LogDetCriterion(envelope.physical, envelope.states, 8.0),
        "condition": lambda: Condition(envelope.physical, envelope.limits.velocity, {}),
        "penalty": lambda: envelope.penalty,
    }[term]()
    direction, step = np.random.default_rng(1).normal(size=jets.shape), 1e-6
    expected = (
        (function(jets + step * direction)[0] - function(jets - step * direction)[0]) / 2 / step
    )
    assert abs(expected) > 1e-6
    assert np.sum(function(jets)[1] * direction) == pytest.approx(expected, rel=1e-4)


def test_the_condition_number_is_that_of_equation_4_23(envelope, jets):
    model = replace(envelope.physical, coupling=np.eye(2))
    condition = Condition(model, np.ones(2), {"degressive_sharpness": (1.0, 8.0)})
    singular = []
    for v, sharpness in zip(jets[1].T, model.friction.sharpness, strict=True):
        blocks = [
            [v**0, v, np.tanh(sharpness * v), np.tanh(b * v), a * b * v * (1 - np.tanh(b * v) ** 2)]
            for a in (0.5, 1.5)
            for b in (1, 2, 4, 8)
        ]
        singular += list(np.linalg.svd(np.hstack(blocks), compute_uv=False))
    assert condition.number(jets) == pytest.approx(max(singular) / min(singular))


@pytest.mark.parametrize(("criterion", "share"), [("logdet", 0.5), ("condition", 0.95)])
def test_a_design_beats_random_motions(envelope, criterion, share):
    found = design(envelope, np.zeros(2), criterion=criterion, duration=8.0, rate=1000.0)
    assert found.value < share * found.typical
    assert envelope.breaches(found.trajectory(2500.0)) == []


def test_a_design_aims_at_what_earlier_data_left_open(envelope):
    """Earlier data fixed everything but the shoulder's viscous friction, which needs speed."""
    names = LogDetCriterion(envelope.physical, envelope.states, 8.0).names
    known = [{"shoulder.viscous": 1e-3}.get(name, 1e4) for name in names]
    known = np.where([name.endswith("offset") for name in names], 1.0, known)
    earlier = {"names": names, "matrix": np.diag(known), "seconds": 8.0}
    options = {"criterion": "logdet", "duration": 8.0, "rate": 200.0}
    plain = design(envelope, np.zeros(2), **options).trajectory(200.0).motion.qd
    aimed = design(envelope, np.zeros(2), earlier=earlier, **options).trajectory(200.0).motion.qd
    assert np.mean(aimed[:, 0] ** 2) > 1.2 * np.mean(plain[:, 0] ** 2)
