"""From a curve of the tool to a smooth curve of the joints, on one branch of the kinematics."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.motion.chain import Chain, Target, least_norm_step
from torquefit.motion.curves import ToolCurve
from torquefit.motion.solver import TOLERANCE
from torquefit.numerics.arrays import Array, JointVector

SINGULAR = 1e-3
"""A path is refused where the smallest singular value of the scaled Jacobian is below this."""
_GRIDS = (2**12, 2**14, 2**16, 2**18)
_SPLINE_ERROR = 1e-8  # rad: a thousandth of the solver's tolerance.
_LEAST_WEIGHT = 1e-3  # A joint at its limit can still move, and so can leave it.
_DAMPING = 1e-3  # Per |e|². Newton's steps are short here, and need next to none.


class Follower:
    """Continuation: Newton's method at each point of a fine grid, from the point before."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._scan = native.scan_rows(self._advance)

    def follow(self, curve: ToolCurve, start: np.ndarray, place: str) -> BSpline:
        """q(s) for s from 0 to 1, a spline of degree 7, or an error that says where it fails."""
        for intervals in _GRIDS:
            s = np.linspace(0, 1, intervals + 1)
            targets = curve(s)
            q, misses = self._scan(None, start, targets)[1]
            lost = ~(misses.max(axis=1) <= TOLERANCE)
            kept = int(np.argmax(lost)) if lost.any() else len(s)
            # With steps this short, no singularity can lie unseen between two points.
            steps = np.abs(np.diff(q[:kept], axis=0)) / self._chain.unit
            last = intervals == _GRIDS[-1]
            fine = kept > 2 and steps.max() <= SINGULAR * (20 if last else 1)
            if fine or last or (kept > 64 and np.median(steps.max(axis=1)) <= SINGULAR):
                self._check(targets, q, lost, place)
            if fine and (spline := _sparsest_spline(s, q, self._chain.unit)) is not None:
                return spline
        raise InputError(
            f"{place}: too long or too sharply curved to follow in one move, near "
            f"{_where(targets, int(np.argmax(steps.max(axis=1))))}. Split it, or space its "
            "waypoints more evenly."
        )

    def _advance(self, _: None, q: JointVector, target: Target) -> tuple[JointVector, tuple]:
        chain = self._chain
        # Spare freedom goes to the joints that are far from their limits (weighted least norm).
        lower, upper = chain.span
        limited = np.isfinite(chain.lower) & np.isfinite(chain.upper)
        offset = limited * (q - chain.middle) / np.maximum((upper - lower) / 2, 1e-9)
        weights = (1 - offset**2) ** 2 + _LEAST_WEIGHT

        def newton(_: int, state: tuple) -> tuple[JointVector, JointVector, Array]:
            q = state[0] + state[1]
            error, jacobian = chain.linearise(q, target)
            step = least_norm_step(jacobian, error, _DAMPING * (error @ error) + 1e-12, weights)
            return q, chain.unit * step, chain.misses(error)

        q, _step, misses = jax.lax.fori_loop(0, 6, newton, (q, jnp.zeros_like(q), jnp.zeros(2)))
        return q, (q, misses)

    def _check(self, targets: Target, q: np.ndarray, lost: np.ndarray, place: str) -> None:
        """Refuse the path at the first point that is out of reach, singular or beyond a limit."""
        chain, rows = self._chain, 3 if targets.rotation is None else 6
        sound = np.nan_to_num(q[: np.argmax(lost) + 1] if lost.any() else q, posinf=0, neginf=0)
        values = np.linalg.svd(chain.kinematics(sound).jacobian[:, :rows], compute_uv=False)
        singular = values[:, max(chain.freedoms(rows), 1) - 1] < SINGULAR
        beyond = (sound < chain.lower - 1e-9) | (sound > chain.upper + 1e-9)
        failed = lost[: len(sound)] | singular | beyond.any(axis=1)
        if not failed.any():
            return
        first = int(np.argmax(failed))
        where = _where(targets, first)
        # The edge of the workspace is singular too, but the points behind it stay lost.
        behind = lost[first : first + len(q) // 200]
        if (first or not singular[0]) and behind[-1] and behind.mean() > 0.5:
            turned = "" if rows == 3 else " in that orientation"
            raise InputError(
                f"{place}: out of reach{turned} from {where} on. Move the path into the workspace."
            )
        if beyond[first].any() and not (lost[first] or singular[first]):
            joint = int(np.argmax(beyond[first]))
            limit = np.clip(q[first, joint], chain.lower[joint], chain.upper[joint])
            raise InputError(
                f"{place}: out of reach on this branch, as {chain.joints[joint]} meets its "
                f"limit of {limit:.4g} at {where}. Move the path, or start in another posture."
            )
        posture = ", ".join(f"{value:z.3f}" for value in sound[first])
        free = ', leave the orientation "free"' if rows == 6 else ""
        raise InputError(
            f"{place}: meets a singularity at {where}, with the joints at [{posture}]. "
            f"Move the path aside{free}, or pass this place with a joint move."
        )


def _where(targets: Target, index: int) -> str:
    """A point of the curve in words, with the share of the way that lies before it."""
    lengths = np.linalg.norm(np.diff(targets.position, axis=0), axis=1)
    share = lengths[:index].sum() / lengths.sum() if lengths.sum() > 1e-9 else index / len(lengths)
    point = ", ".join(f"{value:z.4f}" for value in targets.position[index])
    return f"({point}) m, {share:.1%} of the way"


def _sparsest_spline(s: np.ndarray, q: np.ndarray, unit: np.ndarray) -> BSpline | None:
    """The spline through every k-th point that matches all points, for the largest k.

    Few knots keep the rounding of `q` out of the fourth derivative.
    """
    stride = (len(s) - 1) // 16
    while stride > 1:
        spline = make_interp_spline(s[::stride], q[::stride], 7)
        if (np.abs(spline(s) - q) <= _SPLINE_ERROR * unit).all():
            return spline
        stride //= 2
    return None
