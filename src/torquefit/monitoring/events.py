"""From the observer's alarms to events: when, on which link, and with what force."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torquefit.codegen import native
from torquefit.mechanics.kinematics import frame_jacobian
from torquefit.mechanics.tree import Tree
from torquefit.monitoring.observer import BASELINE, RESPONSE
from torquefit.numerics.arrays import Array, Float, JointRows, JointVector, RowValues, Vector3

_PAUSE = 0.3
"""In s. Alarms nearer to each other than this are one event, as an arm rings after a contact."""
_FELT = 0.5
"""Of its threshold: a joint with more than this has felt a contact that another one raised."""
_MISFIT = 0.2
"""The share of the torques that a force may leave unexplained, as drive gains are not exact."""
_SINGULAR = 0.1
"""Of the tool Jacobian's largest singular value. Joints hardly feel a direction below it."""


class Trace(NamedTuple):
    """The outputs of `Observer.step` along a log, with the row of the log that each is known at."""

    rows: Array
    time: RowValues
    contact: JointRows
    threshold: JointRows
    level: JointRows


@dataclass(frozen=True)
class Event:
    """One contact. `first`, `last` and `strongest` are places in the `Trace`.

    Attributes:
        joint: The index of the joint that went furthest beyond its threshold.
        torque: What the contact applied to each joint at its strongest, in Nm or N.
        force: On the tool, in N along the root link's axes, if a force there explains `torque`.
        singular: Whether the pose hid a direction of that force from the joints.
    """

    first: int
    last: int
    strongest: int
    joint: int
    level: float
    torque: JointVector
    link: str = ""
    force: Vector3 | None = None
    singular: bool = False


def find_events(trace: Trace) -> list[Event]:
    """Each run of alarms. Its torque is counted from the model's error just before it."""
    raised = np.flatnonzero((trace.level > 1).any(axis=1))
    runs = np.split(raised, np.flatnonzero(np.diff(trace.time[raised]) > _PAUSE) + 1)
    events = []
    for run in filter(len, runs):
        joint = int(trace.level[run].max(axis=0).argmax())
        # A push takes some tenths of a second to build up, so the calm is looked for before that.
        begin, end = trace.time.searchsorted(trace.time[run[0]] - BASELINE * np.array([2, 1]))
        before = np.median(trace.contact[begin:end], axis=0) if end > begin else 0.0
        strongest = run[np.abs(trace.contact[run] - before)[:, joint].argmax()]
        around = trace.time.searchsorted(trace.time[strongest] + np.array([-1, 1]) * 2 * RESPONSE)
        near = run[(run >= around[0]) & (run <= around[1])]  # One sample would bring its noise.
        torque = (trace.contact[near].mean(axis=0) - before).astype(float)
        level = float(trace.level[run, joint].max())
        events.append(Event(int(run[0]), int(run[-1]), int(strongest), joint, level, torque))
    return events


def located(
    events: Sequence[Event], trace: Trace, q: JointRows, tree: Tree, tool: str
) -> list[Event]:
    """The events with their likely links, from the log's positions `q`.

    No joint beyond a link feels a contact on it, so the link is that of the outermost joint that
    does. It is the `tool` if a force F there explains the torques, τ = Jᵀ F, and is the likelier.
    """
    if not events:
        return []
    places = [event.strongest for event in events]
    poses = np.vstack([q[trace.rows[places]], np.random.default_rng(0).normal(size=q.shape[1])])
    *jacobians, generic = native.map_rows(lambda _, q: frame_jacobian(tree, q, tool)[:3])(
        None, poses
    )
    directions = np.linalg.matrix_rank(generic, rtol=1e-9)  # A planar arm has only two.
    bodies = [tree.coordinates.index(joint) for joint in range(len(tree.joints))]
    carriers = tree.support(tree.frame(tool)[0])
    found = []
    for event, jacobian, scale in zip(events, jacobians, trace.threshold[places], strict=True):
        size = np.abs(event.torque) / scale
        felt = {event.joint, *np.flatnonzero(size > _FELT)}
        body = max((bodies[joint] for joint in felt), key=lambda body: len(tree.support(body)))
        chain = tree.support(body)
        beyond = np.linalg.norm(size[[each not in chain for each in bodies]])
        force, left, seen = _force(jacobian, event.torque, scale)
        # With no more joints than the force has directions, a force explains any torques at all.
        likelier = body == carriers[-1] or len(chain) > directions or np.hypot(left, _FELT) < beyond
        if body in carriers and likelier and left < max(_FELT, _MISFIT * np.linalg.norm(size)):
            event = replace(event, force=force, singular=bool(seen < directions))
        found.append(replace(event, link=tree.bodies[body] if event.force is None else tool))
    return found


def _force(
    jacobian: Float[Array, "3 n"], torque: JointVector, scale: Array
) -> tuple[Vector3, float, int]:
    """F by least squares in units of `scale`, the misfit, and how many directions it has."""
    axes, gains, _ = np.linalg.svd(jacobian, full_matrices=False)
    seen = axes[:, gains > _SINGULAR * gains[0]]
    force = seen @ np.linalg.lstsq((jacobian / scale).T @ seen, torque / scale, rcond=None)[0]
    return force, float(np.linalg.norm((torque - force @ jacobian) / scale)), seen.shape[1]
