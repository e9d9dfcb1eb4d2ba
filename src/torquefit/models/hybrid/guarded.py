"""A physical model plus a learned torque that is bounded and fades outside its data."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.corrected import Corrected
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.region import Region, operating_point
from torquefit.models.hybrid.structures import (
    NetworkCorrection,
    PhysicalTorques,
    SurrogateCorrection,
)
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointVector, Scalar, State
from torquefit.numerics.stored import stored

SETTLING_TRAVEL = 2e-3
"""rad or m: beyond the presliding range of a geared joint."""


def settle(settled: JointVector, qd: JointVector, dt: Scalar) -> JointVector:
    """(n,) rises from 0 to 1 over a joint's first `SETTLING_TRAVEL`.

    Until then its friction holds whatever happened before the log began. A network would learn
    how the training logs happened to start, from one example each.
    """
    return jnp.minimum(settled + jnp.abs(qd) * dt / SETTLING_TRAVEL, 1.0)


@stored("guard")
class Guard(eqx.Module):
    """d follows fade · clip(gain · proposal, ±bound), no faster than `rate`.

    So |d| ≤ bound and |ḋ| ≤ rate whatever the network does. `bound` is in Nm and `rate` in Nm/s.
    """

    gain: JointVector
    bound: JointVector
    rate: JointVector

    def follow(
        self, learned: JointVector, proposal: JointVector, fade: JointVector | Scalar, dt: Scalar
    ) -> JointVector:
        """d after `dt` seconds. A proposal that is NaN counts as none."""
        wanted = fade * jnp.clip(self.gain * proposal, -self.bound, self.bound)
        wanted = jnp.where(jnp.isnan(wanted), 0.0, wanted)
        return jnp.clip(wanted, learned - self.rate * dt, learned + self.rate * dt)


@stored("hybrid")
class HybridModel(Corrected):
    """τ = physical + d, where d is the `correction` behind the `guard`.

    The state is the physical model's, then d, how far each joint has settled, and the correction's.

    Attributes:
        correction: None where the fit fell back to the physical model.
        interval: Holds inside the region; `physical_interval` where d has faded.
    """

    base: PhysicalModel
    correction: NetworkCorrection | SurrogateCorrection | None
    guard: Guard
    region: Region
    interval: Interval
    physical_interval: Interval

    @property
    def inputs(self) -> tuple[str, ...]:
        learned = () if self.correction is None else self.correction.inputs
        return tuple(name for name in Motion._fields if name in (*self.base.inputs, *learned))

    @property
    def typical_pose(self) -> JointVector:
        return self.region.typical_pose(len(self.joints))

    def initial_state(self) -> State:
        own = np.zeros(0) if self.correction is None else self.correction.initial_state()
        return np.concatenate([self.base.initial_state(), np.zeros(2 * len(self.joints)), own])

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        state, terms, learned, _ = self._step(state, motion, dt)
        return state, terms.total + learned

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, JointVector]:
        """The learned torque d, the fade (1 inside the data, 0 outside) and the 90% interval."""
        _, terms, learned, fade = self._step(state, motion, dt)
        point, tau = operating_point(motion, terms.load), terms.total + learned
        inside, outside = (
            each.half_width(motion.qd) for each in (self.interval, self.physical_interval)
        )
        half = (fade * inside + (1 - fade) * outside) * self.region.novelty(point)
        return {"learned": learned, "fade": fade, "lower": tau - half, "upper": tau + half}

    def _step(
        self, state: State, motion: Motion, dt: Scalar
    ) -> tuple[State, PhysicalTorques, JointVector, JointVector]:
        ends = np.cumsum([len(self.base.initial_state()), len(self.joints), len(self.joints)])
        physical_state, learned, settled, own = jnp.split(state, ends)
        terms = PhysicalTorques.of(self.base, physical_state, motion, dt)
        settled = settle(settled, motion.qd, dt)
        fade = settled * self.region.fade(operating_point(motion, terms.load))
        if self.correction is not None:
            own, proposal = self.correction.propose(own, self.base, terms, motion, dt)
            learned = self.guard.follow(learned, proposal, fade, dt)
        return jnp.concatenate([terms.state, learned, settled, own]), terms, learned, fade
