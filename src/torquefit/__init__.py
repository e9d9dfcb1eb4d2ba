"""Robot dynamics identification: a description and logs in, a validated model and plain C out.

The names in `__all__` and those in `torquefit.parts` are the public interface; every other module
is private. Each is imported at its first use, so that the command line starts without JAX.
"""

import importlib
from typing import Any

_VERBS = (
    *("calibrate", "compensate"),
    *("certify", "demo", "excite", "export", "fit", "ik", "inspect", "learn", "path", "predict"),
    *("compare", "detect", "dynamics", "serve", "simulate", "sweep", "watch"),
)
_HOMES = {
    **{verb: f"workflows.{verb}" for verb in _VERBS},
    **dict.fromkeys(("InputError", "JobError"), "errors"),
    **dict.fromkeys(("ModelFile", "load", "save"), "storage.model_file"),
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torquefit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torquefit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
