"""Denavit-Hartenberg tables, standard and modified, as URDF text.

With Z = Rz(θ) Tz(d) and X = Tx(a) Rx(α), a row is Z X in the standard convention and X Z in the
modified one (Craig's). A joint adds its position to θ, or to d if it is prismatic.
"""

import csv
import math
import re
import unicodedata
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pydantic import Field, NonNegativeFloat, field_validator

from torquefit.errors import InputError
from torquefit.files import PathLike, read_text
from torquefit.robot.setup.section import Section, Vector3, read_toml, validate
from torquefit.robot.urdf import MAX_LINKS

_TENSOR = ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
_PI = re.compile(r"([+-]?)([\d.]*)\*?(?:pi|π)(?:/([\d.]+))?")
_LENGTHS = ("a", "d", "cx", "cy", "cz")
_GROUPED = re.compile(r"[-−+]?[1-9]\d?([.,])\d{3}")
_UNITS = {"rad": 1.0, "deg": math.pi / 180, "m": 1.0, "mm": 1e-3, "cm": 1e-2}
_SYNONYMS = {  # An empty name is a column that is skipped.
    "joint": "name", "link": "name", "i": "name", "r": "a", "α": "alpha", "θ": "theta",
    "offset": "theta", "m": "mass",
    "note": "", "notes": "", "comment": "", "comments": "", "remarks": "",
}  # fmt: skip


class DHRow(Section):
    """One joint and the link after it. `centre` and `inertia` are in that link's DH frame.

    `inertia` is [ixx, ixy, ixz, iyy, iyz, izz] about the centre of mass. Limits of 0 are unknown.
    """

    name: str | None = Field(None, pattern=r"^[^\x00-\x1f]*$")
    type: Literal["revolute", "prismatic"] = "revolute"
    a: float = 0.0
    alpha: float = 0.0
    d: float = 0.0
    theta: float = 0.0
    lower: float = 0.0
    upper: float = 0.0
    velocity: NonNegativeFloat = 0.0
    effort: NonNegativeFloat = 0.0
    mass: NonNegativeFloat | None = None
    centre: Vector3 = (0.0, 0.0, 0.0)
    inertia: tuple[float, float, float, float, float, float] = (0.0,) * 6

    @field_validator("alpha", "theta", "lower", "upper", mode="before")
    @classmethod
    def _read_pi(cls, value: Any) -> Any:
        if isinstance(value, str) and (match := _PI.fullmatch(value.replace(" ", "").lower())):
            return (
                float(match[1] + (match[2] or "1")) * math.pi / (float(match[3] or 1) or math.nan)
            )
        return value


class DHTable(Section):
    """A whole table. `angles` and `lengths` are the units of its rows; inertias are in kg·m²."""

    convention: Literal["standard", "modified"]
    name: str | None = None
    angles: Literal["rad", "deg"] = "rad"
    lengths: Literal["m", "cm", "mm"] = "m"
    joints: list[DHRow] = Field(min_length=1, max_length=MAX_LINKS // 2 - 1)


def dh_to_urdf(path: PathLike) -> str:
    """The URDF of a table in a TOML or CSV file, with the links `base`, `link1`, ... and `tool`."""
    text = read_text(path)
    toml = Path(path).suffix.lower() == ".toml" or re.search(
        r"^\s*(\[\[joints|joints\s*=)", text, re.M
    )
    values = read_toml(path) if toml else _read_csv(text, str(path))
    if "convention" not in values:
        raise InputError(
            f"{path}: does not say which DH convention it follows, and the two give different "
            'robots. Start it with the line convention = "standard" or convention = "modified".'
        )
    table = validate(DHTable, values, str(path))
    for number, row in enumerate(table.joints, 1):
        if table.angles == "rad" and max(abs(row.alpha), abs(row.theta)) > 2 * math.pi + 0.01:
            raise InputError(
                f"{path}: alpha or theta of joint {number} is too large for radians. Add the line "
                'angles = "deg" at the top.'
            )
    return _urdf(table, table.name or Path(path).stem)


def _read_csv(text: str, source: str) -> dict[str, Any]:
    """Lines such as `convention = standard` above a header with a, alpha and d."""
    lines = text.split("\n")
    values: dict[str, Any] = {}
    for start, line in enumerate(lines[:200]):
        setting = re.match(r"\W*(convention|angles|lengths)\W+(\w+)", line.lower())
        if setting:
            values[setting[1]] = setting[2]
        delimiter = max("\t;,| ", key=lambda mark: (mark != " " and mark in line, line.count(mark)))
        rows = (_cells(each, delimiter) for each in lines[start:])
        header = [re.fullmatch(r"([^\[(]*?)\s*(?:[\[(](.*)[\])])?", c.lower()) for c in next(rows)]
        keys = [_SYNONYMS.get(cell[1], cell[1]) if cell else "?" for cell in header]
        if {"a", "alpha", "d"} <= set(keys):
            break
    else:
        raise InputError(
            f"{source}: is not a URDF, xacro or MJCF file, or a DH table with the columns a, "
            "alpha and d. The robot comes first, then its logs."
        )
    for key, cell in zip(keys, header, strict=True):
        if key and keys.count(key) > 1:
            raise InputError(f"{source}: line {start + 1} has two columns for {key}. Remove one.")
        kind = {"alpha": "angles", "theta": "angles", "a": "lengths", "d": "lengths"}.get(key)
        unit = cell[2].replace("°", "deg") if cell and cell[2] else None
        if kind and unit and values.setdefault(kind, unit) != unit:
            raise InputError(f"{source}: mixes {values[kind]} and {unit}. Use one unit for {kind}.")
    units = {key: cell[2] for key, cell in zip(keys, header, strict=True) if cell and cell[2]}
    _check_units(units, values.get("angles", "rad"), values.get("lengths", "m"), source)
    # No link is measured to a thousandth of a millimetre, but a spreadsheet groups thousands.
    marks = "" if values.get("lengths", "m") == "m" else "," if delimiter == "," else ".,"
    values["joints"] = [
        _csv_row(keys, cells, marks, f"{source}, line {number}")
        for number, cells in enumerate(rows, start + 2)
        if any(cells) and not re.match(r"#|(total|sum)$", cells[0].lower())
    ]
    if not values["joints"]:
        raise InputError(f"{source}: has no rows below its header. Add one for each joint.")
    return values


def _check_units(units: dict[str, str], angle: str, length: str, source: str) -> None:
    """Refuse a header's unit other than that in which its column is read."""
    read_in = {
        **dict.fromkeys(("cx", "cy", "cz"), length),
        **dict.fromkeys(("lower", "upper"), f"{angle} or {length}"),
        **dict.fromkeys(_TENSOR, "kg m²"),
        "velocity": f"{angle}/s or {length}/s",
        "effort": "N m or N",
        "mass": "kg",
    }

    def words(unit: str) -> set[str]:
        return set(re.findall("(?:kg|n)(?=m)|[a-z]+", unit.lower().replace("°", "deg")))

    for key, unit in units.items():
        if key in read_in and not words(unit) <= words(read_in[key]):
            raise InputError(
                f"{source}: has {key} in {unit}, but this table's is read in {read_in[key]}. "
                "Convert that column."
            )


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return re.findall(r"\S+(?: [\[(]\S*)?", line) or [""]
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells] or [""]


