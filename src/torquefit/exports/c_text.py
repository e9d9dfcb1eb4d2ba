"""Users' text inside C comments, strings and identifiers."""

import re
import textwrap
import unicodedata

from torquefit.errors import InputError

_PLAIN = str.maketrans({"²": "^2", "³": "^3", "⁴": "^4", "·": " ", "−": "-", "°": "deg ", "µ": "u"})


def identifier(name: str, role: str) -> str:
    """`name`, if it can be part of a C identifier."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise InputError(
            f"{role} {name!r} cannot be a C name. Use up to 40 ASCII letters, digits and "
            "underscores, and start with a letter."
        )
    return name


def comment(text: str) -> str:
    """`text` as one line of ASCII that cannot end a comment, start one, or form a trigraph."""
    plain = unicodedata.normalize("NFC", text).translate(_PLAIN)
    plain = "".join(c if " " <= c <= "~" and c != "\\" else f"<U+{ord(c):04X}>" for c in plain)
    return re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", plain)


def paragraph(text: str, hanging: int = 0) -> str:
    """`text` as the inner lines of a block comment. Leading spaces are kept."""
    lines = textwrap.wrap(
        comment(text), 96, subsequent_indent=" " * hanging, break_on_hyphens=False
    )
    return "\n".join(f" * {line}" for line in lines) or " *"


def string(text: str) -> str:
    """A C string literal of `text` in UTF-8."""
    safe = re.compile(r"[A-Za-z0-9_ .:+-]")
    return (
        '"' + "".join(chr(b) if safe.match(chr(b)) else f"\\{b:03o}" for b in text.encode()) + '"'
    )
