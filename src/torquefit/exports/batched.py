"""A model's drives as one Python file for PyTorch or JAX, for thousands of robots at once."""

from typing import Any

import jax
import numpy as np

from torquefit.codegen.arrays import Program
from torquefit.codegen.graph import Unsupported
from torquefit.errors import JobError
from torquefit.exports.c_package import python_file
from torquefit.exports.draws import WEAR, WORN, drawn_values
from torquefit.exports.drives import Drives, ServoDrives, drives_of, least_inertia
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike, write_text
from torquefit.models.servo import Command, Conditions
from torquefit.storage.model_file import ModelFile

_DRAWS = 128


def write_batched(stored: ModelFile, library: str, out: PathLike) -> list[str]:
    """Write the file for "torch" or "jax", and return what it does not hold."""
    drives = drives_of(stored, library)
    links, is_servo = drives.links, isinstance(drives, ServoDrives)
    fitted, draws = drawn_values(stored, drives, _DRAWS)
    try:
        program, sizes = _program(drives)
    except Unsupported as reason:
        raise JobError(f"--to {library}: {reason}. Export the model --to c.") from None
    coupling = np.eye(len(links.joints)) if is_servo else links.coupling
    text = python_file(
        "drives.py",
        torch=library == "torch",
        servo=is_servo,
        facts=str(Provenance.of(stored)),
        joints=list(links.joints),
        bodies=list(links.tree.bodies),
        commands=drives.commands,
        fitted={key: x.tolist() for key, x in fitted.items()},
        draws={key: _rounded(x) for key, x in draws.items()},
        worn=[key for key in WORN if key in fitted],
        wear=WEAR,
        inertia=least_inertia(links).tolist(),
        coupling=None if np.array_equal(coupling, np.eye(len(coupling))) else coupling.tolist(),
        uncoupling=np.linalg.inv(coupling).tolist(),
        sizes=sizes,
        program=program,
    )
    write_text(out, text)
    if is_servo:
        return []
    return [
        *["the learned part of the model"] * (stored.model is not links),
        *["joint elasticity"] * (links.elasticity is not None),
        *["friction's change with temperature"] * links.thermal,
    ]


def _program(drives: Drives) -> tuple[Program, list[int]]:
    """`drives.step` on flat arguments, and the size of each part of its state."""
    leaves, structure = jax.tree.flatten(drives.initial_state())
    keys, rest = list(drives.values), np.zeros(len(drives.links.joints))

    def step(motion: Any, conditions: Any, dt: Any, sent: Any, values: Any, state: Any) -> Any:
        command = Command(0.0)._replace(**dict(zip(drives.commands, sent, strict=True)))
        named, before = dict(zip(keys, values, strict=True)), jax.tree.unflatten(structure, state)
        (q, qd, load), given = motion, Conditions(*conditions)
        after, effort, position = drives.step(named, before, command, q, qd, load, given, dt)
        return *effort, position, *jax.tree.leaves(after)

    jaxpr = jax.make_jaxpr(step)(
        [rest] * 3, [rest] * 3, 0.0, [rest] * len(drives.commands), [rest] * len(keys), leaves
    )
    names = ["q", "qd", "load", *Conditions._fields, "dt"]
    names += [f"sent[{i}]" for i in range(len(drives.commands))]
    names += [*(f'values["{key}"]' for key in keys), *(f"memory[{i}]" for i in range(len(leaves)))]
    return Program(jaxpr, names), [int(np.size(leaf)) for leaf in leaves]


def _rounded(values: np.ndarray) -> list[Any]:
    return np.char.mod("%.6g", values).astype(float).tolist()
