"""Give a robot its loops: those of its file, and those of the setup file."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.robot.description import Joint, Link, Loop, Robot
from torquefit.robot.setup.mechanism import LoopSetup


def with_stated_loops(robot: Robot, sections: Sequence[LoopSetup]) -> Robot:
    """`robot` with what `[[loop]]` says. Applying it again changes nothing."""
    if not sections:
        return robot
    loops, joints = {loop.name: loop for loop in robot.loops}, dict(robot.joints)
    for number, section in enumerate(sections, 1):
        place = f"setup, at loop {number}"
        for link in section.links or ():
            if link not in robot.links:
                raise unknown("link", link, robot.links, place)
        if section.links:
            frames = np.stack([np.eye(4)] * 2)
            frames[:, :3, 3] = section.points
            loops[f"number {number}"] = Loop(
                f"number {number}", section.links, frames, section.weld
            )
        for name in (*section.passive, *section.assembly):
            if name not in joints or not joints[name].moves:
                raise unknown("hinge or slide", name, robot.movable, place)
            home = section.assembly.get(name, joints[name].home)
            passive = joints[name].passive or name in section.passive
            joints[name] = replace(joints[name], home=home, passive=passive)
    closed = replace(robot, joints=joints, loops=tuple(loops.values()))
    inside = closed.looped
    if outside := [name for name, joint in joints.items() if joint.passive and name not in inside]:
        raise InputError(
            f"setup, at loop: {outside[0]} is passive, but in no loop. Check the links that are "
            "joined, or leave it out."
        )
    left = (x for x in robot.omissions if x.kind != "loop" or not inside.issuperset(x.joints))
    stated = robot.unedited and with_stated_loops(robot.unedited, sections)
    return replace(with_plain_joints(closed), unedited=stated, omissions=tuple(left))


def with_loops_of(closed: Robot, robot: Robot) -> Robot:
    """`robot`, which has the same links, with the loops and the passive joints of `closed`."""
    joints = {
        name: replace(joint, passive=own.passive, home=own.home, spin=own.spin)
        if (own := closed.joints.get(name))
        else joint
        for name, joint in robot.joints.items()
    }
    return with_plain_joints(replace(robot, joints=joints, loops=closed.loops, ties=closed.ties))


def with_plain_joints(robot: Robot) -> Robot:
    """Each ball, planar or floating joint within a loop as passive slides and hinges.

    A floating joint that carries driven joints is the robot's base, and stays as it is.
    """
    above = {
        joint.name for name in robot.movable for joint in robot.chain(robot.joints[name].child)
    }
    split: dict[str, list[Joint]] = {}
    for loop in robot.loops:
        for path, end in zip(robot.fork(*loop.links), loop.frames, strict=True):
            for index, joint in enumerate(path):
                base = joint.kind != "ball" and joint.name in above
                if not (joint.moves or joint.kind == "fixed" or base or joint.name in split):
                    axes = _axes(path, index, end)
                    split[joint.name] = list(_plain(joint, axes, {*robot.links, *robot.joints}))
    links, joints = {robot.root: robot.links[robot.root]}, {}
    for name, joint in robot.joints.items():
        for part in split.get(name, [joint]):
            joints[part.name] = part
            links[part.child] = robot.links.get(part.child, Link(part.child, None, frame_only=True))
    return replace(robot, links=links, joints=joints) if split else robot


def _axes(path: Sequence[Joint], index: int, end: np.ndarray) -> np.ndarray:
    """(3, 3) the hinges for joint `index` of `path`, in its child's frame.

    The last lies along the rod that the joint carries. The first is as parallel as it can be to
    the hinge before, so that the middle one swings least: at a quarter turn they would lock.
    """
    ahead, before = np.eye(4), np.zeros(3)
    for joint in path[index + 1 :]:
        ahead = ahead @ joint.origin
        if joint.kind != "fixed":
            break
    else:
        ahead = ahead @ end
    for joint in path[: index + 1]:
        before = before @ joint.origin[:3, :3]
        before = joint.axis if joint.moves else before
    rod = path[index].axis if path[index].kind == "planar" else ahead[:3, 3]
    return np.linalg.qr(np.column_stack([rod, before, np.eye(3)]))[0].T[[1, 2, 0]]


def _plain(joint: Joint, axes: np.ndarray, taken: Collection[str]) -> Iterator[Joint]:
    slides = {"ball": axes[:0], "planar": axes[:2], "floating": axes}[joint.kind]
    hinges = axes[2:] if joint.kind == "planar" else axes
    parent, count = joint.parent, len(slides) + len(hinges)
    for index, axis in enumerate((*slides, *hinges)):
        name, last = f"{joint.name}_{index + 1}", index == count - 1
        while name in taken:
            name += "_"
        yield replace(
            joint,
            name=name,
            kind="prismatic" if index < len(slides) else "continuous",
            parent=parent,
            child=joint.child if last else name,
            origin=np.eye(4) if index else joint.origin,
            axis=axis,
            passive=True,
            part_of=joint.name,
            spin=last and joint.kind != "planar",
        )
        parent = name
