import jax
import numpy as np
import pytest

from tests.shapes import ShapeError, checked
from torquefit.numerics import metrics
from torquefit.numerics.arrays import JointMatrix, JointVector, Scalar


@checked
def scaled(
    q: JointVector, gain: Scalar, name: str, extra: JointVector | None = None
) -> JointVector:
    return q * gain


@checked
def pair(q: JointVector, size: int) -> tuple[JointMatrix, str]:
    return np.eye(size), ""


def test_right_shapes_pass_and_other_annotations_are_ignored():
    assert scaled(np.ones(3), 2, name=7, extra=None).sum() == 6
    assert jax.vmap(lambda q: scaled(q, q[0], "", q))(np.ones((4, 3))).shape == (4, 3)
    assert pair(np.ones(2), 2)[0].shape == (2, 2)


@pytest.mark.parametrize(
    ("call", "culprit"),
    [
        (lambda: scaled(np.ones((2, 3)), 1.0, ""), "q"),
        (lambda: scaled(np.ones(3), np.ones(3), ""), "gain"),
        (lambda: scaled(np.ones(3), 1.0, "", extra=np.ones(4)), "extra"),
        (lambda: pair(np.ones(2), 3), "return"),
    ],
)
def test_a_wrong_shape_fails(call, culprit):
    with pytest.raises(ShapeError, match=f"{culprit} is "):
        call()


def test_a_function_without_shapes_is_left_alone():
    def plain(x: int) -> int:
        return x

    assert checked(plain) is plain


def test_the_package_is_checked():
    with pytest.raises(ShapeError):
        metrics.rmse(np.ones((5, 2)), np.ones((1, 2)))
