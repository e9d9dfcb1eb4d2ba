"""The `.tqf` model file: a zip of `model.json` and plain arrays. Loading runs nothing from it.

number, string, boolean, None   itself; one that is not finite is {"float": N}
array                           {"array": N} for arrays/N.npy; in `robot`, {"numbers": [...]}
tuple, list, dict               [...], {"list": [...]}, {"dict": {...}}
a class marked @stored(TAG)     {"type": TAG, "fields": {NAME: VALUE, ...}}
"""

import dataclasses
import importlib
import io
import json
import math
import pkgutil
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import jax
import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.posterior import Posterior
from torquefit.files import PathLike, atomic_file, plain
from torquefit.guard import note_input
from torquefit.logs.conditioning import Conditioning
from torquefit.logs.motion import Motion
from torquefit.mechanics.tree import with_geometry_of
from torquefit.models.base import TorqueModel
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.models.facts import Facts
from torquefit.models.hybrid.interval import Interval
from torquefit.numerics.precision import float64
from torquefit.numerics.stored import STORED_CLASSES
from torquefit.robot.description import Robot
from torquefit.robot.portable import portable, portable_setup, without_folders
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.urdf import parse_urdf
from torquefit.storage.upgrades import upgraded

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 2**30
CALIBRATION = "calibration"
"""The family of a description that was calibrated, and whose dynamics were not fitted."""
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_MODEL_PACKAGES = ("torquefit.models", "torquefit.statespace.models")


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """A model with all that is needed to use it again.

    Attributes:
        model: A `TorqueModel` or a learned system.
        family: The name that `fit --model` knows it by.
        robot: The description, with the model's own geometry.
        about: Plain JSON facts about the fit: scores, notes, names of the logs.
        kinematics: What `calibrate` found, where it has been run.
        interval: The out-of-fold errors of a torque model that does not hold them itself.
    """

    model: Any
    family: str
    robot: Robot | None = None
    setup: Setup = dataclasses.field(default_factory=Setup)
    conditioning: Conditioning = dataclasses.field(default_factory=Conditioning)
    about: Facts = dataclasses.field(default_factory=Facts)
    kinematics: CalibratedKinematics | None = None
    interval: Interval | None = None

    def __repr__(self) -> str:
        joints = getattr(self.model, "joints", None)
        held = f"joints={joints}" if joints else f"model={self.model!r}"
        return f"ModelFile(family={self.family!r}, {held})"

    @property
    def gives_torque(self) -> bool:
        """Whether `model` is a robot's `TorqueModel`."""
        return isinstance(self.model, TorqueModel)

    @property
    def posterior(self) -> Posterior | None:
        """What the fit knows of the model's parameters; None if it gave no error bars."""
        return Posterior.from_facts(self.about)

    @property
    def kinematic_posterior(self) -> Posterior | None:
        """The same for the calibration."""
        return Posterior.from_facts(self.about.get("kinematics", {}))

    def with_calibration_of(self, other: "ModelFile | None") -> "ModelFile":
        """With the calibrated kinematics of `other` and its error bars, if it has any."""
        if other is None or other.kinematics is None:
            return self
        about = self.about.copy()
        if "kinematics" in other.about:
            about["kinematics"] = other.about["kinematics"]
        return dataclasses.replace(self, kinematics=other.kinematics, about=about)


ModelSource = PathLike | ModelFile


def save(stored: ModelFile, path: PathLike) -> None:
    """Write the file atomically. Equal models give equal bytes, with no path or login."""
    arrays: list[np.ndarray] = []
    document = {
        "format": "torquefit",
        "version": FORMAT_VERSION,
        "family": stored.family,
        "model": _encode(stored.model, arrays),
        "conditioning": _encode(stored.conditioning, arrays),
        "robot": _encode(stored.robot and _read_from("", portable(stored.robot)[0]), None),
        "setup": portable_setup(stored.setup),
        "about": plain(stored.about),
    }
    for key in ("kinematics", "interval"):
        if (part := getattr(stored, key)) is not None:
            document[key] = _encode(part, arrays)
    entries = {}
    for index, array in enumerate(arrays):
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        entries[f"arrays/{index}.npy"] = buffer.getvalue()
    document["checksum"] = _checksum(document, map(zlib.crc32, entries.values()))
    # The facts hold matrices, which take ten times as long to write with a line for each number.
    about = json.dumps(document.pop("about"), allow_nan=False)
    about = _TEXT.sub(lambda text: json.dumps(without_folders(json.loads(text[0]))), about)
    text = json.dumps(document, indent=1, allow_nan=False).removesuffix("\n}")
    entries = {"model.json": f'{text},\n "about": {about}\n}}'.encode(), **entries}
    with atomic_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def load(source: ModelSource) -> ModelFile:
    """Read a model file. A `ModelFile` is returned as it is."""
    if isinstance(source, ModelFile):
        return source
    note_input(source)
    try:
        with open(source, "rb") as file:
            return _read(file, str(source))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(
            f"{source}: cannot be read ({error.strerror}). Give the path of a model.tqf."
        ) from None
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{source}: not a torquefit model file, or a damaged one ({error}). "
            "Restore it from a copy, or fit again."
        ) from None


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(LookupError, ValueError, TypeError, AttributeError),
)


