"""A C package as an FMU for co-simulation (FMI 3.0), with its sources and binaries."""

import hashlib
import platform
import re
import tempfile
import uuid
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from torquefit.codegen.toolchain import (
    ENDINGS,
    SYSTEM,
    compiled,
    find_compiler,
    find_zig,
    library_flags,
)
from torquefit.errors import InputError, JobError
from torquefit.exports.c_check import self_test
from torquefit.exports.c_package import templates_for
from torquefit.exports.fmu_parts import Content
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike, atomic_file
from torquefit.numerics.threads import in_parallel

_WRAPPER = "fmi-wrapper.c"
TARGETS = {
    "x86_64-windows": "x86_64-windows-gnu",
    "x86_64-linux": "x86_64-linux-gnu.2.17",
    "aarch64-darwin": "aarch64-macos.11.0",
    "x86_64-darwin": "x86_64-macos.11.0",
}
"""FMI's name of each platform, and Zig's."""
_REMEDY = "pip install 'torquefit[compiler]' adds those for Windows, Linux and macOS"
_PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}
_BASE_UNITS = {
    "N.m": {"kg": "1", "m": "2", "s": "-2"},
    "N": {"kg": "1", "m": "1", "s": "-2"},
    "degC": {"K": "1", "offset": "273.15"},
}


def write_fmu(
    part: Callable[[Path], Content], facts: Provenance, path: PathLike, prefix: str, real: str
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
        binary = _binaries(folder, prefix, wrapper)
    with atomic_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, data in {**entries, **binary}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    if not binary:
        return [f"a binary, as there is no C compiler here. It has the sources; {_REMEDY}"]
    return [] if find_zig() else [f"binaries for other systems than this one; {_REMEDY}"]


def _binaries(folder: Path, prefix: str, wrapper: str) -> Mapping[str, bytes]:
    """The libraries by their places in the archive; none without a working compiler.

    The C is tested on this computer. With the extra `compiler`, the others get their binaries too.
    """
    compiler = find_compiler()
    if compiler is None or self_test(folder) is None:
        return {}
    (folder / _WRAPPER).write_text(wrapper, encoding="ascii")
    processor = platform.machine().lower()
    compilers = {f"{_PROCESSORS.get(processor, processor)}-{SYSTEM}": compiler}
    if zig := find_zig():
        compilers |= {name: (*zig, "-s", "-target", target) for name, target in TARGETS.items()}

    def built(name: str) -> tuple[str, bytes]:
        system = name.partition("-")[2]
        place = f"binaries/{name}/{prefix}{ENDINGS[system]}"
        (folder / place).parent.mkdir(parents=True)
        flags = ("-std=c99", "-O2", "-fvisibility=hidden", "-DWITHOUT_FMI_HEADERS")
        files = (_WRAPPER, f"{prefix}.c", "-o", place, "-lm")
        done = compiled([*compilers[name], *flags, *library_flags(system), *files], folder)
        if done.returncode:
            raise JobError(f"The FMU's binary for {name} failed.\n{done.stderr.strip()[:2000]}")
        return place, (folder / place).read_bytes()

    return dict(in_parallel(built, compilers))


def _model_description(content: Content, facts: Provenance, prefix: str, token: str) -> Element:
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
