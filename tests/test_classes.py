import importlib
import inspect
import pkgutil

import equinox as eqx

import torquefit


def test_a_module_class_is_abstract_or_final():
    for module in pkgutil.walk_packages(torquefit.__path__, "torquefit."):
        if module.name.split(".")[1] in ("models", "statespace", "mechanics", "control"):
            importlib.import_module(module.name)

    def descendants(cls):
        return [each for child in cls.__subclasses__() for each in (child, *descendants(child))]

    ours = [cls for cls in descendants(eqx.Module) if cls.__module__.startswith("torquefit.")]
    parents = [cls for cls in ours if cls.__subclasses__()]
    assert parents
    assert [cls for cls in parents if not inspect.isabstract(cls)] == []
