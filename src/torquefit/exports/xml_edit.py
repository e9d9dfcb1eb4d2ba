"""Change attributes of an XML text and add elements, leaving every other character alone."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement
from xml.sax.saxutils import quoteattr

from torquefit.robot.markup import parse_xml

_QUOTED = r""""[^"]*"|'[^']*'"""
_MARKUP = re.compile(
    rf"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<!(?:{_QUOTED}|[^>\[])*+[>\[]"
    rf"|<(?P<end>/)?(?P<name>[^\s/>]+)(?:{_QUOTED}|[^>])*+>",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(rf"([^\s=]+)\s*=\s*({_QUOTED})")


class XmlEditor:
    """Edit `root` through the methods, or add elements to it. `text` gives the result."""

    def __init__(self, text: str, source: str) -> None:
        self.root = parse_xml(text, source)
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._changed: dict[Element, dict[str, None]] = defaultdict(dict)
        self._starts: dict[Element, re.Match[str]] = {}
        self._ends: dict[Element, re.Match[str]] = {}
        self._replaced: dict[Element, str] = {}
        elements = self.root.iter()
        opened: list[Element] = []
        for tag in _MARKUP.finditer(text):
            if tag["end"]:
                self._ends[opened.pop()] = tag
            elif tag["name"]:
                element = next(elements)
                self._starts[element] = tag
                if not tag[0].endswith("/>"):
                    opened.append(element)

    def set(self, element: Element, key: str, value: str) -> None:
        """Write an attribute, unless it says that already, if only to within rounding."""
        if not _same(element.get(key), value):
            element.set(key, value)
            self._changed[element][key] = None

    def remove(self, element: Element, key: str) -> None:
        if element.attrib.pop(key, None) is not None:
            self._changed[element][key] = None

    def replace(self, element: Element, text: str) -> None:
        """Put `text` in the place of an element. Its children must have no edits."""
        self._replaced[element] = text

    def child(self, parent: Element, tag: str) -> Element:
        """The first `tag` inside `parent`; a new one if there is none."""
        found = parent.find(tag)
        return SubElement(parent, tag) if found is None else found

    def content(self) -> str:
        """What lies inside the top element."""
        edited = XmlEditor(self.text(), "")
        end = edited._ends.get(edited.root)
        return edited._text[edited._starts[edited.root].end() : end.start()] if end else ""

    def text(self) -> str:
        edits = [edit for element in self._starts for edit in self._edits(element)]
        parts, done = [], 0
        for start, stop, new in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self._text[done:start], new]
            done = stop
        return "".join([*parts, self._text[done:]])

    def _edits(self, element: Element) -> Iterator[tuple[int, int, str]]:
        tag, keys = self._starts[element], self._changed.get(element, {})
        if element in self._replaced:
            new = self._replaced[element]
            start = tag.start() if new else len(self._text[: tag.start()].rstrip())
            yield start, self._ends.get(element, tag).end(), new
            return
        after = tag.end("name")
        present = set()
        for attribute in _ATTRIBUTE.finditer(self._text, after, tag.end()):
            before, after = after, attribute.end()
            present.add(attribute[1])
            if attribute[1] in keys and attribute[1] not in element.attrib:
                yield before, after, ""
            elif attribute[1] in keys:
                yield attribute.start(2) + 1, after - 1, _escaped(element.attrib[attribute[1]])
        for key in keys:
            if key not in present and key in element.attrib:
                yield after, after, f" {key}={quoteattr(element.attrib[key])}"
        added = [child for child in element if child not in self._starts]
        if not added:
            return
        indent = self._indent(element)
        old = [child for child in element if child in self._starts]
        inner = self._indent(old[-1]) if old else indent + "  "
        lines = "".join(self._written(child, inner) for child in added)
        if element in self._ends:
            place = len(self._text[: self._ends[element].start()].rstrip())
            yield place, place, lines
        else:
            yield tag.end() - 2, tag.end(), f">{lines}{self._newline}{indent}</{tag['name']}>"

    def _indent(self, element: Element) -> str:
        line = self._text[: self._starts[element].start()].rpartition("\n")[2]
        return line[: len(line) - len(line.lstrip())]

    def _written(self, element: Element, indent: str) -> str:
        """A new element on lines of its own."""
        attributes = "".join(f" {key}={quoteattr(value)}" for key, value in element.items())
        start = f"{self._newline}{indent}<{element.tag}{attributes}"
        inner = "".join(self._written(child, indent + "  ") for child in element)
        return f"{start}>{inner}{self._newline}{indent}</{element.tag}>" if inner else start + "/>"


def _same(stated: str | None, new: str) -> bool:
    try:
        pairs = list(zip((stated or "").split(), new.split(), strict=True))
        return stated is not None and all(
            math.isclose(float(a), float(b), rel_tol=1e-12, abs_tol=1e-15) for a, b in pairs
        )
    except ValueError:
        return stated == new


def _escaped(value: str) -> str:
    """`value` for use between either sort of quotes."""
    return quoteattr(value, {'"': "&quot;", "'": "&apos;"})[1:-1]


def words(*values: float) -> str:
    """Numbers for an attribute, to 15 digits."""
    return " ".join(f"{value + 0.0:.15g}" for value in values)
