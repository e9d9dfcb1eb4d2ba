"""Expand a xacro file to URDF text, with no ROS installed.

xacro evaluates the Python expressions in the file, so it is for files that one trusts.
"""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.dom import minidom

import xacro
from xacro import substitution_args

from torquefit.errors import InputError, notice, unknown
from torquefit.files import PathLike, read_text
from torquefit.robot.markup import parse_xml
from torquefit.robot.packages import package_folders
from torquefit.robot.setup.root import Setup

MAX_MACRO_CALLS = 20_000
_LOCK = threading.Lock()  # xacro keeps its state in module globals.


def expand_xacro(path: PathLike, setup: Setup) -> str:
    """The URDF that `path` stands for, given the arguments and packages in `[xacro]`."""
    file = Path(path).absolute()
    arguments = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in setup.xacro.arguments.items()
    }
    texts: list[str] = []
    with _LOCK, _hooks(file, setup.xacro.packages, texts):
        try:
            xacro.init_stacks(str(file))
            document = xacro.parse(None, str(file))
            xacro.process_doc(document, mappings=dict(arguments))
        except Exception as error:  # An expression in the file can raise anything.
            raise _explained(
                Path(xacro.filestack[-1] if xacro.filestack else file), error
            ) from None
    used = r"""<xacro:arg\s[^>]*?name=["']([^"']+)|\barg[ (]["']?([\w/-]+)"""
    declared = {first or second for text in texts for first, second in re.findall(used, text)}
    for name in arguments.keys() - declared:
        raise unknown("argument", name, sorted(declared), f"{path} (setup, at xacro.arguments)")
    defined = re.findall(r"""<xacro:macro\s[^>]*?name=["']([^"']+)""", texts[0])
    if defined and not document.getElementsByTagName("joint"):
        raise InputError(
            f"{path}: defines the macro {', '.join(map(repr, defined))} but never calls it. Give "
            "the top-level file that includes this one and calls it."
        )
    return document.toxml()


def _explained(file: Path, error: BaseException) -> InputError:
    cause = error
    while isinstance(inner := getattr(cause, "exc", None), BaseException):
        cause = inner
    if isinstance(cause, InputError):
        return cause
    if isinstance(cause, RecursionError):
        return InputError(f"{file}: macros or includes nest without end. Break the loop.")
    if isinstance(cause, substitution_args.ArgException):
        return InputError(
            f"{file}: needs the argument {cause}. Give it in a setup file (--setup), under "
            f'[xacro.arguments], as {cause} = "value".'
        )
    return InputError(f"{file}: xacro failed: {' '.join(str(error).split())}. Mend the file.")


@contextmanager
def _hooks(file: Path, packages: Mapping[str, str], texts: list[str]) -> Iterator[None]:
    """While the block runs, xacro finds packages without ROS and refuses XML entities."""
    calls = 0
    handle_macro_call, filename_spec = xacro.handle_macro_call, xacro.abs_filename_spec

    def find(name: str) -> str:
        return _find_package(name, file, packages).as_posix()

    def locate(spec: str) -> str:
        match = re.match(r"package://([^/]+)/(.*)", spec)
        return f"{find(match[1])}/{match[2]}" if match else filename_spec(spec)

    def parse(_: None, filename: str) -> minidom.Document:
        if texts and not Path(filename).is_file():  # An optional include looks for this cause.
            xacro.filestack.pop()
            raise xacro.XacroException(f"cannot include {filename}:", exc=OSError("no such file"))
        texts.append(read_text(filename).lstrip())
        parse_xml(texts[-1], filename)
        return minidom.parseString(texts[-1])

    def counted(node: Any, *tables: Any) -> Any:
        nonlocal calls
        calls += node.tagName.startswith("xacro:")
        if calls > MAX_MACRO_CALLS:
            raise InputError(f"{file}: makes more than the limit of {MAX_MACRO_CALLS} macro calls.")
        return handle_macro_call(node, *tables)

    hooks = [
        (substitution_args, "_eval_find", find),
        (xacro, "abs_filename_spec", locate),
        (xacro, "parse", parse),
        (xacro, "handle_macro_call", counted),
        (xacro, "warning", lambda *words, **_: notice(f"{file}: {' '.join(map(str, words))}")),
    ]
    originals = [(module, name, getattr(module, name)) for module, name, _ in hooks]
    evaluated = substitution_args._eval_dict  # $(eval find(...)) holds its own reference.
    original_find, evaluated["find"] = evaluated["find"], find
    try:
        for module, name, hook in hooks:
            setattr(module, name, hook)
        yield
    finally:
        evaluated["find"] = original_find
        for module, name, original in originals:
            setattr(module, name, original)


def _find_package(name: str, file: Path, packages: Mapping[str, str]) -> Path:
    folder = next(package_folders(name, file, packages), None)
    if folder is None:
        raise InputError(
            f"{file}: cannot find the package {name!r}. Give its folder in a setup file "
            f'(--setup), under [xacro.packages], as {name} = "path".'
        )
    if not folder.is_dir():
        raise InputError(f"setup, at xacro.packages.{name}: {folder} is no folder. Correct it.")
    return folder
