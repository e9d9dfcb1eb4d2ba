"""Expand a xacro file to URDF text, with no ROS installed.

A description cannot reach the operating system. Its expressions are interpreted, its variables come
from the setup, and it reads only descriptions and the files of its packages.
"""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.dom import minidom
from xml.sax.saxutils import escape

import xacro
from xacro import substitution_args

from torquefit.errors import InputError, notice, unknown
from torquefit.files import PathLike, read_text
from torquefit.guard import note_input
from torquefit.robot.expressions import MAX_SIZE, Forbidden, evaluate
from torquefit.robot.markup import parse_xml
from torquefit.robot.packages import package_folders, package_of
from torquefit.robot.setup.root import Setup

MAX_MACRO_CALLS = 20_000
_PARTS = ("urdf", "xacro", "robots", "meshes")
"""Folders by which a package is known that was copied without its package.xml."""
_DATA = (".yaml", ".yml", ".json")
_LOCK = threading.Lock()  # xacro keeps its state in module globals.


def expand_xacro(path: PathLike, setup: Setup) -> str:
    """The URDF that `path` stands for, given the arguments and packages in `[xacro]`."""
    file = Path(path).absolute()
    arguments = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in setup.xacro.arguments.items()
    }
    access = _Access(file, setup.xacro.packages, arguments)
    texts = access.texts
    with _LOCK, _hooks(access):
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
    for name in arguments.keys() - declared - access.variables:
        raise unknown("argument", name, sorted(declared), f"{path} (setup, at xacro.arguments)")
    defined = re.findall(r"""<xacro:macro\s[^>]*?name=["']([^"']+)""", texts[0])
    if defined and not document.getElementsByTagName("joint"):
        raise InputError(
            f"{path}: defines the macro {', '.join(map(repr, defined))} but never calls it. Give "
            "the top-level file that includes this one and calls it."
        )
    text = document.toxml()
    for name, folder in sorted(access.found.items(), key=lambda each: -len(each[1].parts)):
        spelling = re.escape(escape(folder.as_posix(), {'"': "&quot;"}))
        text = re.sub(rf"(?<![\w./-])(file://)?{spelling}/", f"package://{name}/", text)
    return text


def _explained(file: Path, error: BaseException) -> InputError:
    cause = error
    while isinstance(inner := getattr(cause, "exc", None), BaseException):
        cause = inner
    if isinstance(cause, InputError):
        return cause
    if isinstance(cause, Forbidden):
        return InputError(
            f"{file}: {cause}. A description may only compute with numbers, text, lists and "
            "tables. Rewrite it, or expand a file that you trust with `xacro` and give the URDF."
        )
    if isinstance(cause, RecursionError):
        return InputError(f"{file}: macros or includes nest without end. Break the loop.")
    if isinstance(cause, substitution_args.ArgException):
        return InputError(
            f"{file}: needs the argument {cause}. Give it in a setup file (--setup), under "
            f'[xacro.arguments], as {cause} = "value".'
        )
    return InputError(f"{file}: xacro failed: {' '.join(str(error).split())}. Mend the file.")


class _Access:
    """All that one expansion may learn from outside its own text.

    Attributes:
        texts: Of the files that were read, the top one first.
        found: The folders of the packages that were asked for, by name.
        variables: The names of the environment variables that were asked for.
    """

    def __init__(self, file: Path, packages: Mapping[str, str], arguments: Mapping[str, str]):
        self.file, self._packages, self._arguments = file, packages, arguments
        self.texts: list[str] = []
        self.found: dict[str, Path] = {}
        self.variables: set[str] = set()

    def find(self, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"{self.file}: $(find {name}) names no package. Correct it.")
        self.found[name] = _find_package(name, self.file, self._packages)
        return self.found[name].as_posix()

    def variable(self, name: str, default: str | None = None) -> str:
        """A variable that is set is not passed over for the default, which gives another robot."""
        self.variables.add(name)
        if name in self._arguments:
            return self._arguments[name]
        if default is not None and name not in os.environ:
            return default
        raise InputError(
            f"{self.file}: asks for the environment variable {name}, which a description cannot "
            f'read. Give it in the setup file, under [xacro.arguments], as {name} = "value".'
        )

    def parse(self, _: None, filename: str) -> minidom.Document:
        if self.texts and not Path(filename).is_file():  # An optional include looks for this cause.
            xacro.filestack.pop()
            raise xacro.XacroException(f"cannot include {filename}:", exc=OSError("no such file"))
        text = read_text(filename).lstrip()
        top = parse_xml(text, filename).tag
        if self.texts and top not in ("robot", "mujoco") and Path(filename).suffix != ".xacro":
            self.check_own(filename)
        self.texts.append(text)
        return minidom.parseString(text)

    def check_own(self, filename: str) -> None:
        """Refuse a file that neither belongs to the description nor was named by the user."""
        folder = self.file.parent
        packages = [each for each in folder.parents if (each / "package.xml").is_file()][:1]
        packages += [folder.parent] * (folder.name in _PARTS)
        packages += [
            each
            for each in self.found.values()
            if any((each / part).exists() for part in ("package.xml", "config", *_PARTS))
        ]
        named = [*self._packages.values(), *(x for x in self._arguments.values() if x.strip("/"))]
        roots = [folder, *packages, *(folder / os.path.expanduser(each) for each in named)]
        target = Path(filename).resolve()
        if os.path.islink(filename) and (linked := package_of(target)):  # As colcon installs it.
            roots.append(linked[1])
        inside = (os.path.relpath(target, root.resolve()).split(os.sep) for root in roots)
        if not any(parts == ["."] or all(x[0] != "." for x in parts) for parts in inside):
            raise InputError(
                f"{self.file}: reads {filename}, which is no part of its packages. If it may, name "
                "that folder in a setup file (--setup), under [xacro.packages]."
            )


