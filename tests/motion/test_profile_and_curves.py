import numpy as np
import pytest
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from torquefit.motion import curves
from torquefit.motion.chain import rotation_vector
from torquefit.motion.limits import one_turn
from torquefit.motion.stroke import compose
from torquefit.robot.limits import Limits


def test_composition_follows_the_chain_rule():
    t = np.linspace(0.5, 2, 7)
    logarithm = [np.log(t), 1 / t, -1 / t**2, 2 / t**3, -6 / t**4]
    fifth_power = compose(lambda u, order: 5**order * np.exp(5 * u), logarithm)
    np.testing.assert_allclose(fifth_power, [t**5, 5 * t**4, 20 * t**3, 60 * t**2, 120 * t])


@pytest.mark.parametrize("angle", [0, 1e-9, 1, np.pi - 1e-6, np.pi - 1e-9, np.pi])
def test_the_rotation_vector_is_right_at_every_angle(angle):
    for axis in [*np.eye(3), np.array([2, -3, 6]) / 7, np.array([0, 0.6, -0.8])]:
        rotation = Rotation.from_rotvec(angle * axis)
        found = Rotation.from_rotvec(np.array(rotation_vector(rotation.as_matrix())))
        assert (found * rotation.inv()).magnitude() < 1e-7


@pytest.mark.parametrize("sweep", [0.3, np.pi, 5.5])
def test_an_arc_through_three_points_is_their_circle(sweep):
    def circle(s):
        flat = np.column_stack([np.cos(sweep * s), np.sin(sweep * s), 0 * s])
        return 0.4 * Rotation.from_rotvec([1, 2, 3]).apply(flat) + [1, -2, 0.5]

    s = np.linspace(0, 1, 9)
    arc = curves.arc_through(*circle(np.array([0, 0.2, 1])), "")
    np.testing.assert_allclose(arc(s), circle(s), atol=1e-12)


def test_turning_through_waypoints_takes_the_short_way():
    angles = np.array([2.6, 3.0, -2.9, -2.5])
    rotations = [Rotation.from_rotvec([0, 0, angle]) for angle in angles]
    path = curves.turning_through(np.linspace(0, 1, 4), rotations)(np.linspace(0, 1, 31))
    headings = np.unwrap(np.arctan2(path[:, 1, 0], path[:, 0, 0]))
    np.testing.assert_allclose(headings[::10], np.unwrap(angles))
    assert (np.diff(headings) > 0).all()


def test_a_straight_line_scales_every_derivative_by_its_slope():
    line = make_interp_spline([0.0, 1.0], [[1.0, 0.0], [3.0, -1.0]], 1)
    inner = list(np.random.default_rng(0).uniform(0, 1, (5, 50)))
    for found, rate in zip(compose(line, inner)[1:], inner[1:], strict=True):
        assert found == pytest.approx(np.outer(rate, [2, -1]))


def test_one_turn_of_a_range_lies_within_it_wherever_that_is():
    lower, upper = np.array([[-np.inf, -7, -1, 0, 4, -20], [np.inf, 7, 2, 5, 6, -4]])
    found = one_turn(Limits(lower, upper, *np.full((5, 6), np.inf)))
    wanted = [[-np.pi, -np.pi, -1, 0, 4, -4 - 2 * np.pi], [np.pi, np.pi, 2, 5, 6, -4]]
    np.testing.assert_allclose(found, wanted)
