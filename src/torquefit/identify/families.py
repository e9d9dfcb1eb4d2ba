"""The choices for `fit --model`, and the options that each takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

from torquefit.errors import InputError, unknown
from torquefit.estimation.options import checked
from torquefit.identify.problem import Fitted, Problem


@dataclass(frozen=True)
class Family:
    """One choice for `fit --model`.

    Attributes:
        fit: "module:function" within this package, imported when it is used. The function takes a
            `Problem`, returns a `Fitted`, and has annotated keyword-only options with defaults,
            which `--set` reaches.
        summary: One line for the help and the report.
        needs: The channels that the logs must have.
    """

    fit: str
    summary: str
    needs: tuple[str, ...] = ("q", "tau")


_HYBRIDS = {
    "hybrid": "physics plus a bounded network that reads the motion and the physical terms",
    "residual": "physics plus a bounded network that corrects its error from the motion",
    "blend": "a weighted mean of the physical and the neural model",
    "informed": "a network for the whole torque, with the physical terms among its inputs",
    "friction-net": "rigid-body physics with a network in place of its friction",
    "physics-first": "serial: a network maps the physical torques to the measured ones",
    "network-first": "serial: a network shifts the motion that the physical model is given",
}
STRUCTURED = {
    "parametric": ("presets:parametric", "Newton-Euler with consistent inertias, by gradients"),
    "gp": ("gp_presets:gp", "the physical model and a Gaussian process on its residual"),
    "gp-kernel": ("gp_presets:gp_kernel", "a Gaussian process with the rigid-body kernel"),
    "gp-recursive": ("gp_presets:gp_recursive", "Gaussian-process residuals, joint by joint"),
    "lwpr": ("lwpr:lwpr", "the physical model and local linear models that can keep learning"),
    "lagrangian-gp": ("lagrangian_gp:lagrangian_gp", "a Gaussian process on the Lagrangian"),
    "delan": ("presets:delan", "networks for the inertia's Cholesky factor and the potential"),
    "lnn": ("presets:lnn", "a network for the Lagrangian"),
    "hnn": ("presets:hnn", "a network for the Hamiltonian"),
    "actuator": ("actuator:actuator", "a network on the history of position errors and speeds"),
    "blackbox-gp": ("gp_presets:blackbox_gp", "a Gaussian process with no physics"),
    "blackbox-network": ("presets:blackbox_network", "a plain network with no physics"),
}
FAMILIES: dict[str, Family] = {
    "physical": Family("physical.fit:physical", "rigid bodies, rotors, friction and springs"),
    "neural": Family(
        "hybrid.neural:fit_neural",
        "networks on the motion and a fixed memory of it; needs no description",
    ),
    "continuous": Family(
        "hybrid.continuous:fit_continuous",
        "continuous-time networks with the torque and learned states; needs no description",
    ),
    **{
        name: Family(f"hybrid.families:fit_{name.replace('-', '_')}", summary)
        for name, summary in _HYBRIDS.items()
    },
    **{name: Family(f"structured.{fit}", summary) for name, (fit, summary) in STRUCTURED.items()},
    "closed-loop": Family(
        "closed_loop.fit:fit_closed_loop",
        "The physical model and the drive's gains, fitted by simulating the closed loop.",
        needs=("ref",),
    ),
}

ModelChoice = str | Callable[[Problem], Fitted]


@dataclass(frozen=True)
class FamilyChoice:
    """A family with its options filled in."""

    name: str
    summary: str
    needs: tuple[str, ...]
    fit: Callable[[Problem], Fitted]


def recipes(models: Sequence[ModelChoice], options: Mapping[str, Any]) -> list[FamilyChoice]:
    """The recipes for names or composed models.

    An option "hidden" goes to every model that has it, and "neural.hidden" to that model alone.
    """
    found: dict[str, FamilyChoice] = {}
    offered: list[str] = []
    for model in models:
        if not isinstance(model, str):
            name = "composed" if "composed" not in found else f"composed-{len(found) + 1}"
            found[name] = FamilyChoice(name, "composed from parts", ("q", "tau"), model)
            continue
        if model not in FAMILIES:
            raise unknown("model", model, [*FAMILIES, "servo"])
        family = FAMILIES[model]
        function = resolve_name(f"{__package__}.{family.fit}")
        values = {}
        for parameter in list(inspect.signature(function, eval_str=True).parameters.values())[1:]:
            for key in (parameter.name, f"{model}.{parameter.name}"):
                offered.append(key)
                if key in options:
                    values[parameter.name] = checked(
                        f"--set {key}", options[key], parameter.annotation
                    )
        found[model] = FamilyChoice(
            model, family.summary, family.needs, partial(function, **values)
        )
    for key in options.keys() - offered:
        raise unknown("option", key, dict.fromkeys(offered), "--set")
    if not found:
        raise InputError("--model: name at least one model.")
    return list(found.values())
