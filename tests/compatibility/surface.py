"""All that users' programs and files may rely on, one line each.

`python -m tests.compatibility.surface` adds what is new to surface.txt. It never removes a line.
"""

import dataclasses
import inspect
import pkgutil
import typing
from pathlib import Path

import typer.main
from pydantic import BaseModel

import torquefit
from torquefit import parts
from torquefit.cli.app import app
from torquefit.identify.families import FAMILIES
from torquefit.mechanics.friction import SETUP_KEYS
from torquefit.robot.setup.root import Setup
from torquefit.statespace.training.settings import Settings
from torquefit.workflows.fit_servo import servo_options

RECORD = Path(__file__).with_name("surface.txt")


def _default(place, value):
    """None and an empty tuple both mean that nothing is given."""
    text = "None" if value == () else getattr(value, "__name__", str(value))
    return f"default {place} = {text}"


def _python():
    for module in (torquefit, parts):
        for name in module.__all__:
            value, title = getattr(module, name), f"python {module.__name__}.{name}"
            yield title
            if isinstance(value, type):  # Users get these classes; they do not build them.
                continue
            signature = inspect.signature(value)
            for place, parameter in enumerate(signature.parameters.values()):
                by_name = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
                optional = "=" * (parameter.default is not parameter.empty)
                yield f"{title}({'*' if by_name else place}, {parameter.name}{optional})"
                if optional:
                    yield _default(f"{title}({parameter.name})", parameter.default)
            result = (*typing.get_args(signature.return_annotation), signature.return_annotation)[0]
            if getattr(result, "__name__", "").endswith("Result"):
                names = {*(field.name for field in dataclasses.fields(result)), *vars(result)}
                yield from (f"{title}().{key}" for key in names if not key.startswith("_"))
    for field in dataclasses.fields(Settings):
        yield f"python torquefit.learn(*, {field.name}=)"
        yield _default(f"python torquefit.learn({field.name})", field.default)


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        for place, parameter in enumerate(command.params):
            if not parameter.required and parameter.default is not None:
                yield _default(f"command {name} {parameter.opts[0]}", parameter.default)
            if parameter.param_type_name == "argument":
                yield f"command {name} {place}:{parameter.name}"
            else:
                yield from (
                    f"command {name} {f}" for f in parameter.opts + parameter.secondary_opts
                )


def _families():
    yield "family servo"
    yield from (f"family servo --set {option}" for option in servo_options(["servo"], {}))
    for name, family in FAMILIES.items():
        yield f"family {name}"
        options = list(
            inspect.signature(pkgutil.resolve_name(f"torquefit.identify.{family.fit}")).parameters
        )[1:]
        yield from (f"family {name} --set {option}" for option in options)


def _setup_keys(kind, path):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield f"{path}{name}"
            if isinstance(field.default, bool | int | float | str | tuple) and field.default != ():
                yield _default(f"{path}{name}", field.default)
            yield from _setup_keys(field.annotation, f"{path}{name}.")
    for argument in typing.get_args(kind):
        yield from _setup_keys(argument, path)


def present():
    return {
        *_python(),
        *_commands(),
        *_families(),
        *_setup_keys(Setup, "setup "),
        *(f"setup joints.friction.{key}" for key in SETUP_KEYS),
    }


def recorded():
    return set(RECORD.read_text().splitlines()) if RECORD.exists() else set()


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted(recorded() | present())) + "\n")