def _number(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).lower()
    return text.replace(",", ".").replace("−", "-").replace(" ", "")


def _csv_row(keys: list[str], cells: list[str], grouping: str, place: str) -> DHRow:
    if any(cells[len(keys) :]) or len(cells) <= max(map(keys.index, ("a", "alpha", "d"))):
        raise InputError(f"{place}: has {len(cells)} cells for {len(keys)} names. Mend the line.")
    for key, cell in zip(keys, cells, strict=False):
        if key in _LENGTHS and (match := _GROUPED.fullmatch(cell)) and match[1] in grouping:
            raise InputError(
                f"{place}: the mark in {key} = {cell} may be a decimal mark or may group "
                "thousands. Write the number without it, or with a fourth decimal."
            )
    row: dict[str, Any] = {
        key: cell if key == "name" else _number(cell)
        for key, cell in zip(keys, cells, strict=False)
        if key and cell
    }
    if empty := [key for key in ("a", "alpha", "d") if key not in row]:
        raise InputError(f"{place}: {empty[0]} is empty. Write 0 if that is meant.")
    if row.get("name", "").isdigit():
        del row["name"]
    kind = row.get("type", "r")
    row["type"] = {"r": "revolute", "p": "prismatic"}.get(kind, kind)
    row["centre"] = [row.pop(key, 0) for key in ("cx", "cy", "cz")]
    row["inertia"] = [row.pop(key, 0) for key in _TENSOR]
    return validate(DHRow, row, place)


def _urdf(table: DHTable, name: str) -> str:
    angle, length = _UNITS[table.angles], _UNITS[table.lengths]
    robot = Element("robot", name=name)

    def text(*numbers: float) -> str:
        return " ".join(map(repr, numbers))

    def attach(joint: str, kind: str, parent: str, child: str, **origin: str) -> Element:
        element = SubElement(robot, "joint", name=joint, type=kind)
        SubElement(element, "parent", link=parent)
        SubElement(element, "child", link=child)
        SubElement(element, "origin", origin)
        SubElement(robot, "link", name=child)
        return element

    parent = SubElement(robot, "link", name="base").attrib["name"]
    for number, row in enumerate(table.joints, 1):
        link, between = f"link{number}", f"axis{number}"
        along_z = {"xyz": text(0, 0, row.d * length), "rpy": text(0, 0, row.theta * angle)}
        along_x = {"xyz": text(row.a * length, 0, 0), "rpy": text(row.alpha * angle, 0, 0)}
        moving = (row.name or f"joint{number}", row.type)
        fixed = (f"frame{number}", "fixed")
        if table.convention == "standard":
            joint = attach(*moving, parent, between, **along_z)
            attach(*fixed, between, link, **along_x)
        else:
            attach(*fixed, parent, between, **along_x)
            joint = attach(*moving, between, link, **along_z)
        if row.mass is not None:
            inertial = SubElement(robot[-1], "inertial")
            SubElement(inertial, "origin", xyz=text(*(length * x for x in row.centre)))
            SubElement(inertial, "mass", value=text(row.mass))
            SubElement(inertial, "inertia", dict(zip(_TENSOR, map(repr, row.inertia), strict=True)))
        unit = angle if row.type == "revolute" else length
        limits = {key: text(unit * getattr(row, key)) for key in ("lower", "upper", "velocity")}
        SubElement(joint, "axis", xyz="0 0 1")
        SubElement(joint, "limit", limits, effort=text(row.effort))
        parent = link
    attach("tool_mount", "fixed", parent, "tool")
    indent(robot)
    return tostring(robot, encoding="unicode") + "\n"
