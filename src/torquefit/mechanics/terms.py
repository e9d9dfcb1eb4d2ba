"""How a physical parameter declares itself, once, on the field that holds it.

Fitting, bounds, priors, the setup file, the report and the exports all read these declarations.
"""

from dataclasses import dataclass, field, fields
from typing import Any

FORMATS = ("urdf", "mjcf")


@dataclass(frozen=True)
class Term:
    """An effect that a fit keeps only at the joints where the logs show it.

    Attributes:
        name: What users call it, as in `--fixed adhesion`.
        words: What a report calls it.
        chance: The probability, before any log is seen, that a joint has it.
    """

    name: str
    words: str
    chance: float = 0.5


@dataclass(frozen=True)
class Declaration:
    """What one kind of parameter is. By default it is a coefficient: τ is linear in it.

    `spread`, `start` and `limits` count in typical sizes of `unit`, which the logs give (see
    `estimation.prior.Sizes`), so that no default depends on the robot.

    Attributes:
        unit: For a revolute joint.
        spread: The prior's standard deviation.
        terms: The names of the optional terms that it belongs to; it goes with any of them.
        signed: Whether physics lets it be negative.
        linear: Whether τ is linear in it.
        start: Where a fit starts a shape: a positive scale, such as a speed, of a term's curve.
        limits: Bounds that keep its term distinct from the others.
        absolute: Whether `spread` and `limits` are in `unit` itself.
        centred: Whether `limits` are distances from the stated value.
        uses: "load", "state" and "temperature", as far as its term reads them. For a shape,
            "state" says that the state depends on it.
        slides_as: The coefficient without a state that it adds to in steady sliding.
        formats: The robot descriptions that have a place for it.
    """

    unit: str
    spread: float = float("inf")
    terms: tuple[str, ...] = ()
    signed: bool = False
    linear: bool = True
    start: float | None = None
    limits: tuple[float, float] | None = None
    absolute: bool = False
    centred: bool = False
    uses: tuple[str, ...] = ()
    slides_as: str | None = None
    formats: tuple[str, ...] = ()

    @property
    def is_shape(self) -> bool:
        """Whether it is a positive scale, which is searched by factors and never becomes zero."""
        return self.start is not None


def declared(unit: str, spread: float, *terms: str, **more: Any) -> dict[type, Declaration]:
    """A `Declaration`, as the metadata of a dataclass field."""
    return {Declaration: Declaration(unit, spread, terms, **more)}


def coefficient(unit: str, spread: float, *terms: str, **more: Any) -> Any:
    """A declared field that is zero unless it is given, as in older model files."""
    return field(default=0.0, metadata=declared(unit, spread, *terms, **more))


def shape(unit: str, *terms: str, default: float, **more: Any) -> Any:
    """A declared field for a shape. `default`, in `unit`, stands where no value is known."""
    metadata = declared(unit, float("inf"), *terms, linear=False, **more)
    return field(default=default, metadata=metadata)


def declarations(cls: Any) -> dict[str, Declaration]:
    """The declared fields of a dataclass, in order."""
    return {f.name: f.metadata[Declaration] for f in fields(cls) if Declaration in f.metadata}
