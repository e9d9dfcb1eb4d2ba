"""The choices for `fit --model`, and the options that each takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter, ValidationError

from torquefit.errors import InputError, unknown
from torquefit.identify.closed_loop import registry as closed_loop
from torquefit.identify.hybrid import registry as hybrid
from torquefit.identify.problem import Family, Fitted, Problem
from torquefit.identify.structured import registry as structured

FAMILIES: dict[str, Family] = {
    "physical": Family(
        "torquefit.identify.physical.fit:physical", "rigid bodies, rotors, friction and springs"
    ),
    **hybrid.FAMILIES,
    **structured.FAMILIES,
    **closed_loop.FAMILIES,
}

ModelChoice = str | Callable[[Problem], Fitted]


@dataclass(frozen=True)
class Recipe:
    """A family with its options filled in."""

    name: str
    summary: str
    needs: tuple[str, ...]
    fit: Callable[[Problem], Fitted]


def recipes(models: Sequence[ModelChoice], options: Mapping[str, Any]) -> list[Recipe]:
    """The recipes for names or composed models.

    An option "hidden" goes to every model that has it, and "neural.hidden" to that model alone.
    """
    found: dict[str, Recipe] = {}
    offered: list[str] = []
    for model in models:
        if not isinstance(model, str):
            name = "composed" if "composed" not in found else f"composed-{len(found) + 1}"
            found[name] = Recipe(name, "composed from parts", ("q", "tau"), model)
            continue
        if model not in FAMILIES:
            raise unknown("model", model, FAMILIES)
        family = FAMILIES[model]
        function = resolve_name(family.fit)
        values = {}
        for parameter in list(inspect.signature(function, eval_str=True).parameters.values())[1:]:
            for key in (parameter.name, f"{model}.{parameter.name}"):
                offered.append(key)
                if key in options:
                    values[parameter.name] = _checked(key, options[key], parameter.annotation)
        found[model] = Recipe(model, family.summary, family.needs, partial(function, **values))
    for key in options.keys() - offered:
        raise unknown("option", key, dict.fromkeys(offered), "--set")
    if not found:
        raise InputError("--model: name at least one model.")
    return list(found.values())


def _checked(key: str, value: Any, annotation: Any) -> Any:
    """`value` as its annotated type. Text may also be "none" or a list with commas."""
    readings = [value]
    if isinstance(value, str):
        readings += [None] if value.lower() == "none" else [value.split(",")]
    problems = []
    for reading in readings:
        try:
            return TypeAdapter(annotation).validate_python(reading)
        except ValidationError as error:
            problems.append(error.errors()[0]["msg"])
    raise InputError(f"--set {key}={value}: {problems[0]}.")
