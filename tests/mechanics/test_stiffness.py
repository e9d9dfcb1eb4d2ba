import numpy as np
import pytest
from scipy import signal

from torquefit.codegen import native
from torquefit.mechanics.stiffness import Elasticity, elasticity_of
from torquefit.robot.load import load_robot
from torquefit.robot.setup.drive import ElasticSetup

C, BACKLASH, LOST, PLAY = 8e6, 1e-4, 2e-4, 3e-4
TWISTS = np.linspace(0, 1.5e-3, 601)


def gears(*changes):
    base = {"stiffness": C, "backlash": BACKLASH, "lost_motion": LOST}
    return Elasticity.of([None if x is None else ElasticSetup(**base | x) for x in changes])


def torques(elasticity, deflections=TWISTS):
    rows = np.outer(deflections, np.ones(len(elasticity.curves)))
    return native.map_rows(lambda _, deflection: elasticity.torque(deflection))(None, rows).T


def test_the_piecewise_curve_is_continuous_with_its_three_slopes():
    deflections = np.concatenate([-TWISTS[::-1], TWISTS])
    (found,) = torques(gears({"curve": "piecewise", "lost_motion_stiffness": 1e6}), deflections)
    corners = ([0, BACKLASH, PLAY, 1], [0, 0, 1e6 * LOST, 1e6 * LOST + C * (1 - PLAY)])
    assert found == pytest.approx(
        np.sign(deflections) * np.interp(np.abs(deflections), *corners), abs=1e-8
    )


def test_the_smooth_curve_is_the_ramp_response_of_equal_lags():
    orders = (1, 3, 7)
    elasticity = gears(*({"curve": "smooth", "order": p} for p in orders))
    for order, found in zip(orders, torques(elasticity), strict=True):
        lags = np.poly1d([1 / order, 1]) ** order
        response = signal.lsim(([1], lags.coeffs), TWISTS / PLAY, TWISTS / PLAY)[1]
        assert found == pytest.approx(C * PLAY * response, abs=0.02)
    assert torques(elasticity, -TWISTS) == pytest.approx(-torques(elasticity))


def test_the_default_curve_inverts_the_thesis_inverse_to_rounding():
    sharpness = np.array([0.001, 0.02, 2.0])
    deflections = np.concatenate([-TWISTS, PLAY * np.linspace(0.95, 1.05, 201)])
    found = torques(gears(*({"inverse_sharpness": s} for s in sharpness)), deflections).T
    logistic = 1 / (1 + np.exp(np.minimum(-sharpness * found, 700)))
    assert np.abs(found / C + 2 * PLAY * logistic - PLAY - deflections[:, None]).max() < 1e-15


def test_without_play_every_curve_is_linear_and_a_rigid_drive_has_none():
    tight = {"backlash": 0.0, "lost_motion": 0.0}
    curves = (tight | {"curve": name} for name in ("piecewise", "smooth", "inverse"))
    *elastic, rigid = torques(gears(*curves, None))
    assert np.array(elastic) == pytest.approx(np.tile(C * TWISTS, (3, 1)))
    assert not rigid.any()


def test_the_setup_file_gives_the_curves():
    robot, setup = load_robot("kr300", {"joints": {"a6": {"elastic": {"curve": "rigid"}}}})
    elasticity = elasticity_of(setup, robot.movable)
    assert elasticity.elastic.tolist() == [True] * 5 + [False]
    assert (elasticity.stiffness[2], elasticity.play[2]) == pytest.approx((5.5691e6, 3e-4))
    assert elasticity_of(setup, ["a6"]) is None