def _read(file: io.BufferedReader, name: str) -> ModelFile:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB")
        document = json.loads(archive.read("model.json"))
        if document["format"] != "torquefit":
            raise ValueError("its format is another")
        if document["version"] > FORMAT_VERSION:
            raise InputError(
                f"{name}: has format version {document['version']}, but this torquefit reads up "
                f"to {FORMAT_VERSION}. Upgrade torquefit."
            )
        version = document["version"]
        model = _decode(document["model"], archive, version)
        robot = _decode(document.get("robot"), archive, version)
        if document.get("urdf") is not None:  # Version 1 kept only the description's text.
            robot = with_geometry_of(model, parse_urdf(document["urdf"], name))
        stored = ModelFile(
            model=model,
            family=document["family"],
            robot=robot and _read_from(name, robot),
            setup=load_setup(document["setup"]),
            conditioning=_decode(document["conditioning"], archive, version),
            about=cast(Facts, dict(document["about"])),
            kinematics=_decode(document.get("kinematics"), archive, version),
            interval=_decode(document.get("interval"), archive, version),
        )
        if document.get("checksum") != _checksum(document, (e.CRC for e in archive.infolist()[1:])):
            _try_out(stored)
        return stored


def _checksum(document: Mapping[str, Any], arrays: Iterable[int]) -> int:
    """Over all but `about`, with the CRC of each array. It spares an unedited file `_try_out`."""
    content = {key: value for key, value in document.items() if key not in ("about", "checksum")}
    return zlib.crc32(json.dumps([content, *arrays]).encode())


@float64
def _try_out(stored: ModelFile) -> None:
    """Fail on an edited file now, and not with a traceback where the part is first used."""
    model, cutoff = stored.model, np.array(stored.conditioning.cutoff, float)
    if not isinstance(stored.family, str) or not isinstance(stored.robot, Robot | None):
        raise ValueError("its family or its robot is of the wrong kind")
    if not dataclasses.is_dataclass(model) or (cutoff <= 0).any():
        raise ValueError("it holds no model, or a cutoff of 0 or less")
    if (kinematics := stored.kinematics) is not None:
        kinematics.marker(kinematics.bodies(np.zeros(len(kinematics.joints))), 0)
    if isinstance(stored.model, TorqueModel):
        rest = np.zeros(len(stored.model.joints))
        still = Motion(*[rest] * len(Motion._fields))
        tau = jax.eval_shape(
            lambda now: stored.model.step(stored.model.initial_state(), now, 0.0), still
        )[1]
        if tau.shape != rest.shape or cutoff.shape not in ((), rest.shape):
            raise ValueError("its parts have different numbers of joints")
    elif hasattr(stored.model, "members"):
        system = stored.model
        if not (system.size and system.step > 0 and system.inputs.names and system.outputs.names):
            raise ValueError("its system lacks a part")


def _read_from(source: str, robot: Robot) -> Robot:
    unedited = robot.unedited and _read_from(source, robot.unedited)
    return dataclasses.replace(robot, source=source, unedited=unedited)


def _encode(value: Any, arrays: list[np.ndarray] | None) -> Any:
    """`value` as JSON. Its arrays go to `arrays`, or with None into the JSON itself."""
    if hasattr(value, "__array__") or (isinstance(value, float) and not math.isfinite(value)):
        if arrays is None:
            return {"numbers": np.asarray(value).tolist() if np.ndim(value) else str(value)}
        arrays.append(np.asarray(value))
        return {"float" if type(value) is float else "array": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, list):
        return {"list": [_encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    tag = next((tag for tag, cls in STORED_CLASSES.items() if cls is type(value)), None)
    if tag is None:
        raise InputError(
            f"A {type(value).__name__} cannot be saved: a model file holds only torquefit's own "
            "model classes and plain data."
        )
    fields = {f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
    return {"type": tag, "fields": fields}


def _decode(node: Any, archive: zipfile.ZipFile, version: int) -> Any:
    match node:
        case [*items]:
            return tuple(_decode(item, archive, version) for item in items)
        case {"array": index}:
            return np.load(io.BytesIO(archive.read(f"arrays/{index}.npy")), allow_pickle=False)
        case {"float": index}:
            return float(_decode({"array": index}, archive, version))
        case {"numbers": numbers}:
            return float(numbers) if isinstance(numbers, str) else np.array(numbers, float)
        case {"list": items}:
            return [_decode(item, archive, version) for item in items]
        case {"dict": items}:
            return {key: _decode(item, archive, version) for key, item in items.items()}
        case {"type": tag, "fields": fields}:
            values = {key: _decode(item, archive, version) for key, item in fields.items()}
            return _build(*upgraded(tag, values, version))
        case dict():
            raise ValueError(f"it has an entry with the keys {list(node)}")
    return node


def _build(tag: str, values: dict[str, Any]) -> Any:
    if tag not in STORED_CLASSES:
        _import_models(until=tag)
    cls = STORED_CLASSES[tag]
    instance: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        value = values.pop(field.name, field.default)
        if value is dataclasses.MISSING:
            if not callable(field.default_factory):
                raise ValueError(f"its {tag} lacks {field.name}")
            value = field.default_factory()
        object.__setattr__(instance, field.name, value)
    if values:
        raise ValueError(f"its {tag} has {', '.join(values)}; a newer torquefit may read that")
    return instance


def model_modules() -> Iterator[str]:
    """The modules that register stored classes when they are imported, the commonest first."""
    yield "torquefit.models.physical"
    for package in _MODEL_PACKAGES:
        folder = importlib.import_module(package).__path__
        yield from (module.name for module in pkgutil.walk_packages(folder, f"{package}."))


def _import_models(until: str) -> None:
    """Import the model modules until one has registered the tag."""
    for name in model_modules():
        importlib.import_module(name)
        if until in STORED_CLASSES:
            return
    raise ValueError(f"it holds a {until!r}, which a newer torquefit may know")
