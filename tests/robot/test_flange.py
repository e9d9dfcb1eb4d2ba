import pytest

from torquefit.robot.flange import flange
from torquefit.robot.urdf import parse_urdf

ARM = [("a", "revolute", "base", "upper"), ("b", "revolute", "upper", "wrist")]
HAND = [*ARM, ("f", "fixed", "wrist", "link8"), ("h", "fixed", "link8", "hand")]


@pytest.mark.parametrize(
    ("joints", "expected"),
    [
        (HAND, "hand"),
        ([*ARM, ("gripper", "revolute", "wrist", "jaw")], "wrist"),
        ([*HAND, ("l", "prismatic", "hand", "left"), ("r", "mimic", "hand", "right")], "link8"),
        ([*HAND, ("t", "fixed", "wrist", "tool0"), ("finger", "revolute", "hand", "x")], "tool0"),
    ],
)
def test_a_payload_sits_on_the_flange_and_not_on_a_finger(joints, expected):
    text = "".join(
        f'<link name="{child}"/><joint name="{name}" type="{kind.replace("mimic", "prismatic")}">'
        f'<parent link="{parent}"/><child link="{child}"/><limit lower="-1" upper="1"/>'
        + '<mimic joint="l"/>' * (kind == "mimic")
        + "</joint>"
        for name, kind, parent, child in joints
    )
    robot = parse_urdf(f'<robot name="r"><link name="base"/>{text}</robot>', "r.urdf")
    assert flange(robot, robot.movable) == expected
