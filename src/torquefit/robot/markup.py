"""Read the XML of a description."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from torquefit.errors import InputError
from torquefit.text import encoding_of


def parse_xml(text: str, source: str) -> Element:
    """The root element, with entities refused."""
    try:
        return ElementTree.fromstring(text.lstrip())
    except ParseError as error:
        remedy = "Mend the file there."
        if "unbound prefix" in str(error) and "<xacro:" in text:
            remedy = 'Add xmlns:xacro="http://www.ros.org/wiki/xacro" to its top element.'
        raise InputError(f"{source}: not valid XML ({error}). {remedy}") from None
    except DefusedXmlException:
        raise InputError(
            f"{source}: declares XML entities, which are not expanded. Write their values out."
        ) from None


def as_saved(text: str, path: Path | None = None) -> tuple[str, str]:
    """`text` with the line endings of the file at `path`, and the encoding to write it back in."""
    raw = path.read_bytes() if path and path.is_file() else b""
    encoding = encoding_of(raw, path)
    saved = raw.decode(encoding, "replace")
    # A file in UTF-16 that declares something else is of no use to other programs.
    wide = encoding.startswith(("utf-16", "utf-32")) and encoding[:6] not in text[:100].lower()
    if re.sub(r"\r\n?", "\n", saved) == text and not wide:
        return saved, encoding
    return text, encoding_of(text[:100].encode("ascii", "ignore"), path)


def numbers(element: Element | None, key: str, place: str, *default: float) -> np.ndarray:
    """The finite numbers in an attribute, as many as in `default`, which stands in for none."""
    text = None if element is None else element.get(key)
    if element is None or text is None:
        return np.array(default, dtype=float)
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    unbounded = element.tag in ("limit", "safety_controller")
    if len(values) == len(default) and all(
        math.isfinite(value) or (unbounded and math.isinf(value)) for value in values
    ):
        return np.array(values)
    remedy = (
        "Name the file *.xacro, so that its expressions are expanded."
        if "$" in text
        else f"Write {len(default)} finite number(s) with decimal points, separated by spaces."
    )
    raise InputError(f'{place}: cannot read <{element.tag} {key}="{text[:60]}">. {remedy}')
