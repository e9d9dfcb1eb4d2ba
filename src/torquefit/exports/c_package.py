"""Write traced functions as a C99 package: header, source, self-test, C++ class and CMake."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jinja2
import numpy as np

from torquefit.codegen.emit import Unit, initialiser, literal
from torquefit.errors import unknown
from torquefit.exports import c_text
from torquefit.exports.c_functions import (
    CArray,
    CFunction,
    CSetting,
    Slot,
    as_stored,
    compile_function,
)
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike, atomic_folder
from torquefit.numerics.precision import float64

__all__ = ["CArray", "CFunction", "CSetting", "package_files", "write_package"]

TOLERANCES = {"double": 1e-9, "float": 1e-3}
"""What the self-test allows, as a share of an output's largest value (or of 1, if that is more)."""


def package_files(prefix: str = "torquefit") -> dict[str, str]:
    """The names of a package's files, each with its template."""
    return {
        f"{prefix}.h": "header.h",
        f"{prefix}.c": "source.c",
        f"{prefix}.hpp": "class.hpp",
        "self-test.c": "selftest.c",
        "CMakeLists.txt": "CMakeLists.txt",
    }


@float64
def write_package(
    folder: PathLike,
    functions: Sequence[CFunction],
    *,
    prefix: str,
    real: str = "double",
    title: str,
    notes: Sequence[str] = (),
    facts: Provenance | None = None,
    state: Any = None,
    settings: Mapping[str, CSetting] | None = None,
    constants: Mapping[str, int | float] | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write the `package_files` into `folder`.

    Args:
        functions: Each becomes `int <prefix>_<name>(<prefix>_state *, inputs..., outputs...)`.
        real: The C type of real numbers, "double" or "float".
        title, facts, notes: The paragraphs that open the header.
        state: The pytree that stateful functions share, as `<prefix>_reset` leaves it.
        settings: Each gets `<prefix>_set_<name>`; `<prefix>_init` sets the values given here.
        constants: Each becomes the macro `<PREFIX>_<NAME>`.
        names: Each list is stated in the header and becomes `<prefix>_<key>_names`.
    """
    c_text.identifier(prefix, "The prefix")
    if real not in TOLERANCES:
        raise unknown("C type", real, TOLERANCES)
    constants, names = constants or {}, {k: v for k, v in (names or {}).items() if len(v)}
    for name in [*(function.name for function in functions), *constants, *names]:
        c_text.identifier(name, "The name")
    unit = Unit(real, "long long")
    adjustable = [_setting(name, setting, real) for name, setting in (settings or {}).items()]
    leaves = [as_stored(x, real) for x in jax.tree.leaves(state) if np.size(x)]
    memory = [
        Slot(f"memory{i}", "", x[None], bool(np.isfinite(x).all())) for i, x in enumerate(leaves)
    ]
    compiled = [compile_function(f, unit, adjustable, memory, state) for f in functions]
    context = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "real": real,
        "tolerance": TOLERANCES[real],
        "title": title,
        "notes": notes,
        "facts": facts,
        "constants": constants,
        "names": names,
        "settings": adjustable,
        "memory": memory,
        "functions": compiled,
        "preamble": unit.preamble(),
    }
    templates = templates_for(real)
    with atomic_folder(folder) as draft:
        for name, template in package_files(prefix).items():
            text = templates.get_template(template + ".jinja").render(context)
            (draft / name).write_text(text, encoding="ascii", newline="\n")


def python_file(template: str, **values: Any) -> str:
    """The text of a Python file that goes with an export."""
    return templates_for("double").get_template(f"{template}.jinja").render(values)


def _setting(name: str, setting: CSetting, real: str) -> Slot:
    trial = setting.value if setting.trial is None else setting.trial
    values = as_stored(np.array([setting.value, trial], float), real)
    return Slot(c_text.identifier(name, "The setting"), setting.doc, values)


def templates_for(real: str) -> jinja2.Environment:
    """The templates, with filters that write numbers of the C type `real` and users' text."""

    def number(value: Any) -> str:
        return literal(np.asarray(value).item(), real)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torquefit.exports"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        comment=c_text.comment,
        paragraph=c_text.paragraph,
        c_string=c_text.string,
        number=number,
        python=ascii,
        numbers=lambda values: initialiser(map(number, np.ravel(values))),
        width=lambda texts: max(len(text.encode()) for text in texts) + 1,
        scale=lambda values: max(1.0, float(np.abs(values.astype(float)).max())),
    )
    return environment
