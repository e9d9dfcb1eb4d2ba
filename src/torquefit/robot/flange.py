"""Where an arm ends and its gripper begins."""

import re
from collections.abc import Sequence

from torquefit.robot.description import Joint, Robot

_FINGER = re.compile("finger|gripper|jaw|knuckle|thumb|claw", re.IGNORECASE)
_FLANGES = ("tool0", "flange")
"""How ROS-Industrial's descriptions end the names of this frame, the teach pendant's first."""


def flange(robot: Robot, joints: Sequence[str]) -> str:
    """The link that holds a payload by default: the tip, unless that is part of a gripper."""
    tip = robot.tip(joints)
    path = robot.chain(tip)
    first = next((i for i, joint in enumerate(path) if _is_finger(robot, joint)), None)
    arm = [i for i, joint in enumerate(path[:first]) if joint.name in joints]
    if first is None or not arm:
        return tip
    moving = [joint.name for joint in path[:first] if joint.moves]
    rigid = [
        link for link in robot.links if [j.name for j in robot.chain(link) if j.moves] == moving
    ]
    # Without such a name, the gripper is mounted on the first frame behind the arm's last link.
    return named_flange(rigid) or path[min(arm[-1] + 1, first - 1)].child


def named_flange(links: Sequence[str]) -> str | None:
    """The one of `links` that is named as a flange, if any."""
    return next((link for name in _FLANGES for link in links if link.lower().endswith(name)), None)


def _is_finger(robot: Robot, joint: Joint) -> bool:
    """By its name, or because it mirrors another joint on the same link."""
    siblings = [each for each in robot.joints.values() if each.parent == joint.parent]
    leaders = [robot.leader(each).joint for each in siblings if each.moves]
    mirrored = leaders.count(robot.leader(joint).joint) > 1
    ends = not any(
        each.moves
        and each.mimic is None
        and joint.name in (j.name for j in robot.chain(each.parent))
        for each in robot.joints.values()
    )
    return joint.moves and (bool(_FINGER.search(joint.name)) or (mirrored and ends))
