"""A C package as an FMU for co-simulation (FMI 3.0), with sources and this platform's binary."""

import hashlib
import platform
import re
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from torquefit.codegen.toolchain import find_compiler
from torquefit.errors import InputError, JobError
from torquefit.exports.c_check import self_test
from torquefit.exports.c_package import templates_for
from torquefit.exports.facts import Facts
from torquefit.exports.fmu_parts import Content
from torquefit.files import PathLike, atomic_file

_WRAPPER = "fmi-wrapper.c"
_SYSTEMS = {"linux": ("linux", "so"), "darwin": ("darwin", "dylib"), "win32": ("windows", "dll")}
_PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}
_BASE_UNITS = {
    "N.m": {"kg": "1", "m": "2", "s": "-2"},
    "N": {"kg": "1", "m": "1", "s": "-2"},
    "degC": {"K": "1", "offset": "273.15"},
}


def write_fmu(
    part: Callable[[Path], Content], facts: Facts, path: PathLike, prefix: str, real: str
) -> list[str]:
    """Pack the C package that `part` writes to a folder. Returns what the FMU lacks."""
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        folder = Path(scratch)
        content = part(folder)
        names = Counter(["time", *(name for group in content.groups for name in group.names)])
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(
                f"--to fmu: two variables would be named {twice[0]!r}. Rename that column or "
                "joint, or export --to c."
            )
        sources = {name: (folder / name).read_bytes() for name in (f"{prefix}.h", f"{prefix}.c")}
        digest = hashlib.sha256(b"".join([*sources.values(), repr(content).encode()])).digest()
        token = f"{{{uuid.UUID(bytes=digest[:16])}}}"
        calls = [re.sub(r"\bP_", f"{prefix}_", call) for call in content.calls]
        template = templates_for(real).get_template("fmu.c.jinja")
        wrapper = template.render(prefix=prefix, content=content, calls=calls, token=token)
        entries = {
            "modelDescription.xml": _text(_model_description(content, facts, prefix, token)),
            "sources/buildDescription.xml": _text(_build_description(prefix)),
            f"sources/{_WRAPPER}": wrapper.encode("ascii"),
            **{f"sources/{name}": text for name, text in sources.items()},
        }
        binary = _binary(folder, prefix, wrapper)
    with atomic_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, data in {**entries, **binary}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return [] if binary else ["a binary, as there is no C compiler here. It has the sources"]


def _binary(folder: Path, prefix: str, wrapper: str) -> Mapping[str, bytes]:
    """The tested library by its place in the archive; nothing without a working compiler."""
    compiler = find_compiler()
    if compiler is None or sys.platform not in _SYSTEMS or self_test(folder) is None:
        return {}
    (folder / _WRAPPER).write_text(wrapper, encoding="ascii")
    flags = ("-std=c99", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-DWITHOUT_FMI_HEADERS")
    command = [*compiler, *flags, _WRAPPER, f"{prefix}.c", "-o", "library", "-lm"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise JobError(f"The FMU's binary could not be built.\n{done.stderr.strip()[:2000]}")
    (system, suffix), processor = _SYSTEMS[sys.platform], platform.machine().lower()
    place = f"binaries/{_PROCESSORS.get(processor, processor)}-{system}/{prefix}.{suffix}"
    return {place: next(folder.glob("library*")).read_bytes()}


def _model_description(content: Content, facts: Facts, prefix: str, token: str) -> Element:
    root = Element("fmiModelDescription", fmiVersion="3.0", modelName=facts.name or prefix)
    root.attrib |= {"instantiationToken": token, "description": f"{content.title} {facts}"}
    root.attrib |= {"version": facts.version, "generationTool": facts.generator}
    abilities = (
        "canHandleVariableCommunicationStepSize",
        "canGetAndSetFMUState",
        "canSerializeFMUState",
    )
    interface = SubElement(
        root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=prefix
    )
    if content.sampled:
        interface.set("fixedInternalStepSize", repr(float(content.step)))
    units = SubElement(root, "UnitDefinitions")
    for unit in sorted({"s", *(unit for group in content.groups for unit in group.units if unit)}):
        base, per, power = unit.partition("/s")
        exponents = _BASE_UNITS.get(unit) or {base: "1"} | ({"s": f"-{power or 1}"} if per else {})
        SubElement(SubElement(units, "Unit", name=unit), "BaseUnit", exponents)
    log = SubElement(root, "LogCategories")
    SubElement(log, "Category", name="logStatusError", description="Why a call was refused")
    SubElement(root, "DefaultExperiment", startTime="0", stepSize=repr(float(content.step)))

    variables, outputs = SubElement(root, "ModelVariables"), []
    SubElement(
        variables, "Float64", name="time", valueReference="0", causality="independent", unit="s"
    )
    for group in content.groups:
        for name, unit, start in zip(group.names, group.units, group.starts, strict=True):
            reference = str(len(variables))
            variable = SubElement(variables, "Float64", name=name, valueReference=reference)
            variable.attrib |= {"causality": group.causality, "description": group.doc}
            variable.attrib |= {"unit": unit} if unit else {}
            if group.causality == "output":
                outputs.append(reference)
            else:
                variable.set("start", repr(float(start)))
            if group.causality == "parameter":
                variable.set("variability", "tunable")
    # Without a list of dependencies, an output depends on all inputs, as these do.
    structure = SubElement(root, "ModelStructure")
    for kind in ("Output", "InitialUnknown"):
        for reference in outputs:
            SubElement(structure, kind, valueReference=reference)
    return root


def _build_description(prefix: str) -> Element:
    root = Element("fmiBuildDescription", fmiVersion="3.0")
    configuration = SubElement(root, "BuildConfiguration", modelIdentifier=prefix)
    files = SubElement(configuration, "SourceFileSet", language="C99")
    for name in (_WRAPPER, f"{prefix}.c"):
        SubElement(files, "SourceFile", name=name)
    return root


def _text(root: Element) -> bytes:
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n"