def _value(text: str, symbols: Mapping[str, Any], _: None = None) -> Any:
    try:
        return evaluate(text, symbols)
    except Forbidden as reason:
        raise Forbidden(f"the expression {text.strip()[:200]!r} {reason}") from None


def _substituted(text: str, context: Mapping[str, Any]) -> str:
    """The value of `$(eval text)`, in which an argument's name stands for its value."""
    given = {key: substitution_args.convert_value(x, "auto") for key, x in context["arg"].items()}
    return str(_value(text, given | xacro._global_symbols | {"true": True, "false": False}))


def _symbols() -> dict[str, Any]:
    """xacro's own symbols, without those that open objects or build without bound."""

    def data_type(value: Any) -> type:
        if not isinstance(value, int | float | str | list | tuple | dict | None):
            raise Forbidden("asks for the type of what is no data")
        return type(value)

    def short_range(*limits: int) -> range:
        if len(range(*limits)) > MAX_SIZE:
            raise Forbidden("builds too large a value")
        return range(*limits)

    symbols = xacro.create_global_symbols()
    dict.pop(symbols["python"], "vars")
    symbols["python"].update(type=data_type, range=short_range)
    return symbols | {"range": short_range}


@contextmanager
def _hooks(access: _Access) -> Iterator[None]:
    """While the block runs, xacro evaluates and reads by way of this module."""
    calls, file = 0, access.file
    handle_macro_call, filename_spec = xacro.handle_macro_call, xacro.abs_filename_spec
    read_yaml = xacro.load_yaml

    def locate(spec: str) -> str:
        match = re.match(r"package://([^/]+)/(.*)", spec)
        return f"{access.find(match[1])}/{match[2]}" if match else filename_spec(spec)

    def load_yaml(spec: str) -> Any:
        access.check_own(filename := locate(spec))
        if Path(filename).resolve().suffix.lower() not in _DATA or not Path(filename).is_file():
            raise InputError(f"{file}: loads {filename}, which is no YAML file. Check the path.")
        note_input(filename)
        return read_yaml(filename)

    def counted(node: Any, *tables: Any) -> Any:
        nonlocal calls
        calls += node.tagName.startswith("xacro:")
        if calls > MAX_MACRO_CALLS:
            raise InputError(f"{file}: makes more than the limit of {MAX_MACRO_CALLS} macro calls.")
        return handle_macro_call(node, *tables)

    def warning(*words: object, **_: object) -> None:
        notice(f"{file}: {' '.join(map(str, words))}")

    hooks: list[tuple[Any, str, Callable[..., Any]]] = [
        (substitution_args, "_eval_find", access.find),
        (substitution_args, "_eval_env", access.variable),
        (substitution_args, "_eval_optenv", access.variable),
        (substitution_args, "_eval", _substituted),
        (xacro, "safe_eval", _value),
        (xacro, "load_yaml", load_yaml),
        (xacro, "abs_filename_spec", locate),
        (xacro, "parse", access.parse),
        (xacro, "handle_macro_call", counted),
        (xacro, "warning", warning),
    ]
    originals = [(module, name, getattr(module, name)) for module, name, _ in hooks]
    originals.append((xacro, "_global_symbols", xacro._global_symbols))
    try:
        for module, name, hook in hooks:
            setattr(module, name, hook)
        xacro._global_symbols = _symbols()  # They take up the hooks.
        yield
    finally:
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
