"""Kernels that are found in the cache without tracing their function, which can take seconds.

That needs a name for what the function computes. It is made of the function's constants and of
all of torquefit's source, so it suits only functions that run no code of the user's.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import equinox
import jax

from torquefit import installation
from torquefit.codegen import cache, toolchain
from torquefit.codegen.kernel import Kernel

Compiled = tuple[Callable[..., Any], Any]
"""A kernel, and the form of its results."""


def name_of(*constants: Any) -> str:
    """A name for a function that closes over `constants` alone."""
    code = f"{installation.digest()} {jax.__version__} {equinox.__version__}"
    return hashlib.sha256(code.encode() + pickle.dumps(constants)).hexdigest()


def remembered(name: str, compiled: Callable[[], Compiled]) -> Compiled:
    """`compiled()`, or what it gave under this `name` in any process."""
    if (compiler := toolchain.find_compiler()) is None:
        return compiled()
    key = name + toolchain.machine(compiler)
    with contextlib.suppress(OSError):  # Its library may have been deleted too.
        return pickle.loads(cache.fetch(key).read_bytes())
    result = compiled()
    if isinstance(result[0], Kernel):
        with contextlib.suppress(OSError), cache.drafted(key, ".trace") as draft:
            draft.write_bytes(pickle.dumps(result))
    return result
