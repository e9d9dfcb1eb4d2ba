"""The parameters that are searched, in coordinates in which a step of 1 is a large change."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.prior import Sizes, shape_limits, spreads
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia

THESIS_FRICTION = ("offset", "viscous", "coulomb", "degressive", "degressive_sharpness")
_WEAKEST_BODY = 1e-3  # Of the heaviest: the scale of a body that is described as massless.


@dataclass(frozen=True)
class Space:
    """V of the P `parameters`: x = θ / scale, or log θ where `scale` is NaN.

    Attributes:
        free: (P,) which are searched. The other arrays are (V,).
        lower: The bounds on θ, with `upper`.
        joint: The joint whose signals each one affects most.
    """

    parameters: ParameterSet
    free: np.ndarray
    scale: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    joint: np.ndarray

    @classmethod
    def of(
        cls,
        model: PhysicalModel,
        parameters: ParameterSet,
        free: np.ndarray,
        sizes: Sizes,
        bounds: Mapping[str, tuple[float, float]],
        further: Mapping[str, tuple] | None = None,
    ) -> "Space":
        """The user's `bounds` hold; the default ones give way to a starting value beyond them.

        `further` gives (scale, lower, upper) for each key that is not the model's.
        """
        values, scale = parameters.values, spreads(parameters, sizes)
        lower, upper = shape_limits(parameters, sizes)
        logarithmic = ~parameters.linear & (lower > 0)
        scale[logarithmic] = np.nan
        bodies = np.flatnonzero(parameters.having("inertia", "payload")).reshape(-1, 10)
        scale[bodies] = _body_scales(model, values[bodies])
        for key, settings in (further or {}).items():
            chosen = parameters.having(key)
            scale[chosen], lower[chosen], upper[chosen] = settings
        stated, (lowest, highest) = parameters.select(bounds), parameters.bounded(bounds)
        inside = np.where(np.isnan(scale) & (values <= 0), lower, values)
        lowest = np.where(np.isnan(scale) & (lowest <= 0), np.minimum(lower, highest), lowest)
        lower = np.where(stated, lowest, np.minimum(lower, inside))
        upper = np.where(stated, highest, np.maximum(upper, inside))
        parameters = replace(
            parameters, values=np.where(free, np.clip(values, lower, upper), values)
        )
        joint = parameters.index.copy()
        joint[bodies] = np.array(model.tree.coordinates)[joint[bodies]]
        free = free & (lower < upper)
        return cls(parameters, free, scale[free], lower[free], upper[free], joint[free])

    @property
    def start(self) -> np.ndarray:
        """(V,) x at the parameters' values."""
        return self.encode(self.parameters.values[self.free])

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds on x."""
        return self.encode(self.lower), self.encode(self.upper)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """x of the free values, (V,)."""
        logarithmic = np.isnan(self.scale)
        return np.where(
            logarithmic, np.log(np.where(logarithmic, values, 1.0)), values / self.scale
        )

    def decode(self, x: np.ndarray) -> np.ndarray:
        """All P values at `x`, (V,)."""
        logarithmic, values = np.isnan(self.scale), self.parameters.values.copy()
        own = np.where(logarithmic, np.exp(np.where(logarithmic, x, 0.0)), x * self.scale)
        values[self.free] = np.where(
            x == self.start, values[self.free], np.clip(own, self.lower, self.upper)
        )
        return values


def friction_in_use(parameters: ParameterSet) -> np.ndarray:
    """(P,) the five per joint of the thesis's (4.20), and each further coefficient that is set."""
    coefficients = parameters.having("friction") & parameters.linear
    coefficients &= ~parameters.having("viscous_temperature", "coulomb_temperature")
    return parameters.having(*THESIS_FRICTION) | (coefficients & (parameters.values != 0))


def _body_scales(model: PhysicalModel, bodies: np.ndarray) -> np.ndarray:
    """(bodies, 10) from each one's mass and the robot's size. The payload's mass may be unknown."""
    length = max(np.linalg.norm(model.tree.placement[:, :3, 3], axis=1).mean(), 0.1)
    mass = np.maximum(bodies[:, 0], _WEAKEST_BODY * bodies[:, 0].max() + 1e-6)
    mass[-1] = max(mass[-1], 0.1 * bodies[:, 0].sum())
    powers = np.array([unit.count("m") + unit.count("²") for unit in inertia.UNITS])
    return mass[:, None] * (length / 2) ** powers
