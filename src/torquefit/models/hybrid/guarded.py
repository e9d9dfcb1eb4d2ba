"""A physical model plus a learned torque that is bounded and fades outside its data."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.region import Region, operating_point
from torquefit.models.hybrid.structures import NetworkCorrection, SurrogateCorrection, Terms
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.stored import stored

SETTLING_TRAVEL = 2e-3


def settle(settled: Any, qd: Any, dt: Any) -> Array:
    """(n,) rises from 0 to 1 over a joint's first `SETTLING_TRAVEL`, in rad or m.

    Until then its friction holds whatever happened before the log began. A network would learn
    how the training logs happened to start, from one example each.
    """
    return jnp.minimum(settled + jnp.abs(qd) * dt / SETTLING_TRAVEL, 1.0)


@stored("guard")
class Guard(eqx.Module):
    """d follows fade · clip(gain · proposal, ±bound), no faster than `rate`.

    So |d| ≤ bound and |ḋ| ≤ rate whatever the network does. The thesis's (6.4) limits only the
    rate. Fields are (n,): `bound` in Nm, `rate` in Nm/s.
    """

    gain: Any
    bound: Any
    rate: Any

    def follow(self, learned: Any, proposal: Any, fade: Any, dt: Any) -> Array:
        """d after `dt` seconds. A proposal that is NaN counts as none."""
        wanted = fade * jnp.clip(self.gain * proposal, -self.bound, self.bound)
        wanted = jnp.where(jnp.isnan(wanted), 0.0, wanted)
        return jnp.clip(wanted, learned - self.rate * dt, learned + self.rate * dt)


@stored("hybrid")
class HybridModel(TorqueModel):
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
    def joints(self) -> tuple[str, ...]:
        return self.base.joints

    @property
    def inputs(self) -> tuple[str, ...]:
        learned = () if self.correction is None else self.correction.inputs
        return tuple(name for name in Motion._fields if name in (*self.base.inputs, *learned))

    @property
    def physical(self) -> PhysicalModel:
        return self.base

    @property
    def typical_pose(self) -> np.ndarray:
        return self.region.typical_pose(len(self.joints))

    def initial_state(self) -> Any:
        own = np.zeros(0) if self.correction is None else self.correction.initial_state()
        return np.concatenate([self.base.initial_state(), np.zeros(2 * len(self.joints)), own])

    def step(self, state: Any, motion: Motion, dt: Any) -> tuple[Array, Array]:
        state, terms, learned, _ = self._step(state, motion, dt)
        return state, terms.total + learned

    def details(self, state: Any, motion: Motion, dt: Any) -> dict[str, Array]:
        """The learned torque d, the fade (1 inside the data, 0 outside) and the 90% interval."""
        _, terms, learned, fade = self._step(state, motion, dt)
        point, tau = operating_point(motion, terms.load), terms.total + learned
        inside, outside = (
            each.half_width(motion.qd) for each in (self.interval, self.physical_interval)
        )
        half = (fade * inside + (1 - fade) * outside) * self.region.novelty(point)
        return {"learned": learned, "fade": fade, "lower": tau - half, "upper": tau + half}

    def _step(self, state: Any, motion: Motion, dt: Any) -> tuple[Array, Terms, Array, Array]:
        ends = np.cumsum([len(self.base.initial_state()), len(self.joints), len(self.joints)])
        physical_state, learned, settled, own = jnp.split(state, ends)
        terms = Terms.of(self.base, physical_state, motion, dt)
        settled = settle(settled, motion.qd, dt)
        fade = settled * self.region.fade(operating_point(motion, terms.load))
        if self.correction is not None:
            own, proposal = self.correction.propose(own, self.base, terms, motion, dt)
            learned = self.guard.follow(learned, proposal, fade, dt)
        return jnp.concatenate([terms.state, learned, settled, own]), terms, learned, fade
